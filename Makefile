# Each target makes the environment that it needs, under .venv/, from nothing but Python.
# `oldest` and `newest` also need micromamba, unless python3.10 and python3.15 are on the PATH.
PYTHON ?= python3

.PHONY: demo test cuda lint oldest newest oracle cluster bench bench-scripts lab notebooks docs site clean

demo: .venv/demo/ready
	.venv/demo/bin/python -m minigrad.demo

# Two test processes, each with one BLAS thread: more would only spin against each other.
# Files run in their own order, which ends with short ones, so that neither process waits long.
test: .venv/test/ready
	OPENBLAS_NUM_THREADS=1 .venv/test/bin/python -m pytest -n 2 --dist loadfile \
		--no-loadscope-reorder --ignore tests/oracle --ignore tests/cluster --ignore tests/cuda

# The GPU tests: on a card if CuPy finds one, or else on a simulator, which needs g++.
# For a card, add CUDA=cuda12 or CUDA=cuda13 once, to install CuPy.
cuda: .venv/cuda/ready
	$(if $(CUDA),.venv/cuda/bin/python -m pip install --quiet --editable ".[$(CUDA)]")
	.venv/cuda/bin/python -m tests.cuda.card
	OPENBLAS_NUM_THREADS=1 .venv/cuda/bin/python -m pytest -n 2 --dist worksteal tests/cuda

lint: .venv/test/ready
	.venv/test/bin/ruff check .
	.venv/test/bin/ruff format --check .
	.venv/test/bin/mypy
	.venv/test/bin/lint-imports --no-cache
	.venv/test/bin/python tools/count_lines.py

# Python and libraries as old as setup.cfg allows: the demo, and the tests that lean most on them.
oldest: .venv/oldest/ready
	.venv/oldest/bin/python -m minigrad.demo
	OPENBLAS_NUM_THREADS=1 .venv/oldest/bin/python -m pytest -q --disable-warnings $(QUICK_TESTS)

QUICK_TESTS = tests/autograd tests/data tests/costs/test_static.py tests/kernels/test_layers.py \
	$(addprefix tests/ops/test_,edges.py numpy_agreement.py random.py) \
	$(addprefix tests/training/test_,fit.py format.py options.py storage.py) \
	$(addprefix tests/compiler/test_,disk_cache.py machine.py masks.py runtime.py) $(JIT_TESTS) \
	$(addprefix tests/viz/test_,drawing.py plots.py) $(addprefix tests/export/test_,edges.py model.py random_graphs.py)

# `mg.jit` reads bytecode, which differs in each version of Python.
newest: .venv/newest/ready
	OPENBLAS_NUM_THREADS=1 .venv/newest/bin/python -m pytest -q $(JIT_TESTS)

JIT_TESTS = $(addprefix tests/compiler/test_,contract.py jit_faults.py reach.py)

# Compare values, gradients and training runs with PyTorch's.
oracle: .venv/oracle/ready
	.venv/oracle/bin/python -m pytest tests/oracle examples/test_gradients.py

# The examples for Dask and MPI, on this machine alone. pip supplies the MPI.
cluster: .venv/cluster/ready
	OPENBLAS_NUM_THREADS=1 .venv/cluster/bin/python -m pytest tests/cluster

bench: .venv/bench/ready
	.venv/bench/bin/python -m benchmarks

bench-scripts: .venv/bench/ready
	.venv/bench/bin/python -m benchmarks.scripts

# Open the course in JupyterLab. Options go in LAB, as in `make lab LAB=--no-browser`.
lab: .venv/lab/ready
	OPENBLAS_NUM_THREADS=1 PATH="$(CURDIR)/.venv/lab/bin:$$PATH" jupyter lab $(LAB) \
		--ServerApp.root_dir=. --LabApp.default_url=/lab/tree/notebooks/01_the_tape.ipynb

# Run the notebooks again, and store their outputs.
notebooks: .venv/test/ready
	.venv/test/bin/python notebooks/run.py

docs: .venv/test/ready
	.venv/test/bin/python docs/make_api.py
	.venv/test/bin/python docs/make_porting.py

# The manual and the lessons as a site, in build/site. Any warning fails it, such as a broken link.
site: .venv/site/ready
	rm -rf build/site
	.venv/site/bin/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs/site \
		--doctree-dir build/doctrees . build/site

clean:
	rm -rf .venv build dist *.egg-info

EXTRAS_test = fast,viz,test
EXTRAS_cuda = fast,nvrtc,test
EXTRAS_lab = viz,lab
EXTRAS_site = site
EXTRAS_oracle = fast,test,oracle
EXTRAS_cluster = cluster
EXTRAS_bench = fast,bench

# Numba takes LLVM to build, so an older release with a wheel is better than the latest without.
PIP_INSTALL = $(@D)/bin/python -m pip install --quiet --prefer-binary

# Where no release of Numba has a wheel, the demo runs on NumPy.
.venv/demo/ready: setup.cfg
	$(PYTHON) -m venv $(@D)
	$(PIP_INSTALL) --only-binary numba,llvmlite --editable ".[fast]" || $(PIP_INSTALL) --editable .
	touch $@

# An environment for one version of Python: that on the PATH, or else conda-forge's.
venv_for = python$(1) -m venv --clear $(@D) 2>/dev/null || { \
	micromamba create --yes --quiet --prefix $(CURDIR)/.venv/python$(1) --channel conda-forge python=$(1) \
	&& .venv/python$(1)/bin/python -m venv --clear $(@D); }

TEST_TOOLS = coverage einops hypothesis pytest scipy

.venv/oldest/ready: setup.cfg Makefile
	$(call venv_for,3.10)
	sed -n 's/^  *\([a-z]*\)>=/\1==/p' setup.cfg > $(@D)/lowest.txt
	$(PIP_INSTALL) --constraint $(@D)/lowest.txt --editable ".[fast,onnx,viz]" onnxruntime $(TEST_TOOLS)
	touch $@

.venv/newest/ready: setup.cfg Makefile
	$(call venv_for,3.15)
	$(PIP_INSTALL) --editable ".[fast]" $(TEST_TOOLS)
	touch $@

.venv/%/ready: setup.cfg
	$(PYTHON) -m venv $(@D)
	$(PIP_INSTALL) --editable ".[$(EXTRAS_$*)]"
	touch $@
