"""What bridges say to each other. Each has a random id, and under tensorheap/1/ID it has:

    offers          answers with its clock, and the streams and services that it exports
    frames/NAME     carries a stream's frames, while anyone subscribes to that key
    calls/NAME      answers a request with its reply

NAME is in hexadecimal, since Zenoh gives some characters a meaning.
"""

import json
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import zenoh

from tensorheap._errors import BadFile, Error, InvalidArgument, NoDaemon, StateLost, SystemFailure
from tensorheap._extras import layouts
from tensorheap._extras.frames import MAX_HEADER_BYTES, checking, whole
from tensorheap._extras.support import Options, warn
from tensorheap._layout import Layout

MAX_FRAME_BYTES = 256 << 20
#: Of streams and services together, in each direction.
MAX_NAMES = 100
MAX_CALLS = 16
#: A bridge that has been silent for this long is taken to be gone.
LEASE_SECONDS = 3.0
#: How often a thread that waits looks whether it should end.
LOOK_SECONDS = 0.1
_ID = re.compile("[0-9a-f]{16}")


def key_of(bridge: str, kind: str, name: str | None = None) -> str:
    return f"tensorheap/1/{bridge}/{kind}" + ("" if name is None else f"/{name.encode().hex()}")


def inline(callback: Callable[[Any], object], drop: Callable[[], object] | None = None) -> Any:
    """A handler that runs on Zenoh's own thread, and so must not wait."""
    return zenoh.handlers.Callback(callback, drop, indirect=False)


def checked_layout(described: Any) -> Layout:
    with checking("a layout"):
        layout = layouts.from_json(described)
        whole(max(layout.nbytes, layouts.packed(layout).nbytes), 0, MAX_FRAME_BYTES)
    return layout


@dataclass(frozen=True)
class Offer:
    """A stream, or a service with its reply's layout."""

    layout: Layout
    shared: bool = False
    retain: int = 0
    finished: bool = False
    #: How many requests a service's workers take at once. 0 for a stream.
    room: int = 0

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"layout": layouts.to_json(self.layout)}

    @staticmethod
    def from_json(described: Any) -> "Offer":
        with checking("an offer"):
            return Offer(
                checked_layout(described["layout"]),
                bool(described["shared"]),
                whole(described["retain"], 0, 8),
                bool(described["finished"]),
                whole(described["room"], 0, MAX_CALLS),
            )


#: "frames" or "calls", and the name.
Item = tuple[str, str]


def offers_bytes(bridge: str, clock: int, offers: list[dict[str, Any]]) -> bytes:
    return json.dumps({"bridge": bridge, "clock": clock, "offers": offers}).encode()


def read_offers(data: bytes) -> tuple[str, int, dict[Item, Any]]:
    """Who answers, its clock, and what it offers, each still to be checked as an Offer."""
    with checking("a bridge's answer"):
        whole(len(data), 0, 4 * MAX_HEADER_BYTES)
        answer = json.loads(data)
        if not _ID.fullmatch(answer["bridge"]):
            raise ValueError("it has no id")
        whole(len(answer["offers"]), 0, MAX_NAMES)
        offers = {}
        for offer in answer["offers"]:
            name = offer["name"]
            if not 0 < len(name.encode()) <= 255 or "\0" in name:
                raise ValueError("a name is empty or too long, or has a NUL")
            offers["calls" if offer["room"] else "frames", name] = offer
        return answer["bridge"], whole(answer["clock"], 0, 2**63 - 1), offers


class Task:
    """Carries one stream or service, on threads of its own."""

    def __init__(self) -> None:
        self.stopping = threading.Event()
        self.daemon_lost = False
        #: When a frame last came from the network, if any has.
        self.heard = 0.0
        self._threads: list[threading.Thread] = []

    def complain(self, what: str, error: Error) -> None:
        """It will try again, unless that can never help."""
        self.daemon_lost = self.daemon_lost or isinstance(error, StateLost | NoDaemon)
        warn(f"{what}: {error}")

    def start(self, work: Callable[[], None], count: int = 1) -> None:
        def run() -> None:
            try:
                work()
            finally:
                self.stopping.set()

        self._threads = [threading.Thread(target=run, daemon=True) for _ in range(count)]
        for thread in self._threads:
            thread.start()

    @property
    def ended(self) -> bool:
        return not any(thread.is_alive() for thread in self._threads)

    def join(self, seconds: float) -> None:
        for thread in self._threads:
            thread.join(seconds)


def _reason(error: zenoh.ZError) -> str:
    """Without the places in Zenoh's source."""
    return re.sub(r" at \S+\.rs:\d+\.?", "", str(error))


def open_session(options: Options) -> zenoh.Session:
    path, scouts = options.text("config"), bool(options.text("scout"))
    endpoints = {side: options.all(side) for side in ("listen", "connect")}
    if not (path or scouts or any(endpoints.values())):
        raise InvalidArgument("bridge needs --listen ENDPOINT or --connect ENDPOINT")
    try:
        config = zenoh.Config.from_file(path) if path else zenoh.Config()
    except zenoh.ZError as error:
        raise BadFile(f"cannot read Zenoh's configuration {path}: {_reason(error)}") from None
    defaults = zenoh.Config()
    # Where the file is silent. Zenoh itself would listen on every interface.
    usual = {
        "transport/link/tx/lease": int(LEASE_SECONDS * 1000),
        "transport/link/rx/max_message_size": MAX_FRAME_BYTES + 2 * MAX_HEADER_BYTES,
        "transport/shared_memory/enabled": False,
        "connect/retry": {
            "period_init_ms": 200,
            "period_max_ms": 1000,
            "period_increase_factor": 2,
        },
        **({} if scouts else {"listen/endpoints": []}),
    }
    settings = {
        **{
            key: value
            for key, value in usual.items()
            if config.get_json(key) == defaults.get_json(key)
        },
        **{f"{side}/endpoints": given for side, given in endpoints.items() if given},
        "scouting/multicast/enabled": scouts,
        "scouting/gossip/enabled": scouts,
    }
    for key, value in settings.items():
        try:
            config.insert_json5(key, json.dumps(value))
        except zenoh.ZError as error:
            raise InvalidArgument(
                f"an endpoint is like tcp/127.0.0.1:7447, and {value} is not: {_reason(error)}"
            ) from None
    try:
        return zenoh.open(config)
    except zenoh.ZError as error:
        raise SystemFailure(f"cannot start Zenoh: {_reason(error)}") from None
