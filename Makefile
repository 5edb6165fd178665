PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint notebooks benchmark

demo: $(VENV)/with-core
	@$(BIN)/python docs/tour.py

test: $(VENV)/with-test
	$(BIN)/python -m pytest -n 3 --dist loadfile

lint: $(VENV)/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check --quiet .
	$(BIN)/mypy
	$(BIN)/lint-imports

notebooks: $(VENV)/with-notebooks
	$(BIN)/jupyter lab notebooks

benchmark: $(VENV)/with-test
	$(BIN)/python -m compileall -q jsonl_analytics
	$(BIN)/python benchmarks/run.py $(if $(AGAINST),--against $(AGAINST))

$(BIN)/python:
	@$(PYTHON) -m venv $(VENV)

$(VENV)/with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet $(PIP_FLAGS) --editable "$(if $(filter core,$*),.,.[$*])"
	@touch $@
