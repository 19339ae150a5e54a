# Each target sets up the virtual environment that it needs.
PYTHON ?= python3
MODEL ?= examples/model.pb
OUT ?= build/optimised.pb

.PHONY: demo test lint benchmarks

demo: .venv/installed
	.venv/bin/passman opt $(MODEL) -o $(OUT)

test: .venv/installed-dev
	.venv/bin/pytest -n auto --dist loadfile $(ARGS)

lint: .venv/installed-dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

benchmarks: .venv/installed-dev
	.venv/bin/python benchmarks/run_all.py build/benchmarks

.venv/bin/pip:
	$(PYTHON) -m venv .venv

.venv/installed: setup.cfg | .venv/bin/pip
	.venv/bin/pip install --quiet --editable .
	touch $@

.venv/installed-dev: setup.cfg | .venv/bin/pip
	.venv/bin/pip install --quiet --editable '.[dev]'
	touch $@ .venv/installed
