"""The sub-allocating pool beside glibc's malloc."""

from bench import report
from bench.pool.interleave import medians

METHOD = """
One release and one allocation through `std::pmr::memory_resource`, beside `free` and `malloc`
with the same sizes in the same order. Ranges of sizes are spread evenly over their doublings, and
a random one of the live allocations is replaced each time. The memory is not touched. The ratio is
the median of 41 rounds, each of which times both.
"""


def main() -> None:
    rows = [
        report.compare(what, ours, "glibc", peer, unit="ns", at_most=2)
        for what, (ours, peer) in medians("bench_pool").items()
    ]
    report.publish("pool", rows, title="Pool", method=METHOD)


if __name__ == "__main__":
    main()
