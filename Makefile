BIN := .venv/bin
PYTEST := $(BIN)/pytest --dist loadfile --no-loadscope-reorder

.PHONY: demo test test-quick test-cluster gpu-check lint

demo:
	infra/install.sh .venv
	$(BIN)/pcbias run loc --preset quick

# Three workers keep two cores busy, since some tests wait on Ray and on servers.
test: lint
	$(PYTEST) -n 3

# For use while editing: the results pinned through public names, and the layers that compute them.
test-quick:
	infra/install.sh .venv dev
	$(PYTEST) -n 2 $(addprefix tests/,public conditions training models measurements)

# For a GPU host, with the Python that it has. DATASET is a name, or the path of a copy.
gpu-check:
	$(or $(PYTHON),python3) infra/gpu_check.py --dataset "$(or $(DATASET),cats-and-dogs)"

# Real hosts in namespaces, killed processes and a full disk. Needs root, sshd, rsync and iproute2,
# and for its Slurm test slurm-wlm.
test-cluster:
	infra/install.sh .venv dev
	infra/install.sh .venv cluster,encoders
	$(BIN)/pytest tests/cluster

# mypy and import-linter read folders, so they get a tree of links in the installed shape.
lint:
	infra/install.sh .venv dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/shape && mkdir -p build/shape/pcbias
	ln -s "$(CURDIR)"/pcbias/* "$(CURDIR)/analysis" "$(CURDIR)/sweeps" build/shape/pcbias/
	cd build/shape && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache -p pcbias
	cd build/shape && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache ../../infra
	cd build/shape && ../../$(BIN)/lint-imports ../../pyproject.toml --no-cache
