PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test validate lint benchmark windows

demo: $(VENV)/installed
	$(BIN)/study run experiments/selection_bias.toml
	$(BIN)/study report experiments/selection_bias.toml

test: $(VENV)/installed
	$(BIN)/pytest -q -n 2

validate: $(VENV)/installed
	$(BIN)/pytest -q -n 2 -m validate

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/installed
	$(BIN)/python -m benchmarks $(WHICH)

windows:
	.ci/windows

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q -e ".[dev]"
	$(BIN)/python -m compileall -q study  # as pip does for an install that is not editable
	touch $@
