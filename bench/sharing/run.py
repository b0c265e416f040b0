"""Handing a buffer to another process, beside what one would use without tensorheap."""

from bench import report
from bench.harness import compare_cpu, private_daemon
from bench.sharing import loader, queues

METHOD = f"""
CPU time of all processes and the daemon; a row is the round whose ratio is the median. Through a
`Queue` of {queues.DEPTH}, one process fills 3.1 MB and another reads it all, in {queues.ROUNDS}
rounds of {queues.BATCH}. Ours allocates each frame; the ring is made once, and PyTorch's tensor is
made in shared memory. The `DataLoader` has {loader.WORKERS} persistent workers and ready-made
images, over {loader.ROUNDS} epochs of {loader.BATCHES} batches.
"""


def main() -> None:
    with private_daemon() as folder:
        queued = queues.measure(folder)
    with private_daemon() as folder:
        loaded = loader.measure(folder)
    what = "1080p through a `Queue`"
    rows = [
        compare_cpu(queued, what, "tensorheap", "shared_memory ring", at_most=3),
        compare_cpu(queued, what, "tensorheap", "torch.multiprocessing", at_most=0.333),
        compare_cpu(loaded, "a `DataLoader`'s 32x3x224x224", "tensorheap", "default_collate", 0.5),
    ]
    report.publish("sharing", rows, title="Sharing a buffer", method=METHOD)


if __name__ == "__main__":
    main()
