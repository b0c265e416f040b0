"""A worker's plain buffers, in named batches.

What can be refused returns a pair: its result, and None or the refusal as (code, message).
"""

import contextlib

import tensorheap as th

from . import contents

# Of a batch, this many are filled, and can be opened by others.
SHARED = 4
CHURN_BYTES = 2 << 20
CHURN_ROUNDS = 48


class Buffers:
    def __init__(self, client, report):
        self._client, self._report = client, report
        self._batches = {}
        self._filled = {}
        self._driver_pools = {}

    def allocate(self, name, count):
        batch = self._batches[name] = []
        tokens, refusal = [], None
        try:
            for index in range(count):
                batch.append(self._client.allocate(contents.LAYOUT, name=name))
                token = batch[-1].share()
                if index < SHARED:
                    contents.fill(batch[-1], f"{name}/{index}")
                    tokens.append(token)
        except th.Error as error:
            refusal = error.code, str(error)
        self._filled[name] = len(tokens)
        return tokens, refusal

    def fill_heap(self, name, heap_kib, spare_kib):
        batch = self._batches[name] = []
        spare = self._allocate_if_room(name, spare_kib) if spare_kib else None
        kib = heap_kib
        while kib >= 4:
            if buffer := self._allocate_if_room(name, kib):
                batch.append(buffer)
            else:
                kib //= 2
        if spare:
            spare.release()
        return None, None

    def _allocate_if_room(self, name, kib):
        try:
            buffer = self._client.allocate(kib << 10, name=name, heap="host")
        except (th.Exhausted, th.QuotaExceeded, th.OutOfFds):
            return None
        # So that it is not kept for reuse.
        buffer.share()
        return buffer

    def open(self, name, tokens):
        try:
            self._batches[name] = [self._client.open(token) for token in tokens]
        except th.Error as error:
            return False, (error.code, str(error))
        self._filled[name] = len(tokens)
        self._check(name)
        return True, None

    def _check(self, name):
        for index in range(self._filled.get(name, 0)):
            if not contents.is_intact(self._batches[name][index], f"{name}/{index}"):
                self._report.fault("a buffer changes while it is held", f"{index} of {name}")

    def free(self, name):
        self._check(name)
        for buffer in self._batches.pop(name):
            self._report.timed(f"{name}.free", 0, buffer.release)

    def churn(self, threads):
        done = False
        refusals = []

        def open_until_done(token):
            try:
                while not done:
                    self._client.open(token).release()
            except th.Error as error:
                refusals.append((error.code, str(error)))

        try:
            with self._client.allocate(contents.LAYOUT) as source:
                token = source.share()
                openers = [self._report.in_thread(open_until_done, token) for _ in range(threads)]
                try:
                    for _ in range(CHURN_ROUNDS):
                        with self._client.allocate(CHURN_BYTES, heap="host") as buffer:
                            buffer.share()
                finally:
                    done = True
                    for opener in openers:
                        opener.result()
        except th.Error as error:
            refusals.append((error.code, str(error)))
        return None, refusals[0] if refusals else None

    @contextlib.contextmanager
    def driver_pool(self, driver, count, layout, options):
        """A driver keeps its buffers, so its next publisher has the same ones."""
        needs = {key: options[key] for key in ("heap", "needs") if key in options}
        pool = self._driver_pools.setdefault((driver, layout, repr(needs)), [])
        had = len(pool)
        try:
            while len(pool) < count:
                pool.append(self._client.allocate(contents.layout_of(layout), **needs))
            yield pool[:count] or None
        except th.Error:
            while len(pool) > had:
                pool.pop().release()
            raise

    def close(self):
        for name in list(self._batches):
            self.free(name)
        for pool in self._driver_pools.values():
            for buffer in pool:
                buffer.release()
