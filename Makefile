# Each target makes the environment that it needs, under .venv/, from nothing but Python.
PYTHON ?= python3

.PHONY: demo test lint oracle bench notebooks docs clean

demo: .venv/demo/ready
	.venv/demo/bin/python -m minigrad.demo

# Two test processes, each with one BLAS thread: more would only spin against each other.
test: .venv/test/ready
	OPENBLAS_NUM_THREADS=1 .venv/test/bin/python -m pytest -n 2 --dist loadfile --ignore tests/oracle

lint: .venv/test/ready
	.venv/test/bin/ruff check .
	.venv/test/bin/ruff format --check .
	.venv/test/bin/mypy
	.venv/test/bin/lint-imports --no-cache

# Compare values, gradients and training runs with PyTorch's.
oracle: .venv/oracle/ready
	.venv/oracle/bin/python -m pytest tests/oracle

bench: .venv/bench/ready
	.venv/bench/bin/python -m benchmarks

# Run the notebooks again, and store their outputs.
notebooks: .venv/test/ready
	.venv/test/bin/python notebooks/run.py

docs: .venv/test/ready
	.venv/test/bin/python docs/make_api.py

clean:
	rm -rf .venv build dist *.egg-info

EXTRAS_demo = fast
EXTRAS_test = fast,viz,test
EXTRAS_oracle = fast,test,oracle
EXTRAS_bench = fast,bench

.venv/%/ready: setup.cfg
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable ".[$(EXTRAS_$*)]"
	touch $@
