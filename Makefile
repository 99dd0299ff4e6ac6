# Ray has no build for a later Python yet.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: install oldest demo test lint

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev,onnx]'
	touch $@

# The oldest Ray and PyTorch that dcae supports, for one test
oldest: .venv/oldest

.venv/oldest: | install
	$(BIN)/pip install --quiet --no-compile --target $@.partial 'torch==2.13.*'
	$(BIN)/pip install --quiet --no-compile --target $@.partial --no-deps --upgrade 'ray==2.59.*'
	mv $@.partial $@

demo: install
	$(BIN)/python sweeps/guidance_position.py --method dcae --set method.guidance.weight=0.1 --budget demo --out results

test: install
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
