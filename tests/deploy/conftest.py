import pytest

from compose import Stack


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    stack = Stack(tmp_path_factory.mktemp("volumes"))
    stack.make_secrets()
    return stack
