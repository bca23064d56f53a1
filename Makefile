PYTHON ?= python3
BIN := .venv/bin

.PHONY: bench demo demo-cluster soak test test-cluster test-gpu test-long

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

# pip would compile on one core. Like pip, this passes over the files that don't compile.
.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --editable '.[dev]'
	$(BIN)/python -m compileall -qq -j 0 .venv/lib || true
	touch $@ .venv/installed

demo: .venv/installed
	$(BIN)/python -m motet.templates.asr.train --output_folder results/demo

# Tests start hundreds of processes, and each would compile the source if bytecode is switched off.
test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python -m compileall -q core recipes templates tests utils
	$(BIN)/pytest --numprocesses 2 --dist worksteal

test-long: .venv/installed-dev
	$(BIN)/pytest -m long

test-cluster: .venv/installed-dev
	$(BIN)/pytest tests/cluster -m 'long or not long'

test-gpu: .venv/installed-dev
	$(BIN)/pytest tests/gpu --numprocesses 4

demo-cluster: .venv/installed
	$(BIN)/python -m tests.harness.demo

soak: .venv/installed-dev
	$(BIN)/python -m tests.soak

DEVICE ?= cpu

bench: .venv/installed-dev
	$(BIN)/python -m tests.benchmarks.training --device $(DEVICE)
	for name in audio guard checkpoints data "data scale" monitoring scoring transcription; do \
		$(BIN)/python -m tests.benchmarks.$$name || exit; \
	done
