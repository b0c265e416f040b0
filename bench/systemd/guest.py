"""Runs in the guest, beside the installed service, and prints its figures as one line of JSON."""

import json
import os
import resource
import signal
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import tensorheap as th

SERVICE_DIR = "/run/tensorheap"
LIVE_COUNTS = (0, 2000)
SMALL_STORE = 256


class Keeper:
    """A daemon, whichever store it uses, and a client that holds buffers in it."""

    def __init__(self, directory: str) -> None:
        self.pid_file = Path(directory, "tensorheapd.pid")
        self.client = th.connect(dir=directory, timeout=120, call_timeout=120, cache_bytes=0)
        self.held: list[th.Buffer] = []

    def allocation_ms(self) -> float:
        # Enough that the store's socket fills, and so its own pace shows.
        count = 100
        start = time.perf_counter()
        for _ in range(count):
            self.client.allocate(4096).release()
        return (time.perf_counter() - start) * 1000 / count

    def restart_ms(self) -> float:
        start = time.perf_counter()
        os.kill(int(self.pid_file.read_text()), signal.SIGKILL)
        self.client.allocate(4096).release()
        return (time.perf_counter() - start) * 1000


def compare(keepers: list[Keeper]) -> dict[str, list[float]]:
    figures = {}
    for live in LIVE_COUNTS:
        for keeper in keepers:
            while len(keeper.held) < live:
                keeper.held.append(keeper.client.allocate(4096))
        for what, measure in (
            ("allocate and release", Keeper.allocation_ms),
            ("back in service", Keeper.restart_ms),
        ):
            rounds = [[measure(keeper) for keeper in keepers] for _ in range(3)]
            figures[f"{what}, {live:,} live buffers"] = [
                statistics.median(samples) for samples in zip(*rounds, strict=True)
            ]
    return figures


def buffers_in_a_small_store() -> int:
    """How many fit before a clean refusal. All of them must then survive a crash."""
    subprocess.run(["systemctl", "stop", "tensorheapd.service"], check=True, capture_output=True)
    override = Path("/run/systemd/system/tensorheapd.service.d/small.conf")
    override.parent.mkdir()
    override.write_text(
        f"[Service]\nFileDescriptorStoreMax={SMALL_STORE}\n"
        f"Environment=TENSORHEAP_FD_STORE_MAX={SMALL_STORE}\n"
    )
    subprocess.run(["systemctl", "daemon-reload"], check=True)
    keeper = Keeper(SERVICE_DIR)
    try:
        while True:
            keeper.held.append(keeper.client.allocate(4096))
    except (th.OutOfFds, th.QuotaExceeded):
        os.kill(int(keeper.pid_file.read_text()), signal.SIGKILL)
    return len([buffer.share() for buffer in keeper.held])


def main() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (65536, 65536))
    with tempfile.TemporaryDirectory() as directory:
        own = subprocess.Popen(["tensorheapd", "--dir", directory, "--log-level", "error"])
        keepers = [Keeper(SERVICE_DIR), Keeper(directory)]
        figures = compare(keepers)
        for keeper in keepers:
            keeper.client.close()
        own.terminate()
        own.wait()
    print(json.dumps({"ms": figures, "store": SMALL_STORE, "fit": buffers_in_a_small_store()}))


if __name__ == "__main__":
    main()
