PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin

QUICK_TESTS := tests/actors/transfers/test_reading.py tests/actors/transfers/test_exports.py \
	tests/admin/test_mounted.py tests/contract/test_replays.py tests/db/test_bulk.py \
	tests/db/test_schema.py tests/sending/test_actors.py tests/schedule tests/testing \
	tests/jobs/test_signatures.py tests/worker/test_logs.py \
	tests/host/test_discovery.py tests/host/test_sentry.py tests/test_config.py tests/test_extension.py

.DEFAULT_GOAL := help
.PHONY: help demo run consume test test-lowest test-newest lint bench simulate torture

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-12s %s\n", $$1, $$2 }' Makefile

demo: .venv/.demo ## Send order mails, resume a killed job and import a file, with real workers
	@$(BIN)/python examples/demo/tour.py

run: .venv/.demo ## Start the demo shop: back office, workers, scheduler and mail catcher
	@$(BIN)/python examples/demo/run.py $(ARGS)

consume: .venv/.all ## Run a worker here. QUEUES= and ARGS= pass through
	@exec $(BIN)/shop consume $(QUEUES) $(ARGS)

test: .venv/.dev ## Run the tests. Those whose server is absent are skipped, and listed
	$(BIN)/pytest -n 6 --dist worksteal $(ARGS)

test-lowest: .venv/lowest/.dev ## Run the quick tests on the lowest versions that are allowed
	.venv/lowest/bin/pytest -n 6 $(QUICK_TESTS) $(ARGS)

test-newest: .venv/newest/.dev ## Run the quick tests and the contract on the newest versions. Needs micromamba
	.ci/newest $(QUICK_TESTS) tests/contract $(ARGS)

# CI's part of that: it starts no server of its own.
.PHONY: test-newest-python
test-newest-python: .venv/newest/.dev
	.venv/newest/bin/pytest -n 4 $(QUICK_TESTS) -k "not (postgresql or mysql or redis or rabbitmq)" $(ARGS)

lint: .venv/.dev ## Run ruff, mypy and the import rules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.bench .venv/node_modules/graphile-worker .venv/oban ## Measure against the peers. ARGS= chooses the parts
	$(BIN)/python -m benchmarks.bench $(ARGS)

simulate: .venv/.dev ## Check the guarantees on drawn sequences. ARGS="postgresql --minutes 60"
	$(BIN)/python -m tests.simulation $(ARGS)

torture: .venv/.all ## Kill, freeze and cut off workers, then check the ledger
	$(BIN)/python -m benchmarks.torture $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/lowest/.dev: pyproject.toml | $(BIN)/python
	$(PYTHON) -m venv .venv/lowest
	$(PYTHON) .ci/lowest.py > .venv/lowest/constraints.txt
	.venv/lowest/bin/python -m pip install --quiet --disable-pip-version-check \
		--constraint .venv/lowest/constraints.txt --editable ".[dev]"
	@touch $@

.venv/newest/.dev: pyproject.toml
	micromamba create --quiet --yes --prefix $(CURDIR)/.venv/newest --channel conda-forge python pip
	.venv/newest/bin/python -m pip install --quiet --disable-pip-version-check --editable ".[dev]"
	@touch $@

# An optional peer: without Node.js, its rows read "not measured".
.venv/node_modules/graphile-worker: | $(BIN)/python
	-npm install --silent --no-save --no-package-lock --prefix .venv graphile-worker

# Another. It needs Python 3.12 or later, as OBAN_PYTHON.
OBAN_PYTHON ?= $(PYTHON)
.venv/oban: | $(BIN)/python
	-$(OBAN_PYTHON) -m venv $@ && $@/bin/pip install --quiet oban uvloop "psycopg[binary]" || rm -rf $@

.PRECIOUS: .venv/.%
.venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	@touch $@
