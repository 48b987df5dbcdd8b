BIN := .venv/bin

.PHONY: demo test test-cluster lint

demo:
	infra/install.sh .venv
	$(BIN)/pcbias run loc --preset quick

test: lint
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

# Real hosts in namespaces, killed processes and a full disk. Needs root, sshd, rsync and iproute2.
test-cluster:
	infra/install.sh .venv dev
	infra/install.sh .venv cluster
	$(BIN)/pytest tests/cluster

# mypy and import-linter read folders, so they get a tree of links in the installed shape.
lint:
	infra/install.sh .venv dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/shape && mkdir -p build/shape/pcbias
	ln -s "$(CURDIR)"/pcbias/* "$(CURDIR)/analysis" "$(CURDIR)/sweeps" build/shape/pcbias/
	cd build/shape && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache -p pcbias
	$(BIN)/mypy infra
	cd build/shape && ../../$(BIN)/lint-imports ../../pyproject.toml --no-cache
