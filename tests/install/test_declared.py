"""pyproject.toml declares what the packages import, and nothing else."""

import ast
import sys
from importlib.metadata import distribution, packages_distributions

from packaging.utils import canonicalize_name

from install.environments import CONSTRAINTS, declared, with_dependencies
from support import ROOT

PROVIDED = {
    "sglang": "the engine",
    "triton": "the engine",
    "vllm": "the engine",
    "pydantic_core": "pydantic, which pins it",
    "hiredis": "redis[hiredis]",
}
NEVER_IMPORTED = {
    "accelerate": "transformers loads it",
    "chdb": "clickhouse-connect loads it",
    "httptools": "uvicorn loads it",
}


def imported():
    for file in ROOT.glob("*/moescope_*/**/*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (each.name for each in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module


def provider(module, distributions):
    """The distribution that has it. Several may share a namespace, such as `google`."""
    top, path = module.partition(".")[0], module.replace(".", "/")
    for name in distributions.get(top, ()):
        if any(str(file).startswith((f"{path}/", f"{path}.")) for file in distribution(name).files):
            return canonicalize_name(name)
    return canonicalize_name(top)


def test_every_import_is_declared_and_every_dependency_is_used():
    ours = {each.name for each in ROOT.glob("*/moescope_*")}
    skipped = sys.stdlib_module_names | ours | PROVIDED.keys()
    modules = {module for module in imported() if module.partition(".")[0] not in skipped}
    distributions = packages_distributions()
    used = {provider(module, distributions) for module in modules}
    assert used | NEVER_IMPORTED.keys() == declared("demo", "grafana").keys()


def test_constraints_pin_all_that_make_installs():
    pinned = {canonicalize_name(line.partition("==")[0]) for line in CONSTRAINTS.read_text().splitlines()}
    needed = [name for name, each in declared("dev").items() if not each.marker or each.marker.evaluate()]
    unpinned = set().union(*map(with_dependencies, needed)) - pinned - {"setuptools"}
    assert {
        name for name in unpinned if not name.startswith(("cuda-", "nvidia-"))
    } == set()  # torch pins them
