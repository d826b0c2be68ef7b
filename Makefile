PYTHON ?= python3
BIN := .venv/bin

.PHONY: install reproduce test check gpu

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

reproduce: install
	$(BIN)/somebus reproduce $(ARGS)

test: install
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(ARGS)

gpu: install
	$(BIN)/pytest -k "cuda" $(ARGS)
	$(BIN)/python benchmarks/optimizer.py gpu

check: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
