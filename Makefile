PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: demo test quick lint bench install

demo: $(INSTALLED)
	$(BIN)/fedsim demo

# Many tests start the command, which would compile itself each time where Python keeps no cache.
test: $(INSTALLED)
	$(BIN)/python -m compileall -q fedsim
	$(PYTEST)

quick: $(INSTALLED)
	$(BIN)/python -m compileall -q fedsim
	$(PYTEST) -m "not slow"

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# pfl-research needs other versions of our dependencies. If it does not install, it is left out.
bench: $(INSTALLED)
	-test -d .venv-pfl || { $(PYTHON) -m venv .venv-pfl && .venv-pfl/bin/pip install --quiet pfl==0.6.0 torch==2.13.0; }
	$(BIN)/python -m benchmarks.engine

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
