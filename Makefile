# uv is taken from the PATH, or else installed into .tools/ so that nothing outside this folder changes.
UV := $(shell command -v uv 2>/dev/null || echo .tools/bin/uv)
PYTHON ?= python3
PORT ?= 8000

.PHONY: demo test test-fast lint installs

demo: $(UV)
	$(UV) run --locked --no-dev heartcard demo --port $(PORT)

test: $(UV)
	$(UV) run --locked pytest

test-fast: $(UV)
	$(UV) run --locked pytest -m "not slow" -n auto

lint: $(UV)
	$(UV) run --locked ruff check .
	$(UV) run --locked ruff format --check .
	$(UV) run --locked mypy
	$(UV) run --locked lint-imports

installs: $(UV)
	UV=$(UV) .ci/installs

.tools/bin/uv:
	$(PYTHON) -m venv .tools
	.tools/bin/python -m pip install --quiet uv
