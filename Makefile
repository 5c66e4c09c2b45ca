PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: install demo test test-live lint format

install: $(READY)

$(READY): pyproject.toml constraints.txt
	@echo "Setting up .venv ..." >&2
	@$(PYTHON) -m venv .venv
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e ".[dev]"
	@touch $@

demo: $(READY)
ifeq ($(CAPRT_MODEL),)
	@echo "Replaying a real model's recorded answers; all else runs for real. To go live, set CAPRT_MODEL (docs/models.md)." >&2
endif
	@$(BIN)/caprt run examples/triage/triage.yaml --input examples/triage/tickets.json \
		$(if $(CAPRT_MODEL),,--replay examples/triage/tickets.recording.jsonl)

test: $(READY)
	$(BIN)/pytest -q -n auto

test-live: $(READY)
	$(BIN)/pytest -m live -v -s --timeout 1800

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
