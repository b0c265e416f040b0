import pytest
from system.release.builds import CURRENT, release_build
from system.release.peers import Peer


@pytest.fixture(scope="session")
def builds():
    """By age."""
    return {"old": release_build(), "new": CURRENT}


@pytest.fixture
def start_peer():
    """Starts client processes, each with the Python package of a build."""
    started = []

    def start(build, daemon, **options):
        started.append(Peer(build, daemon, **options))
        return started[-1]

    yield start
    for peer in started:
        peer.kill()
