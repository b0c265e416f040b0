import subprocess
import sys

from support.daemon import BUILD


def test_python_gives_no_array_of_one_outside_a_scope(start_daemon, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(BUILD / "android"))
    start_daemon()
    script = "import tensorheap as th; th.connect().allocate(100, heap='ahwb').map().sum()"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "has an address only while it is locked" in done.stderr
