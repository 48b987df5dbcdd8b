PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/installed
	$(BIN)/pcbias run loc --preset quick

test: lint
	$(BIN)/pytest

# mypy and import-linter read folders, so they get a tree of links in the installed shape.
lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/shape && mkdir -p build/shape/pcbias
	ln -s "$(CURDIR)"/pcbias/* "$(CURDIR)/analysis" "$(CURDIR)/sweeps" build/shape/pcbias/
	cd build/shape && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache -p pcbias
	cd build/shape && ../../$(BIN)/lint-imports ../../pyproject.toml --no-cache

.venv/installed: pyproject.toml infra/constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint infra/constraints.txt --editable ".[dev]"
	touch $@
