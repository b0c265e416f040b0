"""What this machine has to offer. The client library cannot list that, so the CLI is asked."""

import json
import subprocess
import threading
import time
from typing import Any

from tensorheap._errors import Error, NoDaemon
from tensorheap._extras.network import MAX_CALLS, MAX_NAMES, Item, Offer, checked_layout
from tensorheap._extras.support import Options, is_named, warn

_KINDS = ("published", "unpublished", "finished", "worker_joined", "worker_left")
#: A watcher is started again this often, so that none outlives a killed bridge for long.
_WATCH_SECONDS = 10


class LocalOffers:
    def __init__(self, options: Options, own_name: str) -> None:
        """What the client `own_name` has imported is never offered, or it would go round."""
        self._cli = [options.text("cli"), "--dir", options.text("dir")]
        self._patterns = options.all("exports")
        self._own_name = own_name
        self._changed = threading.Event()
        self._offers: dict[Item, Offer] = {}
        self._watcher: subprocess.Popen[bytes] | None = None
        self._closed = False
        if self._patterns:
            self._changed.set()
            threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        kinds = [f"--kind={kind}" for kind in _KINDS]
        command = [*self._cli, "watch", f"--duration={_WATCH_SECONDS}", *kinds]
        while not self._closed:
            with subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
            ) as run:
                self._watcher = run
                for _ in run.stdout or ():
                    self._changed.set()
            if run.returncode != 0:
                self._changed.set()
                time.sleep(1)

    def close(self) -> None:
        self._closed = True
        if self._watcher:
            self._watcher.terminate()

    def current(self) -> dict[Item, Offer]:
        if self._changed.is_set():
            self._changed.clear()
            listed = subprocess.run(
                [*self._cli, "streams", "--json"], capture_output=True, text=True
            )
            if listed.returncode == 0:
                self._offers = self._choose(json.loads(listed.stdout))
            elif listed.returncode > 0:
                raise NoDaemon(listed.stderr.removeprefix("tensorheap: ").strip())
        return self._offers

    def _choose(self, listed: dict[str, Any]) -> dict[Item, Offer]:
        offers: dict[Item, Offer] = {}
        for entry in listed["streams"] + listed.get("services", []):
            name = entry["name"]
            sources = entry.get("publishers") or entry.get("workers", [])
            sources = [source for source in sources if source["name"] != self._own_name]
            if not sources or not is_named(name, self._patterns):
                continue
            try:
                if len(offers) == MAX_NAMES:
                    raise Error(f"a bridge carries at most {MAX_NAMES} names")
                if "workers" in entry:
                    room = min(sum(worker["hold"] for worker in sources), MAX_CALLS)
                    offers["calls", name] = Offer(checked_layout(entry["reply"]), room=room)
                else:
                    offers["frames", name] = Offer(
                        checked_layout(entry["layout"]),
                        shared=entry["shared"],
                        retain=max(source["retain"] for source in sources),
                        finished=all(source["finished"] for source in sources),
                    )
            except Error as error:
                warn(f"cannot export {name!r}: {error}")
        return offers
