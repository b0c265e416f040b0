"""tensorheap.torch.collate beside PyTorch's own, with real workers."""

import importlib
import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

import pytest
from support.daemon import ROOT, wait_until

import tensorheap as th

pytestmark = pytest.mark.full


@pytest.fixture
def torch():
    return importlib.import_module("torch")


@pytest.fixture
def loaders():
    return importlib.import_module("integration.dataloader.loaders")


@pytest.fixture
def loader(torch, loaders):
    def make(samples, **options):
        defaults = {"num_workers": 2, "collate_fn": loaders.collate, "timeout": 120}
        return torch.utils.data.DataLoader(samples, 4, **{**defaults, **options})

    return make


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(ours, Mapping):
        assert_same(list(ours.items()), list(theirs.items()))
    elif isinstance(ours, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif hasattr(ours, "dtype"):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape) and ours.equal(theirs)
    else:
        assert ours == theirs


def is_in_a_buffer(tensor):
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(edge, 16) for edge in line.split()[0].split("-"))
        if start <= tensor.data_ptr() < end:
            return "memfd:th:" in line
    raise AssertionError("the address is not mapped")


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_nested_samples_come_as_from_the_default(daemon, loader, loaders, method):
    samples = [loaders.nested(index) for index in range(6)]
    ours = list(loader(samples, num_workers=1, multiprocessing_context=method))
    assert_same(ours, list(loader(samples, num_workers=1, collate_fn=None)))
    assert is_in_a_buffer(ours[0]["strided"]) and is_in_a_buffer(ours[0]["numpy"][0])
    assert ours[0]["strided"].zero_().sum() == 0


def test_without_workers_it_needs_no_daemon(loader, loaders, monkeypatch, tmp_path):
    monkeypatch.setenv("TENSORHEAP_DIR", str(tmp_path))
    samples, alone = [loaders.nested(0)], {"num_workers": 0, "timeout": 0}
    assert_same(list(loader(samples, **alone)), list(loader(samples, collate_fn=None, **alone)))


def test_a_worker_can_go_on_working_on_the_batch(daemon, loader, loaders):
    samples = [loaders.image(index) for index in range(4)]
    (ours,) = loader(samples, collate_fn=loaders.with_more_work)
    assert_same(ours, loaders.with_more_work(samples))
    assert is_in_a_buffer(ours[0]) and is_in_a_buffer(ours[3])


def test_buffers_are_reused_but_never_one_whose_batch_is_kept(daemon, loader, loaders):
    samples = [loaders.image(index) for index in range(400)]
    kept = {}
    for number, batch in enumerate(loader(samples)):
        assert batch[:, 2, 63, 63].tolist() == list(range(4 * number, 4 * number + 4))
        if number % 20 == 0:
            kept[4 * number + 1] = batch[1]
    assert all((view == index).all() for index, view in kept.items())


def test_workers_that_end_early_lose_no_batch(daemon, loader, loaders):
    seen = [int(image.max()) for batch in loader(loaders.Counting()) for image in batch]
    assert sorted(seen) == list(range(14))


def test_a_break_strands_nothing(daemon, loader, loaders):
    for batch in loader([loaders.image(index) for index in range(400)]):  # noqa: B007
        wait_until(lambda: len(daemon.buffers()) >= 5)
        break
    wait_until(lambda: len(daemon.buffers()) == 1)
    assert batch[3].min() == 3
    del batch
    wait_until(lambda: daemon.buffers() == [])


def test_breaks_do_not_add_up_in_persistent_workers(daemon, loader, loaders):
    persistent = loader([loaders.image(index) for index in range(400)], persistent_workers=True)
    for _ in range(30):
        assert next(iter(persistent))[3].min() == 3
    assert len(daemon.buffers()) < 20
    del persistent
    wait_until(lambda: daemon.buffers() == [])


def test_a_killed_program_strands_nothing(daemon):
    script = """
import time, torch, integration.dataloader.loaders as loaders
samples = [loaders.image(0)] * 400
for batch in torch.utils.data.DataLoader(samples, 4, num_workers=2, collate_fn=loaders.collate):
    time.sleep(600)
"""
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command, cwd=ROOT / "tests", start_new_session=True) as program:
        try:
            wait_until(lambda: len(daemon.buffers()) >= 5, 120)
        finally:
            os.killpg(program.pid, signal.SIGKILL)
    wait_until(lambda: daemon.buffers() == [])


def test_errors_reach_the_main_process(start_daemon, loader, loaders, torch):
    start_daemon('quotas.per_client.bytes = "1M"')
    cases = [
        ([loaders.image(0), torch.ones(3)], RuntimeError, "equal size"),
        ([[1, 2], [1]], RuntimeError, "equal size"),
        ([object()], TypeError, "batch must contain"),
        ([torch.ones(1 << 20)], th.QuotaExceeded, "quota"),
    ]
    for samples, error, message in cases:
        with pytest.raises(error, match=message):
            list(loader(samples, num_workers=1))
