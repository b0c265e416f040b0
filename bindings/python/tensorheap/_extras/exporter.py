"""The side of a bridge where a stream's publisher, or a service's workers, are."""

import contextlib
import queue
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import zenoh

import tensorheap as th
from tensorheap._extras.frames import Decoded, header_bytes, split, with_layout
from tensorheap._extras.network import (
    LEASE_SECONDS,
    LOOK_SECONDS,
    MAX_CALLS,
    Item,
    Offer,
    Task,
    checked_layout,
    inline,
    key_of,
    offers_bytes,
)

#: How much of a stream may wait for the network.
_QUEUE_BYTES, _QUEUE_FRAMES = 32 << 20, 32
_RETRY_SECONDS = 1.0


class StreamExport(Task):
    """A `latest` subscriber, so that no network can hold up this machine's stream."""

    def __init__(
        self, client: th.Client, session: zenoh.Session, key: str, name: str, offer: Offer
    ) -> None:
        super().__init__()
        self._client, self._name, self.offer = client, name, offer
        self._sender = session.declare_publisher(
            key, congestion_control=zenoh.CongestionControl.BLOCK
        )
        self._wanted = threading.Event()
        self._listener = self._sender.declare_matching_listener(
            inline(lambda _: self._wanted.set())
        )
        #: The position of the last frame that was sent.
        self._previous: int | None = None
        self.start(self._run)

    def _is_wanted(self) -> bool:
        return not self.stopping.is_set() and self._sender.matching_status.matching

    def _run(self) -> None:
        with contextlib.suppress(zenoh.ZError), self._sender:
            while not self.stopping.is_set():
                self._wanted.clear()
                try:
                    if self._is_wanted():
                        self._carry()
                    self._wanted.wait(5 * LOOK_SECONDS)
                except th.Error as error:
                    self.complain(f"cannot export {self._name!r}", error)
                    self.stopping.wait(_RETRY_SECONDS)

    @contextlib.contextmanager
    def _sending_behind(self) -> Iterator[Callable[[bytes], None]]:
        """Sends on another thread, so that the network is busy while the next frame is encoded."""
        last: Future[None] | None = None

        def send(data: bytes) -> None:
            nonlocal last
            if last is not None:
                last.result()
            last = thread.submit(self._sender.put, data)

        with ThreadPoolExecutor(1) as thread:
            yield send

    def _carry(self) -> None:
        fitting = _QUEUE_BYTES // max(self.offer.layout.nbytes, 1)
        depth = max(2, self.offer.retain, min(fitting, _QUEUE_FRAMES))
        with (
            self._client.subscribe(self._name, depth=depth, hold=1, wait="sleep") as subscriber,
            self._sending_behind() as send,
        ):
            ended = False
            # A shared stream has a sequence for each publisher, so its frames are counted here.
            count = 0 if self._previous is None else self._previous + 1
            while self._is_wanted():
                try:
                    frame = subscriber.receive(timeout=LOOK_SECONDS)
                except th.Timeout:
                    continue
                except th.EndOfStream:
                    if not ended:
                        send(header_bytes({"end": True}))
                    ended = True
                    time.sleep(LOOK_SECONDS / 10)
                    continue
                ended = False
                position = count + subscriber.dropped if self.offer.shared else frame.sequence
                count += 1
                with frame:
                    data = with_layout(
                        frame, frame.bounds, position=position, previous=self._previous
                    )
                send(data)
                self._previous = position


class ServiceExport(Task):
    """A caller, on behalf of other machines."""

    def __init__(
        self, client: th.Client, session: zenoh.Session, key: str, name: str, offer: Offer
    ) -> None:
        super().__init__()
        self._client, self._key, self._name, self.offer = client, key, name, offer
        self._queries: queue.Queue[zenoh.Query] = queue.Queue(4 * MAX_CALLS)
        self._caller: th.Caller | None = None
        self._lock = threading.Lock()
        self._last_one_out = threading.Barrier(MAX_CALLS, self._close)
        self._queryable = session.declare_queryable(key, inline(self._accept))
        self.start(self._run, MAX_CALLS)

    def _accept(self, query: zenoh.Query) -> None:
        try:
            self._queries.put_nowait(query)
        except queue.Full:
            # Its caller gets no answer, which is an error to it.
            query.drop()

    def _run(self) -> None:
        while not self.stopping.is_set() or not self._queries.empty():
            with (
                contextlib.suppress(queue.Empty, zenoh.ZError),
                self._queries.get(timeout=1) as query,
            ):
                try:
                    query.reply(self._key, self._call(bytes(query.payload or b"")))
                except th.Error as error:
                    query.reply_err(str(error))
        self._last_one_out.wait()

    def _close(self) -> None:
        if self._caller is not None:
            self._caller.close()
        with contextlib.suppress(zenoh.ZError):
            self._queryable.undeclare()

    def _call(self, data: bytes) -> bytes:
        header, contents = split(data)
        request = Decoded.of(header, contents)
        with self._lock:
            caller = self._caller = self._caller or self._client.caller(
                self._name, in_flight=MAX_CALLS, wait="sleep"
            )
        with self._client.allocate(checked_layout(header.get("layout")), name="request") as buffer:
            request.fill(buffer)
            options = request.options(0, buffer.size)
            with caller.submit(buffer, timeout=LEASE_SECONDS, **options) as pending:
                reply = self._await(pending)
            with reply:
                return with_layout(reply, reply.bounds)

    def _await(self, pending: th.PendingCall) -> th.Frame:
        while True:
            try:
                return pending.result(timeout=5 * LOOK_SECONDS)
            except th.Timeout:
                if self.stopping.is_set():
                    raise


class Exporter:
    def __init__(self, client: th.Client, session: zenoh.Session, bridge: str) -> None:
        self._client, self._session, self._bridge = client, session, bridge
        self.tasks: dict[Item, StreamExport | ServiceExport] = {}
        self._last_offered: dict[Item, float] = {}
        self._offers: dict[Item, Offer] = {}
        self._described: list[dict[str, object]] = []
        self._queryable = session.declare_queryable(key_of(bridge, "offers"), inline(self._answer))

    def _answer(self, query: zenoh.Query) -> None:
        answer = offers_bytes(self._bridge, time.monotonic_ns(), self._described)
        with contextlib.suppress(zenoh.ZError), query:
            query.reply(key_of(self._bridge, "offers"), answer)

    def update(self, offers: dict[Item, Offer]) -> None:
        now = time.monotonic()
        for item, offer in offers.items():
            if item not in self.tasks:
                kind = ServiceExport if offer.room else StreamExport
                key = key_of(self._bridge, *item)
                self.tasks[item] = kind(self._client, self._session, key, item[1], offer)
            self.tasks[item].offer = offer
            self._last_offered[item] = now
        # A while later, so that the last frames get through, and a restart loses none.
        for item, task in list(self.tasks.items()):
            if now - self._last_offered[item] > LEASE_SECONDS:
                task.stopping.set()
            if task.ended:
                del self.tasks[item], self._last_offered[item]
        if offers is not self._offers:
            self._offers = offers
            self._described = [
                offer.to_json() | {"name": name} for (_, name), offer in offers.items()
            ]
