# Each target sets up its own environment in .venv. Choose the interpreter with PYTHON=python3.12.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
# Notebook kernels are found on the path.
export PATH := $(abspath $(BIN)):$(PATH)
# Set-up compiles no bytecode, which halves its time. Python keeps that of the modules it imports.
unexport PYTHONDONTWRITEBYTECODE

RESOLUTION ?= highest
BENCHMARKS ?= jobs plain_jax large neighbours inputs study streams search models tables reading shares
# A folder with electricity.csv.gz and weather.csv.gz, which are not bundled.
export STREAMS
# A folder of more tables for the kernel models, as CSV files with the target last.
export TABLES

# Within one run, chapters and tests reuse what another has compiled. Each run starts with none.
COMPILED := $(abspath .cache/compiled)
SHARING := rm -rf "$(COMPILED)" && JAX_COMPILATION_CACHE_DIR="$(COMPILED)" \
	JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS=0.1

PYTEST := $(SHARING) $(BIN)/pytest -q --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: book test test-slow test-all test-notebooks test-browser test-install test-versions lint lab bench bench-accuracy bench-gpu bench-newest requirements clean

book: $(READY)  ## Run every chapter and build _build/html. Any warning fails the build.
	rm -rf _build
	$(SHARING) IHC_JAX_STRICT=1 $(BIN)/jupyter-book build . --warningiserror --keep-going

test: $(READY)  ## Run a quick case of everything, the doctests and the README's examples.
	$(PYTEST) -m "not slow"

test-slow: $(READY)  ## Run the other tests.
	$(PYTEST) -m slow

test-all: test test-slow

test-notebooks: $(READY)  ## Run every notebook, and the study's with other settings too.
	$(BIN)/python scripts/other_settings.py
	$(PYTEST) --nbmake --nbmake-timeout 900 notebooks build/*.ipynb

test-browser: $(READY)  ## Load the built book in Chromium and Firefox, and run the code it shows.
	test -f _build/html/index.html || $(MAKE) book
	JAX_COMPILATION_CACHE_DIR="$(COMPILED)" $(BIN)/pytest -q --numprocesses auto --maxprocesses 4 \
		--dist worksteal tests/browser

test-install: $(READY)  ## Install a wheel, and the git repository, in clean environments.
	bash scripts/check_install.sh

test-versions:  ## Test the library on the newest dependencies, or with RESOLUTION=lowest-direct.
	$(PYTHON) -m venv --clear .venv-versions
	.venv-versions/bin/pip install -q uv
	.venv-versions/bin/uv pip install -q --python .venv-versions --resolution $(RESOLUTION) -e .
	.venv-versions/bin/uv pip freeze -q --python .venv-versions --exclude-editable > .venv-versions/pins
	.venv-versions/bin/uv pip install -q --python .venv-versions -c .venv-versions/pins \
		pytest pytest-xdist imbalanced-learn openpyxl polars pyarrow river
	$(SHARING) .venv-versions/bin/pytest -q --numprocesses auto --maxprocesses 4 --dist worksteal

lint: $(READY)  ## Check style and types.
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

lab: $(READY)  ## Open the notebooks in JupyterLab.
	$(BIN)/pip install -q -c requirements.txt -e ".[lab]"
	mkdir -p $(VENV)/share/jupyter/lab/settings
	cp scripts/lab-settings.json $(VENV)/share/jupyter/lab/settings/overrides.json
	$(BIN)/jupyter lab --allow-root --LabApp.default_url=/lab/tree/notebooks/01-neighbours.ipynb

bench: $(READY)  ## Time everything against the peers, and rewrite those files in benchmarks/results.
	$(BIN)/pip install -q -c requirements.txt -e ".[bench]"
	for topic in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$topic || exit 1; done

bench-accuracy:  ## Score the models again. These results do not depend on the machine.
	$(MAKE) bench BENCHMARKS="accuracy prototypes memories seeds"

bench-gpu:  ## Run the device tests and race PyTorch. It uses any JAX and PyTorch that PYTHON has.
	$(PYTHON) -m venv --system-site-packages .venv-gpu
	.venv-gpu/bin/python -c "import jax, narwhals, pandas, pytest, sklearn, torch" 2>/dev/null || \
		.venv-gpu/bin/pip install -q -e . pytest torch "jax$(if $(shell command -v nvidia-smi),[cuda13])"
	.venv-gpu/bin/python -m pytest -q tests/core
	.venv-gpu/bin/python -m benchmarks.gpu

bench-newest:  ## Race the whole jobs on the newest dependencies. Choose a new PYTHON too.
	$(PYTHON) -m venv --clear .venv-versions
	.venv-versions/bin/pip install -q -e .
	.venv-versions/bin/python -m benchmarks.jobs --no-save

requirements: $(READY)  ## Pin requirements.txt again after a change in pyproject.toml.
	$(BIN)/pip install -q uv
	$(BIN)/uv pip compile -q pyproject.toml --extra book --extra dev --extra excel --extra parquet \
		--universal --python-version 3.11 --no-annotate --custom-compile-command "make requirements" \
		-o requirements.txt

clean:  ## Remove the built book and the cached study.
	rm -rf _build .cache

$(READY): requirements.txt pyproject.toml
	@$(PYTHON) scripts/check_python.py
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q --no-deps --no-compile -r requirements.txt
	$(BIN)/pip install -q --no-deps -e .
	touch $@
