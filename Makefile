PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable
DEMO := runs/demo-$(shell date +%Y%m%d-%H%M%S)
# Harder opponents are repeated, so that they get more of the training games.
OPPONENTS := expert expert expert expert pursuit pursuit pursuit circle straight random

.PHONY: install demo test test-slow test-all lint champions

install: .venv/installed

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev]'
	touch $@ .venv/installed

demo: install
	$(BIN)/arena train $(addprefix --opponent ,$(OPPONENTS)) --workers 2 --minutes 1.5 --out $(DEMO)
	$(BIN)/arena tournament d3qn=$(DEMO) expert pursuit circle straight random --rounds 500

test: MARKERS := not slow
test-slow: MARKERS := slow
# The tests start hundreds of processes, which would each compile the source if Python is told to write no bytecode.
test test-slow: .venv/installed-dev
	$(BIN)/python -m compileall -q arena agents opponents tournaments
	$(BIN)/pytest --numprocesses 2 --dist worksteal --quiet -m '$(MARKERS)'

test-all: test test-slow

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# About five hours on one core.
champions: install
	$(BIN)/python -m arena.agents.champions.recipe runs/champions
	cp runs/champions/*.safetensors agents/champions/
