# Every target sets up what it needs, in .venv, at the versions pinned in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin
UV_INSTALL := UV_HTTP_TIMEOUT=300 $(BIN)/uv pip install --quiet --no-deps
# Each file's tests share their servers and models, so a file stays in one worker.
PARALLEL ?= --numprocesses auto --maxprocesses 8 --dist loadfile

# The tests start Python hundreds of times, and each would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

ENGINES := $(patsubst tests/engines/pins/%.txt,.engines/%/.installed,$(wildcard tests/engines/pins/*.txt))
SGLANG := .engines/sglang-wheel

# From conda-forge. Of two versions of one program, the first is linked into .venv/bin.
PROGRAMS_demo := redis-server=8.8.0
PROGRAMS_dev := $(PROGRAMS_demo) redis-server=7.4.7 valkey-server=9.1.0 docker-compose=5.5.1

.PHONY: setup demo test test-install test-engines bench quality scale soak gpu grafana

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

# One table of every feature through every interface. ARGS selects, as in: make bench ARGS="--groups cache"
bench: .venv/.has-dev $(SGLANG)
	@$(BIN)/python -m benchmarks $(ARGS)

# ROUTING names a folder of real routing, as docs/benchmarks.md describes. Without it, the routing is made up.
quality: .venv/.has-dev $(SGLANG)
	@$(BIN)/python -m benchmarks.quality $(ROUTING:%=--routing %) $(ARGS)

# The sizes that take too long for `make bench`.
scale: .venv/.has-dev
	@$(BIN)/python -m benchmarks.scale $(ARGS)
	@$(BIN)/python -m benchmarks --workloads usual --groups rules views pages commands live cache

soak: .venv/.has-dev
	@$(BIN)/python -m benchmarks.soak $(ARGS)

# All that needs a GPU: the hooks' tests, and their cost beside SGLang's recorder kernel.
gpu: .venv/.has-dev $(SGLANG)
	@$(BIN)/python -c 'import sys, torch; torch.cuda.is_available() or sys.exit("make gpu needs an NVIDIA GPU and a CUDA build of PyTorch")'
	$(BIN)/pytest tests/hooks tests/end_to_end/test_main_job.py $(ARGS)
	$(BIN)/python -m benchmarks.gpu_step $(SGLANG)
	$(BIN)/python -m benchmarks.scale --parts whole_model

# Writes dashboards/grafana/ from the catalogue.
grafana: .venv/.has-dev
	$(BIN)/python -m moescope_dashboards.grafana dashboards/grafana

# Apart from the rest, since in site-packages it would overwrite urllib3. Only mypy and its own tests look here.
.venv/grafana-client: constraints.txt | $(BIN)/pip
	rm -rf $@
	$(BIN)/pip install --quiet --constraint constraints.txt --target $@ grafana-client

# Only its source is read, so Linux's wheel will do anywhere.
$(SGLANG): tests/engines/pins/sglang-1.0.txt | .venv/.has-dev
	rm -rf $@
	$(UV_INSTALL) --python-platform x86_64-manylinux_2_39 --target $@ "$$(grep '^sglang==' $<)"

$(BIN)/pip:
	@$(PYTHON) scripts/check_python.py
	$(PYTHON) -m venv .venv

.venv/.has-%: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing into .venv. On Linux, PyTorch's CUDA build is a download of about 3 GB,"
	@echo "unless PIP_EXTRA_INDEX_URL names an index of its CPU builds."
	$(BIN)/pip install --constraint constraints.txt --editable '.[$*]' py-rattler
	@$(BIN)/python -m compileall -q $(wildcard */moescope_*)  # as pip does, unless the install is editable
	$(BIN)/python scripts/install_programs.py $(PROGRAMS_$*)
	@touch $@

# Each engine's official wheel, without the CUDA packages that it asks for. The pins list all the rest,
# but for what torch's own build needs, which differs between machines.
.engines/%/.installed: tests/engines/pins/%.txt pyproject.toml | .venv/.has-dev
	@[ "$$(uname)" = Linux ] || { echo "vLLM and SGLang have wheels only for Linux." >&2; exit 1; }
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-compile "$$(grep '^torch==' $<)"
	$(UV_INSTALL) --python $(@D) --requirement $< --editable .
	@touch $@
