"""`tensorheap bridge`."""

import contextlib
import itertools
import secrets
import time

import zenoh

import tensorheap as th
from tensorheap._extras.exporter import Exporter
from tensorheap._extras.importer import Importer
from tensorheap._extras.local import LocalOffers
from tensorheap._extras.network import Task, open_session
from tensorheap._extras.support import Options, say

_TURN_SECONDS = 0.05
_TURNS_BETWEEN_QUESTIONS = 4


def run(options: Options) -> None:
    imports, exports = options.all("imports"), options.all("exports")
    if not imports and not exports:
        raise th.InvalidArgument("nothing crosses unless it is named. Give --export or --import")
    bridge = secrets.token_hex(8)
    name = f"bridge-{bridge[:6]}"
    with th.connect(name=name, dir=options.text("dir")) as client:
        session = open_session(options)
        local = LocalOffers(options, name)
        exporter = Exporter(client, session, bridge)
        importer = Importer(client, session, bridge, imports)
        say(f"the bridge {bridge} is up")
        try:
            for turn in itertools.count():
                offers = local.current()
                exporter.update(offers)
                if imports and turn % _TURNS_BETWEEN_QUESTIONS == 0:
                    importer.ask()
                time.sleep(_TURN_SECONDS)
                importer.update(offers)
                if any(task.daemon_lost for task in [*exporter.tasks.values(), *importer.tasks]):
                    raise th.StateLost("the daemon has gone, or has started afresh")
        finally:
            local.close()
            tasks: list[Task] = [*exporter.tasks.values(), *importer.tasks]
            for task in tasks:
                task.stopping.set()
            for task in tasks:
                task.join(1)
            with contextlib.suppress(zenoh.ZError):
                session.close()
