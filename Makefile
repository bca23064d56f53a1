PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-long

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/installed

demo: .venv/installed
	$(BIN)/python -m motet.templates.asr.train --output_folder results/demo

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest --numprocesses 2 --dist worksteal

test-long: .venv/installed-dev
	$(BIN)/pytest -m long
