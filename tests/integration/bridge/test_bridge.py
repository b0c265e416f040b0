"""`tensorheap bridge` between two daemons, on loopback."""

import json
import os
import random
import subprocess
import time

import numpy as np
import pytest
import zenoh
from integration.cli.stage import AWKWARD_NAME, STEERING
from support.daemon import wait_until
from support.layouts import BOXES, LAYOUTS, likeness, send_noise
from support.procfs import open_files

import tensorheap as th
from tensorheap._extras import frames, layouts, network
from tensorheap._extras.clock import RemoteClock


def test_every_layout_crosses_bit_for_bit_and_ends(pair):
    here, there = pair()
    named = {**LAYOUTS, AWKWARD_NAME + "/**/?#": th.Blob(500)}
    publishers = {name: here.client.publish(name, layout) for name, layout in named.items()}
    subscribers = {name: there.client.subscribe(name, policy="lossless") for name in named}
    for name, publisher in publishers.items():
        publisher.wait_for_subscribers(timeout=30)
        with here.client.subscribe(name) as witness:
            for number in range(4):
                send_noise(publisher, number)
                crossed = subscribers[name].receive(timeout=30)
                assert likeness(crossed) == likeness(witness.receive())
        publisher.finish()
        with pytest.raises(th.EndOfStream):
            subscribers[name].receive(timeout=30)
        assert subscribers[name].dropped == 0


def test_only_what_both_sides_name_crosses_and_only_while_it_is_wanted(pair):
    here, there = pair(exports="cam/*", imports="*/0")
    publishers = [here.client.publish(name, BOXES) for name in ("secret/0", "cam/1", "cam/0")]
    waiting = [there.client.subscribe(name) for name in ("secret/0", "cam/1")]
    appeared = wait_until(lambda: there.stream("cam/0"))
    assert appeared["layout"] == here.stream("cam/0")["layout"]
    assert [each.subscribers for each in publishers] == [0, 0, 0]
    with there.client.subscribe(pattern="cam/*"):
        publishers[2].wait_for_subscribers(timeout=30)
    wait_until(lambda: publishers[2].subscribers == 0)
    assert not any(each.connected for each in waiting)
    assert [each.subscribers for each in publishers] == [0, 0, 0]


def test_a_stream_that_both_sides_export_and_import_does_not_go_round(machine, endpoint):
    here, there = machine(), machine()
    here.bridge("--listen", endpoint, "--export=*", "--import=*")
    there.bridge("--connect", endpoint, "--export=*", "--import=*")
    publisher = here.client.publish("s", 8, shared=True)
    near, far = here.client.subscribe("s"), there.client.subscribe("s")
    publisher.wait_for_subscribers(2, timeout=30)
    for number in range(3):
        publisher.send(bytes(8))
        assert near.receive(timeout=30).sequence == number
        assert far.receive(timeout=30).origin.sequence == number
    assert len(here.stream("s")["publishers"]) == 1


def test_a_retained_frame_and_a_new_layout_cross(pair):
    here, there = pair()
    with here.client.publish("state", 4, retain=1) as publisher:
        publisher.send(b"\1\2\3\4")
        for _ in range(2):
            subscriber = there.client.subscribe("state")
            assert np.asarray(subscriber.receive(timeout=30)).tolist() == [1, 2, 3, 4]
    with here.client.publish("state", 2, retain=1) as publisher:
        publisher.send(b"\5\6")
        assert np.asarray(subscriber.receive(timeout=30)).tolist() == [5, 6]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make a time namespace")
def test_timestamps_are_moved_to_the_receivers_clock(pair):
    ahead = ["unshare", "--time", "--monotonic=86400"]
    if subprocess.run([*ahead, "true"]).returncode != 0:
        pytest.skip("this kernel has no time namespaces")
    here, there = pair(prefix=ahead)
    publisher, subscriber = here.client.publish("s", 8), there.client.subscribe("s")
    service, caller = here.client.serve("f", 8), there.client.caller("f")
    publisher.wait_for_subscribers(timeout=30)
    taken = time.monotonic_ns() - 100 * 10**9
    day = 86400 * 10**9
    publisher.send(bytes(8), timestamp=taken + day)
    frame = subscriber.receive(timeout=30)
    assert frame.timestamp == pytest.approx(taken, abs=10**9)
    pending = caller.submit(frame)
    request = service.receive(timeout=30)
    assert request.timestamp == pytest.approx(taken + day, abs=10**9)
    request.reply(bytes(8))
    assert pending.result(timeout=30).timestamp == frame.timestamp


def test_the_clock_goes_by_the_quickest_answer_and_then_stays():
    clock = RemoteClock()
    clock.add(0, 5090, 100)
    clock.add(200, 5201, 202)
    clock.add(300, 5305, 400)
    clock.add(500, 5502, 502)
    assert clock.shift == -5000


def test_a_call_crosses_with_its_origin_and_so_does_a_failure(pair):
    here, there = pair()
    service = here.client.serve("f", BOXES)
    caller = there.client.caller("f")
    picture = there.client.from_dlpack(np.arange(6, dtype="int16").reshape(2, 3))
    wait_until(lambda: caller.workers)
    pending = caller.submit(picture, metadata=b"there", origin=("cam", 7, 9))
    request = service.receive(timeout=30)
    assert (request.metadata, request.origin) == (b"there", ("cam", 7, 9))
    assert np.asarray(request).tolist() == [[0, 1, 2], [3, 4, 5]]
    request.reply([[1, 2, 3, 4]], metadata=b"back")
    with pending.result(timeout=30) as reply:
        assert (reply.metadata, reply.origin) == (b"back", ("cam", 7, 9))
        assert np.asarray(reply).tolist() == [[1, 2, 3, 4]]
    pending = caller.submit(picture)
    service.receive(timeout=30).fail("too dark")
    with pytest.raises(th.RequestFailed, match="too dark"):
        pending.result(timeout=30)
    service.close()
    wait_until(lambda: caller.workers == 0)


def internet_sockets(pid):
    """The kind, the local address and the state of each."""
    inodes = {name[8:-1] for name in open_files(pid).values() if name.startswith("socket:")}
    found = []
    for kind in "tcp", "tcp6", "udp", "udp6":
        if os.path.exists(table := f"/proc/{pid}/net/{kind}"):
            with open(table) as lines:
                rows = [line.split() for line in lines]
            found += [(kind, row[1][:8], row[3]) for row in rows[1:] if row[9] in inodes]
    return found


def test_it_neither_scouts_nor_listens_unasked(machine, endpoint):
    here, there = machine(), machine()
    listener = here.bridge("--listen", endpoint, "--export=s")
    connector = there.bridge("--connect", endpoint, "--import=s")
    wait_until(lambda: "found the bridge" in there.log)
    established, listening = ("tcp", "0100007F", "01"), ("tcp", "0100007F", "0A")
    assert internet_sockets(connector.pid) == [established]
    assert sorted(internet_sockets(listener.pid)) == [established, listening]


def test_zenohs_configuration_gives_tls(machine, endpoint, tmp_path):
    def openssl(words):
        command = f"openssl req -x509 -newkey rsa:2048 -nodes -days 2 {words}"
        subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)

    openssl("-subj /CN=authority -keyout ca.key -out ca.pem")
    openssl(
        "-subj /CN=board -keyout board.key -out board.pem -CA ca.pem -CAkey ca.key "
        "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    )
    files = {
        "root_ca_certificate": "ca.pem",
        "listen_certificate": "board.pem",
        "listen_private_key": "board.key",
    }
    tls = {key: str(tmp_path / name) for key, name in files.items()}
    (config := tmp_path / "zenoh.json5").write_text(
        json.dumps({"transport": {"link": {"tls": tls}}})
    )
    here, there, stranger = machine(), machine(), machine()
    secure = endpoint.replace("tcp", "tls")
    here.bridge("--listen", secure, "--export=s", "--config", config)
    stranger.bridge("--connect", endpoint, "--import=s")
    there.bridge("--connect", secure, "--import=s", "--config", config)
    with here.client.publish("s", 8, retain=1) as publisher:
        publisher.send(bytes(8), metadata=b"private")
        assert there.client.subscribe("s").receive(timeout=30).metadata == b"private"
        assert stranger.stream("s") is None


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("--listen ENDPOINT", 2, "Give --export or --import"),
        ("--export s", 2, "needs --listen ENDPOINT or --connect ENDPOINT"),
        ("--export s --listen 7447", 2, "an endpoint is like tcp/"),
        ("--export s --listen ENDPOINT --config none.json5", 1, "none.json5"),
    ],
)
def test_a_wrong_command_line_names_its_fault(daemon, endpoint, arguments, status, cause):
    done = daemon.run("bridge", *arguments.replace("ENDPOINT", endpoint).split(), check=False)
    assert done.returncode == status and cause in done.stderr, done.stderr


ODD_VALUES = [
    None,
    -1,
    2**64,
    2**40,
    1.5,
    "",
    "\x1b\0",
    "f" * 600,
    [],
    {},
    [[]],
    {"": [9, 9]},
    True,
]


def mutated(value, chance):
    """With one value, however deep, replaced or left out."""
    if not isinstance(value, dict | list) or not value or chance.random() < 0.1:
        return chance.choice(ODD_VALUES)
    copy = value.copy()
    key = chance.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    if chance.random() < 0.15:
        del copy[key]
    else:
        copy[key] = mutated(copy[key], chance)
    return copy


@pytest.fixture
def peer(endpoint):
    """A Zenoh session that is no bridge."""
    config = zenoh.Config()
    for key, value in {
        "listen/endpoints": [endpoint],
        "scouting/multicast/enabled": False,
        "scouting/gossip/enabled": False,
    }.items():
        config.insert_json5(key, json.dumps(value))
    with zenoh.open(config) as session:
        yield session


GOOD_FRAME = {
    **{"sequence": 1, "timestamp": 5, "origin": ["s", 2, 1], "used": None, "metadata": "6f6b"},
    **{"shapes": {"": [1, 4]}, "layout": layouts.to_json(BOXES), "position": 1, "previous": None},
}


def nonsense(chance):
    yield from (b"", b"\xff" * 9, frames.header_bytes([]), b"\0\0\1\0" + b"[" * 65536)
    yield frames.header_bytes(GOOD_FRAME) + bytes(15)
    for _ in range(300):
        yield frames.header_bytes(mutated(GOOD_FRAME, chance)) + bytes(16)


def test_fuzzed_offers_are_read_or_refused():
    chance, outcomes = random.Random(3), set()
    for layout in [*LAYOUTS.values()] * 100:
        offer = network.Offer(layout).to_json() | {"name": "s"}
        answer = json.loads(network.offers_bytes("0" * 16, 1, [offer]))
        try:
            _, _, offers = network.read_offers(json.dumps(mutated(answer, chance)).encode())
            outcomes |= {type(network.Offer.from_json(each)) for each in offers.values()}
        except frames.Malformed:
            outcomes.add(frames.Malformed)
    assert outcomes == {network.Offer, frames.Malformed}


def test_an_importer_outlives_fuzzed_frames(machine, endpoint, peer):
    bridge_id = "0" * 16
    offers = [
        network.Offer(layout).to_json() | {"name": name}
        for name, layout in [("s", BOXES), ("huge\x1b", th.Blob(1 << 30))]
    ]

    def answer(query):
        with query:
            query.reply(key, network.offers_bytes(bridge_id, time.monotonic_ns(), offers))

    peer.declare_queryable(key := network.key_of(bridge_id, "offers"), network.inline(answer))
    sender = peer.declare_publisher(
        network.key_of(bridge_id, "frames", "s"), congestion_control=zenoh.CongestionControl.BLOCK
    )
    there = machine()
    bridge = there.bridge("--connect", endpoint, "--import=*")
    subscriber = there.client.subscribe("s", depth=1)
    wait_until(lambda: sender.matching_status.matching)
    for data in nonsense(random.Random(1)):
        sender.put(data)

    def last_has_come():
        sender.put(frames.header_bytes(GOOD_FRAME | {"metadata": b"last".hex()}) + bytes(16))
        return (frame := subscriber.try_receive()) and frame.metadata == b"last"

    wait_until(last_has_come)
    assert bridge.poll() is None and "cannot import 'huge\\x1b'" in there.log
    assert "is malformed" in there.log and not set(STEERING) & set(there.log)


def test_an_exporter_outlives_fuzzed_calls(machine, endpoint, peer):
    here = machine()
    service = here.client.serve("f", 2)
    here.bridge("--connect", endpoint, "--export=f")
    key = network.key_of(here.log.split()[3], "calls", "f")
    querier = peer.declare_querier(key, timeout=30)
    wait_until(lambda: querier.matching_status.matching)
    served = 0
    request = GOOD_FRAME | {"layout": layouts.to_json(th.Tensor((1, 4), "float32"))}
    chance = random.Random(2)
    fuzzed = [frames.header_bytes(mutated(request, chance)) + bytes(16) for _ in range(100)]
    for data in [*list(nonsense(chance))[:5], *fuzzed, frames.header_bytes(request) + bytes(16)]:
        replies = querier.get(payload=data)
        while (reply := replies.try_recv()) is None:
            if call := service.try_receive():
                call.reply(b"ok")
                served += 1
            time.sleep(0.001)
    assert reply.ok.payload.to_bytes().endswith(b"ok") and served < len(fuzzed) / 2
