PYTHON ?= python3
BIN := .venv/bin

.PHONY: install reproduce demo test test-floors test-gpu test-slurm slurm check gpu docs picture rivals

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

reproduce: install
	$(BIN)/somebus reproduce $(ARGS)

demo: install
	$(BIN)/somebus jobs example --out results/demo/example.log
	rm -rf results/demo/state
	$(BIN)/somebus jobs serve --state results/demo/state --demo results/demo/example.log --speed 60 --interval 5 $(ARGS)

test: install
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(ARGS)

# The lowest versions that pyproject.toml allows. Each release of torch takes gigabytes, so it stays
# at the pinned one unless you give another, as in TORCH=torch==2.11.0.
TORCH ?= $(shell grep '^torch==' constraints.txt)
test-floors:
	$(PYTHON) -m venv --clear .venv-floors
	grep -oE '"[a-z-]+(\[[a-z]+\])?>=[0-9.]+' pyproject.toml | sed -E 's/"|\[.*\]//g; s/>=/==/' \
	| grep -vE '^(torch|setuptools|mkdocs)==' >.venv-floors/floors.txt
	.venv-floors/bin/pip install --quiet --constraint .venv-floors/floors.txt $(TORCH) --editable ".[dev]"
	.venv-floors/bin/pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(ARGS)

# Debian or Ubuntu, as root. The tests start a private cluster and a proxy from these programs.
slurm:
	test -x /usr/sbin/slurmdbd -a -x /usr/sbin/slurmd -a -x /usr/sbin/mariadbd -a -x /usr/sbin/nginx \
	|| { apt-get update -qq && \
	DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends \
	slurm-wlm slurmdbd munge mariadb-server nginx-light >/dev/null; }

test-slurm: install slurm
	SOMEBUS_NEEDS_SLURM=1 $(BIN)/pytest tests/jobs/sites/test_slurm.py tests/jobs/service/test_live.py $(ARGS)

gpu: test-gpu

test-gpu: install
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
	$(BIN)/python benchmarks/readme_pictures.py

rivals: install
	$(BIN)/python benchmarks/rival_networks.py
