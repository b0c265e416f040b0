import pytest

import tensorheap as th


@pytest.fixture
def maker(daemon):
    with th.connect(name="maker") as client:
        yield client


@pytest.fixture
def reader(daemon):
    with th.connect(name="reader") as client:
        yield client
