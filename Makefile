PYTHON ?= python3
BIN := .venv/bin

.PHONY: install install-scatter test lint docs demo gpu

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e ".[all,dev]"
	touch $@

# Both compile C++: about 15 minutes the first time, and then they come from pip's cache.
install-scatter: install
	$(BIN)/pip install --quiet --no-build-isolation torch-scatter torch-cluster

# Each process keeps its threads, so idle ones must sleep and not spin.
test: install
	OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy pyg_gauge

docs: install
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs . build/site

# Runs in the Python at hand, which has the torch that suits the GPU.
gpu:
	PYTHONPATH=. $(PYTHON) benchmarks/gpu.py

demo: install
	$(BIN)/python examples/qm9_demo.py
