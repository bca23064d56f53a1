PYTHON ?= python3
BIN := .venv/bin

# Tests start hundreds of processes, and without bytecode each would compile torch anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: bench bench-gpu bench-scale demo demo-cluster soak test test-cluster test-gpu test-long test-quick test-types

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

# Python compiles what the tests import, which is a small part of it all.
# The tests of shards and stores get their libraries apart: these pin each other's versions, and
# pip takes many minutes to settle that together with all the rest.
.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --editable '.[dev]'
	$(BIN)/pip install --quiet --no-compile aiohttp datasets lhotse s3fs webdataset
	$(BIN)/pip install --quiet --no-compile s3fs 'moto[s3]' flask flask-cors
	touch $@ .venv/installed

demo: .venv/installed
	$(BIN)/python -m motet.templates.asr.train --output_folder results/demo

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(MAKE) --jobs 2 --no-print-directory test-types test-quick

test-types: .venv/installed-dev
	$(BIN)/mypy

test-quick: .venv/installed-dev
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
	$(BIN)/python -m tests.soak --sharded --kills 50

DEVICE ?= cpu
TRAINING = $(BIN)/python -m tests.benchmarks.training --device $(DEVICE) --repeats 3

bench: .venv/installed-dev
	$(TRAINING) --corpora an4 --attentions RoPEMHA
	$(TRAINING) --corpora librispeech --attentions RoPEMHA regularMHA --also
	$(TRAINING) --corpora librispeech --attentions RoPEMHA regularMHA --size 18M --every 5 \
		--repeats 5 --also compile
	for name in audio guard checkpoints data "data scale" monitoring scoring transcription \
			alignment_scale transducer streaming hub; do \
		$(BIN)/python -m tests.benchmarks.$$name || exit; \
	done

PEAK_TFLOPS ?= 989

# Twelve copies of the corpus fill 400 s batches. SpeechBrain's limit counts its padding.
bench-gpu: .venv/installed-dev
	for size in 18M 109M; do \
		$(BIN)/python -m tests.benchmarks.training --device cuda --precision bf16 --size $$size \
			--corpora librispeech --scale 12 --batch_seconds 450 --attentions RoPEMHA regularMHA \
			--repeats 3 --peak_tflops $(PEAK_TFLOPS) --also compile rival_compile limit || exit; \
	done

bench-scale: .venv/installed-dev
	for name in sharding stores "data shards"; do $(BIN)/python -m tests.benchmarks.$$name || exit; done
