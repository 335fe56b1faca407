# Every target sets up what it needs, in .venv, at the versions pinned in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test bench

setup: .venv/.has-dev

# Options go in ARGS, as in: make demo ARGS="--tiny --duration 30"
demo: .venv/.has-demo
	@exec $(BIN)/moescope demo $(ARGS)

test: .venv/.has-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest $(ARGS)

bench: .venv/.has-dev
	$(BIN)/python benchmarks/hooks.py
	$(BIN)/python benchmarks/whole_model.py
	$(BIN)/python benchmarks/service.py

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("moescope needs Python 3.11 or newer. Name one, as in: make demo PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/.has-%: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing into .venv. With PyTorch's CUDA build, this is a download of about 3 GB."
	$(BIN)/pip install --constraint constraints.txt --editable '.[$*]'
	@touch $@
