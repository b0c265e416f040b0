import pytest
from integration.faults.children import spawn  # noqa: F401
from integration.streams.conftest import connect  # noqa: F401


@pytest.fixture
def client(connect):  # noqa: F811
    return connect("test")
