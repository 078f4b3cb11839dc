PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow lint bench

demo: .venv/installed
	$(BIN)/python examples/weather.py

test: .venv/installed
	$(BIN)/python -m pytest -q -n 2 --dist loadfile -m "not slow"

test-slow: .venv/installed
	$(BIN)/python -m pytest -q -n 2 -m slow

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/installed
	$(BIN)/python -m pip install -q -e ".[bench]"
	$(BIN)/python -m bench

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -e ".[dev]"
	touch $@
