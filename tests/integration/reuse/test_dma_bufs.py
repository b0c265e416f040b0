"""Reuse on real dma-buf heaps."""

import os

import pytest
from integration.reuse.helpers import MIB, filled, number, values
from support.procfs import open_files

pytestmark = pytest.mark.vm


def test_a_dma_buf_is_reused_and_only_the_daemon_has_it_meanwhile(maker, reader):
    for heap in "dma:system", "udmabuf":
        numbers = set()
        for value in range(3):
            with filled(maker, value, heap=heap) as made, reader.open(made.share()) as opened:
                assert (opened.heap, values(opened)) == (heap, {value})
                numbers.add(number(made))
            assert [to for to in open_files(os.getpid()).values() if "dmabuf" in to] == [], made.id
        assert len(numbers) == 1
        with maker.allocate(MIB, heap=heap, zero=True) as made:
            assert ({number(made)}, values(made)) == (numbers, {0})
            with reader.open(made.share()) as opened:
                opened.fileno()
        with maker.allocate(MIB, heap=heap) as made:
            assert {number(made)} != numbers
        # That one was never shared, so it is in the maker's own cache.
        maker.release_all()
