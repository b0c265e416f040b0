"""A shared buffer is reused only if its maker, its reader and the daemon are all new."""

import itertools

import pytest

pytestmark = [pytest.mark.full, pytest.mark.timeout(func_only=True)]


@pytest.mark.parametrize("ages", list(itertools.product(("old", "new"), repeat=3)), ids="-".join)
def test_a_shared_buffer_is_reused_only_among_the_new(builds, start_daemon, start_peer, ages):
    daemon = start_daemon(programs=builds[ages[0]].bin)
    maker, reader = (start_peer(builds[age], daemon) for age in ages[1:])
    numbers = set()
    for value in range(3):
        made = maker.allocate(value)
        assert reader.open(maker.share(made)) == made
        assert reader.read(made) == value
        maker.release(made)
        reader.release(made)
        numbers.add(made.partition(".")[0])
    assert len(numbers) == (3 if "old" in ages else 1)
