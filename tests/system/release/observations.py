"""What a build makes of a stored file.

make_fixtures.py notes the release's answers, and test_stored_files.py asks this build the same.
"""

from pathlib import Path

from system.release.peers import Peer, PeerError
from system.release.reports import lasting

FIXTURES = Path(__file__).with_name("fixtures")
CONFIGURATIONS = ("every_key.toml", "spellings.toml")
PLANS = ("plan.csv", "plan.tflite", "plan_in_place.tflite")
USERS = (61001, 61002, 61003, 61004)


def host_heap(daemon, *fields):
    heap = next(heap for heap in daemon.json("heaps")["heaps"] if heap["name"] == "host")
    return {field: heap[field] for field in fields}


def of_state(daemon):
    report = {command: daemon.json(command) for command in ("ls", "clients", "streams")}
    report["show"] = [daemon.json("show", buffer["id"]) for buffer in report["ls"]["buffers"]]
    report["host"] = host_heap(daemon, "used", "peak", "buffers", "allocations", "failures")
    return lasting(report)


def _until_refused(attempt):
    """How many attempts succeed, and the code of the one that does not."""
    for count in range(30):
        try:
            attempt(count)
        except PeerError as error:
            return [count, error.code]
    return None


def _limits(peer):
    """The devices and quotas, as this peer's user meets them."""
    report = {}
    for device in "camera", "npu", "encoder", "display", "gpu":
        peer.reconnect()
        try:
            buffer = peer.allocate(None, ["Image", "NV12", 100, 50], devices=device)
            report[device] = peer.geometry(buffer)
        except PeerError as error:
            report[device] = error.code
    attempts = {
        "buffers": lambda _: peer.allocate(None),
        "megabytes": lambda _: peer.allocate(None, 1 << 20),
        "streams": lambda count: peer.subscribe(f"stream/{count}"),
    }
    for name, attempt in attempts.items():
        peer.reconnect()
        report[name] = _until_refused(attempt)
    peer.reconnect()
    return report


def of_configuration(build, daemon):
    with Peer(build, daemon) as peer:
        return {"host": host_heap(daemon, "limit", "traits"), **_limits(peer)}


def of_access_rules(build, daemon):
    """For each user: their limits, and what they may do under each name. It needs root."""
    report = {}
    with Peer(build, daemon) as root:
        for uid in USERS:
            with Peer(build, daemon, uid=uid) as user:
                rights = report[str(uid)] = _limits(user)
                for stream in "camera/front", "private":
                    root.publish(stream)
                    rights[f"subscribe to {stream}"] = user.outcome(
                        "subscribe", stream, depth=1, hold=1
                    )
                    user.reconnect()
                rights["read"] = user.outcome("read_by_id", root.allocate(1))
                rights["publish"] = user.outcome("publish", "camera/rear")
                user.reconnect()
                root.reconnect()
    return report


def of_plan(build, daemon, path):
    plan = daemon.json("plan", path)
    if path.suffix == ".csv":
        fields = ("id", "lower", "upper", "size", "offset", "alignment")
        buffers = [{field: buffer[field] for field in fields} for buffer in plan["buffers"]]
        return {"arena_bytes": plan["arena_bytes"], "buffers": buffers}
    names = sorted(tensor["id"] for buffer in plan["buffers"] for tensor in buffer["tensors"])
    with Peer(build, daemon) as peer:
        offsets = peer.offsets_in_model(str(path), names)
    return {"embedded_bytes": plan["embedded_bytes"], "offsets": offsets}
