"""PyTorch's DataLoader with our collate_fn and with its own.

`python -m bench.sharing.loader` prints the CPU time of each process, for tuning.
"""

import multiprocessing
import os
from pathlib import Path

import torch
from bench.harness import CpuTimes, cpu_in_turns, daemon_processes, print_cpu, private_daemon

from tensorheap.torch import collate

WORKERS = 2
ROUNDS = 7
BATCHES = 24
BATCH_SIZE = 32


def measure(folder: Path) -> CpuTimes:
    os.environ["TENSORHEAP_DIR"] = str(folder)
    torch.set_num_threads(1)
    images = torch.rand(2 * BATCH_SIZE, 3, 224, 224)
    samples = [(images[index % len(images)], index) for index in range(BATCHES * BATCH_SIZE)]
    loaders = {
        name: torch.utils.data.DataLoader(
            samples, BATCH_SIZE, num_workers=WORKERS, persistent_workers=True, collate_fn=function
        )
        for name, function in {"tensorheap": collate, "default_collate": None}.items()
    }

    largest = [half.max() for half in images.split(BATCH_SIZE)]

    def run_epoch(name: str) -> None:
        for batch, labels in loaders[name]:
            assert batch.max() == largest[int(labels[0]) // BATCH_SIZE % 2]

    for name in loaders:
        run_epoch(name)  # Starts its workers.
    workers = [child.pid for child in multiprocessing.active_children() if child.pid]
    pids = {"main": [os.getpid()], "workers": workers, "daemon": daemon_processes(folder)}
    return cpu_in_turns(list(loaders), run_epoch, pids, rounds=ROUNDS, items=BATCHES)


if __name__ == "__main__":
    with private_daemon() as directory:
        print_cpu(measure(directory))
