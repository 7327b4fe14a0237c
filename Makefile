# Each target sets up .venv by itself. PYTHON chooses the interpreter: 3.13 or later.
PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)
# The tests' models are small, so two processes do far more than two threads would.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

.PHONY: run lab test quick lint site notebooks results bench gpu-check

run: .venv/.installed  # execute the course through papermill, into dalab-out/
	$(BIN)/dalab run

lab: .venv/.installed
	$(BIN)/jupyter lab notebooks

# The slow tests execute the student edition of each notebook once, starting from an empty cache.
test: lint
	cache=$$(mktemp -d) && trap 'rm -rf "$$cache"' EXIT && \
	DALAB_CACHE="$$cache" $(PYTEST)

quick: lint  # without the tests that execute a notebook or start other processes
	$(PYTEST) -m "not slow"

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

site: .venv/.installed-dev  # the course, the docs and the API reference, into build/site/
	$(BIN)/python scripts/build_site.py

notebooks: .venv/.installed-dev  # refresh the outputs that are committed with the notebooks
	$(BIN)/python scripts/refresh_notebooks.py

results: .venv/.installed-dev  # regenerate the recorded accuracy tables
	$(BIN)/python benchmarks/accuracy.py
	$(BIN)/python benchmarks/mixes.py --record "$$DALAB_DATA"
	$(BIN)/python scripts/fill_tables.py

bench: .venv/.installed-dev
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/speed.py --avx2 finetune-mcc extraction cached-mcc busy-cores
	$(BIN)/python benchmarks/scale.py
	$(BIN)/python scripts/fill_tables.py

gpu-check: .venv/.installed-dev
	$(BIN)/python scripts/gpu_check.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e ".[dev]"
	touch .venv/.installed $@
