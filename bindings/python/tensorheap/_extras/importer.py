"""Asks other bridges what they offer, and starts and ends the imports."""

import contextlib
import queue
import time
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any

import zenoh

import tensorheap as th
from tensorheap._extras.clock import RemoteClock
from tensorheap._extras.network import (
    LEASE_SECONDS,
    MAX_NAMES,
    Item,
    Offer,
    inline,
    key_of,
    read_offers,
)
from tensorheap._extras.service_import import ServiceImport
from tensorheap._extras.stream_import import Progress, StreamImport
from tensorheap._extras.support import is_named, say, warn

_MAX_PEERS = 64


@dataclass
class Peer:
    clock: RemoteClock = field(default_factory=RemoteClock)
    heard: float = 0.0
    #: When the question was put that it last answered.
    asked: int = 0
    tasks: dict[Item, StreamImport | ServiceImport] = field(default_factory=dict)
    last_offered: dict[Item, float] = field(default_factory=dict)
    described: dict[Item, Any] = field(default_factory=dict)


class Importer:
    def __init__(
        self, client: th.Client, session: zenoh.Session, bridge: str, patterns: list[str]
    ) -> None:
        self._client, self._session, self._bridge, self._patterns = (
            client,
            session,
            bridge,
            patterns,
        )
        self._answers: queue.Queue[tuple[int, bytes, int]] = queue.Queue(4 * _MAX_PEERS)
        self._peers: dict[str, Peer] = {}
        self._progress: dict[str, Progress] = {}
        self._started = time.monotonic()

    @property
    def tasks(self) -> list[StreamImport | ServiceImport]:
        return [task for peer in self._peers.values() for task in peer.tasks.values()]

    def ask(self) -> None:
        """The answers also show who is still there, and what their clocks say."""
        asked = time.monotonic_ns()

        def accept(reply: zenoh.Reply) -> None:
            if reply.ok is not None:
                with contextlib.suppress(queue.Full):
                    self._answers.put_nowait(
                        (asked, reply.ok.payload.to_bytes(), time.monotonic_ns())
                    )

        self._session.get(
            key_of("*", "offers"),
            inline(accept),
            target=zenoh.QueryTarget.ALL,
            consolidation=zenoh.ConsolidationMode.NONE,
            timeout=2 * LEASE_SECONDS,
            priority=zenoh.Priority.INTERACTIVE_HIGH,
            congestion_control=zenoh.CongestionControl.DROP,
            express=True,
        )

    def update(self, exported: Container[Item]) -> None:
        for _ in range(self._answers.qsize()):
            try:
                self._take_answer(*self._answers.get(), exported)
            except th.ProtocolError as error:
                warn(str(error))
        now = time.monotonic()
        for bridge, peer in list(self._peers.items()):
            # On a full link, frames can come while answers are held up behind them.
            heard = max([peer.heard, *(task.heard for task in peer.tasks.values())])
            silent = now - heard > LEASE_SECONDS
            for item, task in list(peer.tasks.items()):
                # A stream's last frames may be on their way.
                withdrawn = peer.heard - max(peer.last_offered[item], task.heard)
                if silent or withdrawn > (LEASE_SECONDS if item[0] == "frames" else 0):
                    task.stopping.set()
                if task.ended:
                    del peer.tasks[item], peer.last_offered[item], peer.described[item]
            if silent and not peer.tasks:
                say(f"lost the bridge {bridge}")
                del self._peers[bridge]

    def _take_answer(
        self, asked: int, data: bytes, answered: int, exported: Container[Item]
    ) -> None:
        bridge, its_time, offers = read_offers(data)
        if bridge == self._bridge:
            return
        if bridge not in self._peers:
            if len(self._peers) == _MAX_PEERS:
                return warn(f"a bridge imports from at most {_MAX_PEERS} others")
            say(f"found the bridge {bridge}")
        peer = self._peers.setdefault(bridge, Peer())
        peer.clock.add(asked, its_time, answered)
        if asked < peer.asked:
            return
        peer.asked, peer.heard = asked, time.monotonic()
        for item, task in peer.tasks.items():
            if isinstance(task, StreamImport):
                task.is_offered = item in offers
        for item, described in offers.items():
            if not is_named(item[1], self._patterns):
                continue
            try:
                if item in exported:
                    raise th.Conflict("this machine exports it too, and so it would go round")
                self._take_offer(bridge, peer, item, described)
            except th.Error as error:
                warn(f"cannot import {item[1]!r}: {error}")

    def _take_offer(self, bridge: str, peer: Peer, item: Item, described: Any) -> None:
        task = peer.tasks.get(item)
        if task is None or described != peer.described[item]:
            offer = Offer.from_json(described)
            if task is None:
                task = peer.tasks[item] = self._start(
                    key_of(bridge, *item), item[1], offer, peer.clock
                )
            elif isinstance(task, ServiceImport) and (
                offer.layout != task.offer.layout or offer.room > task.offer.room
            ):
                task.draining = True
            if isinstance(task, StreamImport):
                task.offer = offer
            peer.described[item] = described
        peer.last_offered[item] = peer.heard

    def _start(
        self, key: str, name: str, offer: Offer, clock: RemoteClock
    ) -> StreamImport | ServiceImport:
        if len(self.tasks) == MAX_NAMES:
            raise th.TooLarge(f"a bridge carries at most {MAX_NAMES} names")
        if offer.room:
            return ServiceImport(self._client, self._session, key, name, offer, clock)
        progress = Progress(resumes=time.monotonic() - self._started < LEASE_SECONDS)
        if not offer.shared:
            progress = self._progress[name] = self._progress.pop(name, progress)
            if len(self._progress) > 2 * MAX_NAMES:
                del self._progress[next(iter(self._progress))]
        return StreamImport(self._client, self._session, key, name, offer, clock, progress)
