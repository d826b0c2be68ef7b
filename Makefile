PYTHON ?= python3
BIN := .venv/bin

.PHONY: install reproduce test check gpu docs picture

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

# The variable hides the theme's banner about its own future.
docs: install
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

picture: install
	$(BIN)/python benchmarks/readme_picture.py
