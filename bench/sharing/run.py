"""Handing a buffer to another process, beside what one would use without tensorheap."""

from bench import report
from bench.harness import compare_cpu, private_daemon
from bench.sharing import queues

METHOD = f"""
Each figure is CPU time, of all the processes that take part and of the daemon. The routes take
turns in the same processes, and a row is the round whose ratio is the median.

**Through a `Queue`.** One Python process fills a 3.1 MB frame and puts it in a
`multiprocessing.Queue` of {queues.DEPTH}. Another reads every byte. Ours allocates and releases a
buffer for each frame. The ring is a `multiprocessing.shared_memory` block that is made once, and
only a slot's number is queued. PyTorch's tensor is made in shared memory, so it is not copied.
There are {queues.ROUNDS} rounds of {queues.BATCH} frames.
"""


def main() -> None:
    with private_daemon() as folder:
        queued = queues.measure(folder)
    what = "1080p through a `Queue`"
    rows = [
        compare_cpu(queued, what, "tensorheap", "shared_memory ring", at_most=3),
        compare_cpu(queued, what, "tensorheap", "torch.multiprocessing", at_most=0.333),
    ]
    report.publish("sharing", rows, title="Sharing a buffer", method=METHOD)


if __name__ == "__main__":
    main()
