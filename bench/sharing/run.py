"""Handing a buffer to another process, beside what one would use without tensorheap."""

from bench import report
from bench.harness import compare_cpu, private_daemon
from bench.sharing import loader, queues

METHOD = f"""
Each figure is CPU time, of all the processes that take part and of the daemon. The routes take
turns in the same processes, and a row is the round whose ratio is the median.

**Through a `Queue`.** One Python process fills a 3.1 MB frame and puts it in a
`multiprocessing.Queue` of {queues.DEPTH}. Another reads every byte. Ours allocates and releases a
buffer for each frame. The ring is a `multiprocessing.shared_memory` block that is made once, and
only a slot's number is queued. PyTorch's tensor is made in shared memory, so it is not copied.
There are {queues.ROUNDS} rounds of {queues.BATCH} frames.

**A `DataLoader`** with {loader.WORKERS} persistent workers stacks ready-made float32 images and
their labels, and the main process reads every byte. The figure is for one batch, over
{loader.ROUNDS} epochs of {loader.BATCHES}.
Ours is [`tensorheap.torch.collate`](pytorch.md#dataloader).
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
