# Every target sets up what it needs, in .venv, at the versions pinned in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin
# Each file's tests share their servers and models, so a file stays in one worker.
PARALLEL ?= --numprocesses auto --maxprocesses 8 --dist loadfile

# The tests start Python hundreds of times, and each would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

ENGINES := $(patsubst tests/engines/pins/%.txt,.engines/%/.installed,$(wildcard tests/engines/pins/*.txt))

SGLANG := .engines/sglang-wheel

# From conda-forge. Of two versions of one program, the first is linked into .venv/bin.
PROGRAMS_demo := redis-server=8.8.0
PROGRAMS_dev := $(PROGRAMS_demo) redis-server=7.4.7 valkey-server=9.1.0 docker-compose=5.5.1

.PHONY: setup demo test test-install test-engines bench soak gpu grafana

setup: .venv/.has-dev .venv/grafana-client

# Options go in ARGS, as in: make demo ARGS="--tiny --duration 30"
demo: .venv/.has-demo
	@exec $(BIN)/moescope demo $(ARGS)

test: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest $(PARALLEL) $(ARGS)

# The wheel, a git URL and the oldest dependencies, in clean environments.
test-install: setup
	$(BIN)/pytest tests/install $(ARGS)

test-engines: .venv/.has-dev $(ENGINES)
	$(BIN)/pytest tests/engines $(ARGS)

# ROUTING names a folder of real routing, as docs/benchmarks.md describes. Without it, the routing is made up.
bench: .venv/.has-dev $(SGLANG)
	$(BIN)/python benchmarks/cpu_step.py
	$(BIN)/python benchmarks/export.py
	$(BIN)/python benchmarks/whole_model.py
	$(BIN)/python benchmarks/service.py $(ARGS)
	$(BIN)/python benchmarks/alerts.py $(ROUTING)
	$(BIN)/python benchmarks/evaluation.py
	$(BIN)/python benchmarks/panels.py
	$(BIN)/python benchmarks/cache.py --keep .venv/cache-benchmark
	$(BIN)/python benchmarks/placement.py $(ROUTING:%=%/deepseek_v3) --engine $(SGLANG)
	$(BIN)/python benchmarks/files.py

soak: .venv/.has-dev
	$(BIN)/python benchmarks/soak.py $(ARGS)

# All that needs a GPU: the hooks' tests, and their cost beside SGLang's recorder kernel.
gpu: .venv/.has-dev $(SGLANG)
	@$(BIN)/python -c 'import sys, torch; torch.cuda.is_available() or sys.exit("make gpu needs an NVIDIA GPU and a CUDA build of PyTorch")'
	$(BIN)/pytest tests/hooks tests/end_to_end/test_main_job.py $(ARGS)
	$(BIN)/python benchmarks/gpu_step.py $(SGLANG)
	$(BIN)/python benchmarks/whole_model.py

# Writes dashboards/grafana/ from the catalogue.
grafana: .venv/.has-dev
	$(BIN)/python -m moescope_dashboards.grafana dashboards/grafana

# Apart from the rest, since in site-packages it would overwrite urllib3. Only mypy and its own tests look here.
.venv/grafana-client: constraints.txt | $(BIN)/pip
	rm -rf $@
	$(BIN)/pip install --quiet --constraint constraints.txt --target $@ grafana-client

$(SGLANG): | $(BIN)/pip
	$(BIN)/pip install --quiet --no-deps --no-compile --target $@ sglang==1.0.1

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("moescope needs Python 3.11 or newer. Name one, as in: make demo PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/.has-%: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing into .venv. With PyTorch's CUDA build, this is a download of about 3 GB."
	$(BIN)/pip install --constraint constraints.txt --editable '.[$*]' py-rattler
	@$(BIN)/python -m compileall -q $(wildcard */moescope_*)
	$(BIN)/python scripts/install_programs.py $(PROGRAMS_$*)
	@touch $@

# Each engine's official wheel, without the CUDA packages that it asks for. The pins list all the rest,
# but for what torch's own build needs, which differs between machines.
.engines/%/.installed: tests/engines/pins/%.txt pyproject.toml | .venv/.has-dev
	@[ "$$(uname)" = Linux ] || { echo "vLLM and SGLang have wheels only for Linux." >&2; exit 1; }
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-compile "$$(grep '^torch==' $<)"
	UV_HTTP_TIMEOUT=300 $(BIN)/uv pip install --quiet --python $(@D) --no-deps --requirement $< --editable .
	@touch $@
