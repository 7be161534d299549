PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin

.DEFAULT_GOAL := help
.PHONY: help demo run consume test lint bench torture

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "  make %-8s %s\n", $$1, $$2 }' Makefile

demo: .venv/.demo ## Send order mails and import a file through a real worker
	@$(BIN)/python examples/demo/tour.py

run: .venv/.demo ## Start the demo shop: back office, workers, scheduler and mail catcher
	@$(BIN)/python examples/demo/run.py $(ARGS)

consume: .venv/.all ## Run a worker here. QUEUES= and ARGS= pass through
	@exec $(BIN)/shop consume $(QUEUES) $(ARGS)

test: .venv/.dev ## Run the tests. Those whose server is absent are skipped, and listed
	$(BIN)/pytest -n 6 $(ARGS)

lint: .venv/.dev ## Run ruff, mypy and the import rules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.bench ## Measure against the peers. ARGS= chooses the parts
	$(BIN)/python -m benchmarks.bench $(ARGS)

torture: .venv/.all ## Kill, freeze and cut off workers, then check the ledger
	$(BIN)/python -m benchmarks.torture $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.PRECIOUS: .venv/.%
.venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	@touch $@
