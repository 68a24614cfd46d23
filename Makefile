# Needs only make and Python 3.11 or later. Every target does its own set-up; see docs/development.md.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
# A file's tests stay on one worker, so that they can share an Airflow.
PYTEST := $(BIN)/pytest -n 2 --dist loadfile
# Between them, these use the catalog queries, settings, locks, wire formats and migrations that could differ between releases.
ON_EACH_RELEASE := tests/engine/ledger tests/engine/run/test_claim.py tests/upgrade/test_migrations.py \
	tests/engine/formats/test_binary_rows.py \
	$(addprefix tests/engine/servers/test_,rights.py timeouts.py withheld_functions.py) \
	$(addprefix tests/engine/sync/test_,changes.py partial_references.py)

# What needs no run, and a few whole runs that end at a receiver.
QUICK := tests/hooks tests/test_builders.py tests/test_docs.py tests/cli/test_run.py tests/operators/test_composing.py \
	$(addprefix tests/engine/,commands feed ledger model formats/test_checks.py formats/test_types.py) \
	$(addprefix tests/engine/sync/test_,decide.py deletes.py tenant_filter.py)

# Without cached bytecode, every process that imports Airflow starts seconds later.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help install lint check test test-all chaos bench demo ui constraints

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## /\1:/p' Makefile | awk -F: '{ printf "make %-12s %s\n", $$1, $$2 }'

install: $(INSTALLED) ## Install the package and its tools into .venv

lint: $(INSTALLED) ## Check style, format, types and imports
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

check: lint ## Lint, and run the quickest tests: about a minute
	$(PYTEST) -m "not heavy" $(QUICK)

test: lint ## Lint, and test every area without the heavy tests: under ten minutes
	$(PYTEST) -m "not heavy"

test-all: lint ## Lint, run every test, and some again on the oldest and the newest Postgres
	$(PYTEST)
	$(PYTEST) --postgres postgres-14 $(ON_EACH_RELEASE)
	$(PYTEST) --postgres postgres-18 $(ON_EACH_RELEASE)

chaos: $(INSTALLED) ## Run a feed under seeded faults, and check what arrives; set FAULTS and SEED
	$(BIN)/python -m tests.chaos --faults $(or $(FAULTS),100) --seed $(or $(SEED),1)

bench: $(INSTALLED) ## Time this package against its peers; set ROWS, RUNS and CASES (see docs/performance.md)
	$(BIN)/python -m benchmarks --rows $(or $(ROWS),10000000) --runs $(or $(RUNS),3) $(CASES)

demo: $(INSTALLED) ## Deliver the example feed twice through Airflow, and compare the receivers with the source
	@$(BIN)/python -m sandbox.demo

ui: $(INSTALLED) ## Run the demo, and leave Airflow's web UI up until Ctrl-C
	@$(BIN)/python -m sandbox.demo --keep-running

constraints: ## Pin the newest versions that pyproject.toml allows
	$(PYTHON) -m venv --clear build/constraints
	build/constraints/bin/pip install --quiet --no-compile --editable ".[dev]"
	build/constraints/bin/pip list --format freeze --exclude-editable --exclude pip --exclude setuptools > constraints.txt

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Needs Python 3.11 or later: set PYTHON=...")'
	@echo "Installing Airflow and the development tools into $(VENV). This takes a minute or two."
	@test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	@$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable ".[dev]"
	@touch $@
