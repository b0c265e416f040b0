import pytest
from integration.faults.children import spawn  # noqa: F401

import tensorheap as th


@pytest.fixture
def connect(daemon):
    """Connects clients by name, and closes them in the end."""
    clients = []

    def make(name, **options):
        clients.append(th.connect(name=name, cache_bytes=0, **options))
        return clients[-1]

    yield make
    for client in clients:
        client.close()
