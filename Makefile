VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin
PACKAGES := 'import sysconfig; print(sysconfig.get_path("purelib"))'

.PHONY: install install-scatter test test-cpus test-old-e3nn test-newest-torch lint docs demo gpu

install: .venv/.installed

.venv/.installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -e ".[all,dev,torch-sim]"
	touch $@

# Both compile C++: about 15 minutes the first time, and then they come from pip's cache.
install-scatter: install
	$(BIN)/pip install --quiet --no-build-isolation torch-scatter torch-cluster

# Each process keeps its threads, so idle ones must sleep and not spin.
test: install
	OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

# The kernels on a processor with AVX2 and nothing wider, and on an emulated aarch64 one.
# The host is x86-64 Debian. Emulation is slow, so it takes only what runs each kind of machine code.
test-cpus: install build/aarch64/.installed
	ATEN_CPU_CAPABILITY=avx2 NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx,+avx2,+fma \
		$(BIN)/pytest tests/kernels
	build/aarch64/python -m pytest tests/nn/test_permutation_layers.py \
		tests/kernels/test_processes.py::test_numbas_threads_serve_where_torch_has_no_openmp \
		tests/kernels/test_replay.py::test_training_on_forces_at_sizes_that_were_never_recorded \
		tests/kernels/test_ops.py::test_results_do_not_depend_on_the_thread_count \
		tests/kernels/test_ops.py::test_edges_edited_in_place \
		tests/kernels/test_ops.py::test_partials_match_the_definition

build/aarch64/.installed: tools/install-aarch64
	PYTHON=$(PYTHON) tools/install-aarch64 $(@D)
	touch $@

# Beside mace-torch, which pins e3nn 0.4.4.
test-old-e3nn: build/old-e3nn/.installed
	build/old-e3nn/bin/python -m pytest tests/test_e3nn_versions.py tests/groups tests/testing \
		tests/nn/test_fused_tensor_product.py tests/nn/test_tensor_product_conv.py \
		tests/nn/test_symmetric_contraction.py tests/models/test_format.py \
		tests/models/test_mace.py tests/models/test_potentials.py tests/models/test_untrusted.py

# It borrows the packages of .venv, since torch takes gigabytes.
build/old-e3nn/.installed: .venv/.installed
	$(PYTHON) -m venv --clear $(@D)
	$(BIN)/python -c $(PACKAGES) > $$($(@D)/bin/python -c $(PACKAGES))/borrowed.pth
	$(@D)/bin/pip install --quiet -e ".[all]" mace-torch e3nn==0.4.4
	touch $@

# Each run looks for the newest torch that pyproject.toml allows.
test-newest-torch:
	$(PYTHON) -m venv build/newest-torch
	build/newest-torch/bin/pip install --quiet --upgrade torch -e . lightning pytest
	build/newest-torch/bin/pytest tests/test_private.py tests/kernels

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy pyg_gauge

docs: install
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs . build/site

# Runs in the Python at hand, which has the torch that suits the GPU.
gpu: PYTHON = python3
gpu:
	PYTHONPATH=. $(PYTHON) benchmarks/gpu.py

demo: install
	$(BIN)/python examples/qm9_demo.py

# LAMMPS comes from conda-forge, for the same Python as the tests, whose packages it borrows.
.PHONY: test-lammps
test-lammps: install
	test -x build/lammps/bin/lmp || micromamba create -y -q -p $(CURDIR)/build/lammps -c conda-forge \
		python=$(VERSION) 'lammps>=2024.08.29=cpu_*mpi_openmpi*'
	$(BIN)/pytest -m lammps tests/simulation/test_lammps.py
