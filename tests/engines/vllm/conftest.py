import functools

import pytest

from engines.common import recording_into
from engines.vllm.harness import Engines
from engines.vllm.reference import PROMPTS, Reference


@pytest.fixture(scope="session")
def engines_of(tmp_path_factory):
    started = []

    @functools.cache
    def start(version):
        started.append(Engines(version, tmp_path_factory))
        return started[-1]

    yield start
    for engines in started:
        engines.close()


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return Reference(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(params=["0.36", "0.30"])
def version(request):
    """Tests may also ask for "0.30-older", the model runner that 0.30 falls back to."""
    return request.param


@pytest.fixture
def serve(engines_of, version, tiny, collector, name):
    """Runs an engine that records under `name`. Each argument holds a data-parallel rank's prompts."""
    number, _, older = version.partition("-")

    def run(*prompts, model=tiny.folder, recording=True, environment=None, **options):
        environment = (environment or {}) | (recording_into(collector) if recording else {})
        if number == "0.30":
            environment["VLLM_USE_V2_MODEL_RUNNER"] = "0" if older else "1"
        options = {"served_model_name": name, "skip_tokenizer_init": True} | options
        return engines_of(number).run(model, *prompts or [PROMPTS], environment=environment, **options)

    return run
