import os
import shutil
import uuid
from contextlib import ExitStack

import pytest
from hypothesis import settings

from support import Collector

pytest.register_assert_rewrite("install", "services")


def has_gpu():
    """Most tests need no torch, which takes seconds to import."""
    return bool(shutil.which("nvidia-smi")) and pytest.importorskip("torch").cuda.is_available()


# Triton reads this when a kernel is defined, so it has to be set before any test imports one.
if not has_gpu():
    os.environ["TRITON_INTERPRET"] = "1"
if "PYTEST_XDIST_WORKER" in os.environ:  # each has one core, for which threads would only fight
    os.environ.setdefault("OMP_NUM_THREADS", "1")
for name in [name for name in os.environ if name.startswith(("MOESCOPE_", "OTEL_"))]:
    del os.environ[name]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def collector(tmp_path_factory):
    """A real `moescope serve`, shared by the tests. Each keeps to a model name of its own."""
    with Collector(tmp_path_factory.mktemp("collector")) as running:
        yield running


@pytest.fixture
def name():
    return f"model-{uuid.uuid4().hex[:8]}"


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not has_gpu():
        pytest.skip("needs a GPU")
    return request.param


@pytest.fixture
def gpu(monkeypatch):
    pytest.importorskip("triton")
    from gpus import RealGpu, StandInGpu

    return RealGpu() if has_gpu() else StandInGpu(monkeypatch)


@pytest.fixture
def new_recorder(collector, name):
    """Makes recorders of one model, by default with one layer of four experts, and a single window."""
    from moescope_hooks import Recorder

    with ExitStack() as stack:
        defaults = {"model": name, "layers": 1, "experts": 4, "endpoint": collector.url, "window_s": 3600}
        yield lambda **options: stack.enter_context(Recorder(**defaults | options))


@pytest.fixture
def select(collector, name):
    """Tuples of this test's model's rows, grouped by whatever is not an aggregate, and sorted."""

    def select(columns, view="moe_expert_trace", where="true"):
        source = f"{view} WHERE startsWith(model, '{name}') AND {where}"
        rows = collector.rows(f"SELECT {columns} FROM {source} GROUP BY ALL ORDER BY ALL")
        return [tuple(row.values()) for row in rows]

    return select


@pytest.fixture
def messages(caplog):
    """Every warning and error logged so far, by moescope or the libraries under it."""
    return lambda: [record.getMessage() for record in caplog.records if record.levelno >= 30]
