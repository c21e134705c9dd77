PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs reference pictures faults bench

demo: .venv/has-nixie
	exec $(BIN)/nixie demo $(if $(PORT),--port $(PORT))

# More workers than two cores, as many tests wait. Each takes one test at a time, the longest first.
test: .venv/has-test
	$(BIN)/pytest -n 4 --maxschedchunk 1 -p no:langsmith_plugin $(ARGS)

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/djlint templates dashboard/demo/templates --lint
	$(BIN)/djlint templates dashboard/demo/templates --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/nixie makemigrations --check --dry-run

docs: .venv/has-docs
	$(BIN)/zensical build --clean --strict
	mkdir site/examples && cp examples/*.py site/examples # the guides link to them

# Writes the generated parts of docs/reference/ anew.
reference: .venv/has-test
	REGENERATE=1 $(BIN)/pytest -q -p no:langsmith_plugin tests/docs/test_reference.py

# Retakes docs/images.
pictures: .venv/has-test .venv/has-pictures
	PYTHONPATH=$(CURDIR)/client $(BIN)/python -m tests.docs.pictures

faults: .venv/has-test .venv/has-bench
	PYTHONPATH=client $(BIN)/python -m tests.faults.campaign $(ARGS)

bench: .venv/has-test .venv/has-bench
	PYTHONPATH=client $(BIN)/python -m tests.benchmarks.$(or $(WHAT),engine) $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit("Nixie needs Python 3.11 or later; try: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv

.venv/has-nixie: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	@touch $@ .venv/has-nixie
