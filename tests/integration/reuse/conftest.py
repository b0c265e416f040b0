import gc

import pytest

import tensorheap as th


@pytest.fixture(autouse=True)
def no_leftovers():
    """These tests count what the process has open, and earlier ones leave buffers in cycles."""
    gc.collect()


@pytest.fixture
def maker(daemon):
    with th.connect(name="maker") as client:
        yield client


@pytest.fixture
def reader(daemon):
    with th.connect(name="reader") as client:
        yield client
