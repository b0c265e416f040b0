"""The command line: runs histories in several jobs, and reports those that fail."""

import argparse
import logging
import multiprocessing
import multiprocessing.connection
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

from support.daemon import BUILD

import tensorheap as th

from . import job, sandbox, tally
from .draft import FEATURES, PIPELINE_FEATURES
from .drills import DRILLS
from .generate import generate
from .history import parse, to_text


def parse_arguments():
    parser = argparse.ArgumentParser(prog="./dev histories", description=__doc__)
    option = parser.add_argument
    option("--seconds", type=float, default=60, help="start histories for this long (60)")
    option("--seed", type=int, help="of the first history; the next has the next (random)")
    option("--count", type=int, help="run at most this many histories")
    option("--replay", type=Path, metavar="FILE", help="run this history, --count times (once)")
    option("--drill", choices=DRILLS, help="run this pipeline under fire, not random histories")
    option("--jobs", type=int, help="histories at a time (one for each core as root, else 1)")
    option("--keep-going", action="store_true", help="do not stop at the first fault")
    option("--shrink", type=float, default=90, metavar="SECONDS", help="for each kind (90)")
    option("--save", type=Path, metavar="DIR", help="write each failing history there")
    option("--trace", action="store_true", help="print each command and event, and do not shrink")
    features = {"nargs": "+", "default": (), "choices": FEATURES, "metavar": "FEATURE"}
    option("--always", **features, help=f"give every history these, of: {', '.join(FEATURES)}")
    option("--never", **features, help="give no history these")
    arguments = parser.parse_args()
    if not hasattr(th, "Record"):
        # The first release.
        arguments.never = (*arguments.never, *PIPELINE_FEATURES)
    if arguments.trace:
        arguments.shrink, arguments.jobs = 0, 1
        logging.basicConfig(level=logging.DEBUG, format="%(relativeCreated)7d ms  %(message)s")
    if arguments.seed is None:
        arguments.seed = random.randrange(10**9)
    if arguments.replay:
        arguments.count, arguments.jobs = arguments.count or 1, arguments.jobs or 1
    if arguments.jobs is None:
        # Jobs of one user would share the kernel's limit on unread descriptors.
        arguments.jobs = len(os.sched_getaffinity(0)) if os.getuid() == 0 else 1
    return arguments


class Search:
    """Hands out seeds to jobs, and gathers what they find."""

    def __init__(self, arguments):
        self.arguments = arguments
        self.replay = parse(arguments.replay.read_text()) if arguments.replay else None
        self.began = time.monotonic()
        self.started = self.passed = 0
        self.seeds_by_kind = defaultdict(list)
        self.tally = Counter()

    def next_history(self):
        """(seed, history), or None when it is time to stop."""
        arguments = self.arguments
        if self.seeds_by_kind and not arguments.keep_going:
            return None
        if self.started == arguments.count or time.monotonic() - self.began > arguments.seconds:
            return None
        seed = arguments.seed + self.started
        self.started += 1
        if self.replay is not None:
            return seed, self.replay
        if arguments.drill:
            return seed, DRILLS[arguments.drill](seed)
        return seed, generate(seed, arguments.always, arguments.never)

    def count(self, what_happened):
        self.tally.update(what_happened)

    def history_passed(self):
        self.passed += 1

    def seconds_to_shrink(self, seed, kind):
        """Only the first history of each kind is shrunk."""
        self.seeds_by_kind[kind].append(seed)
        return self.arguments.shrink if len(self.seeds_by_kind[kind]) == 1 else 0

    def report(self, seed, fault, history, remark):
        origin = self.arguments.replay or f"seed {seed}"
        lines = f"{origin}: {fault}\n{remark}".splitlines()
        text = "".join(f"# {line}\n" for line in lines) + to_text(history)
        is_first = any(seeds[0] == seed for seeds in self.seeds_by_kind.values())
        print(f"\n{text}" if is_first else f"# {lines[0]}", flush=True)
        if self.arguments.save:
            self.arguments.save.mkdir(parents=True, exist_ok=True)
            (self.arguments.save / f"{seed}.history").write_text(text)

    def summarize(self):
        seconds = time.monotonic() - self.began
        print(tally.to_text(self.tally), end="")
        print(f"{self.passed} of {self.started} histories passed, in {seconds:.0f} s")
        for kind, seeds in self.seeds_by_kind.items():
            examples = "" if self.replay else f": seeds {', '.join(map(str, seeds[:5]))}"
            print(f"{len(seeds):5} x {kind}{examples}")
        if self.seeds_by_kind:
            print("To run one again, put its lines in a file: ./dev histories --replay FILE")


def main():
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    search = Search(arguments)
    print(f"histories of {BUILD}, from {arguments.replay or f'seed {arguments.seed}'}", flush=True)
    context = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory(prefix="tensorheap-programs-") as folder:
        sandbox.copy_programs(BUILD, Path(folder))
        job.load_stand_in(Path(folder))
        jobs = {}
        try:
            for _ in range(arguments.jobs):
                ours, theirs = context.Pipe()
                jobs[ours] = context.Process(target=job.work, args=(theirs, Path(folder)))
                jobs[ours].start()
                theirs.close()
            serve(search, list(jobs))
        finally:
            for process in jobs.values():
                process.terminate()
                process.join()
    search.summarize()
    return 0 if search.passed == search.started else 1


def serve(search, connections):
    """Each message from a job is a call of one of Search's methods."""
    while connections:
        for connection in multiprocessing.connection.wait(connections):
            try:
                method, *arguments = connection.recv()
            except EOFError:
                connections.remove(connection)
            else:
                connection.send(getattr(search, method)(*arguments))
