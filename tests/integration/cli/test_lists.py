"""ls, show, heaps, clients, streams and rm."""

import json
import os
import signal

import pytest
from integration.cli.stage import NOBODY, needs_root, run_as
from support.daemon import wait_until

import tensorheap as th

MIB = 1 << 20


def names(daemon, *arguments):
    return [buffer["name"] for buffer in daemon.json("ls", *arguments)["buffers"]]


def test_ls_gives_each_buffer_with_its_owner_and_holders(daemon, client, stage):
    buffer = client.allocate(th.Tensor((2, 3), "float32"), name="input")
    reader = stage("reader", f"held = client.open({buffer.share()!r}); ready()")

    [entry] = daemon.buffers()
    assert (entry["id"], entry["name"], entry["heap"]) == (buffer.id, "input", "host")
    assert (entry["size"], entry["capacity"]) == (buffer.size, buffer.capacity)
    assert entry["inode"] == os.fstat(buffer.fileno()).st_ino
    layout = {"kind": "tensor", "dtype": "float32", "shape": [2, 3], "strides": [12, 4]}
    assert entry["layout"] == layout
    owner = entry["owner"]
    assert (owner["pid"], owner["uid"], owner["name"]) == (os.getpid(), os.geteuid(), "tester")
    assert [holder["pid"] for holder in entry["holders"]] == [os.getpid(), reader.pid]
    assert all(holder.keys() == owner.keys() for holder in entry["holders"])

    heading, row, total = daemon.run("ls").stdout.splitlines()
    assert row.index("float32[2,3]") == heading.index("LAYOUT")
    assert f"tester (pid {os.getpid()})" in row
    assert total.startswith("1 buffer, ")


def test_ls_filters_and_sorts(daemon, client, stage):
    held = [client.allocate(size, name=name) for name, size in [("b", MIB), ("[a]", 3 * MIB)]]
    other = stage("other", "held = client.allocate(2 << 20, name='c'); ready()")
    held.append(client.keep("weights", 100))
    held[-1].commit()

    assert names(daemon) == ["b", "[a]", "c", "weights"]
    assert names(daemon, "--sort", "SIZE") == ["[a]", "c", "b", "weights"]
    assert names(daemon, "--sort", "name", "--reverse", "-n", 3) == ["weights", "c", "b"]
    assert names(daemon, "--sort", "age") == names(daemon)
    assert names(daemon, "--sort", "owner")[0] == "c"
    assert names(daemon, "--min-size", "2 MiB") == ["[a]", "c"]
    assert names(daemon, "--name", "[bc]") == ["b", "c"]
    assert names(daemon, "--name", "[a]") == ["[a]"]
    assert names(daemon, "--pid", other.pid) == names(daemon, "--client", "oth*") == ["c"]
    assert names(daemon, "--user", os.geteuid(), "--heap", "h*", "--kept") == ["weights"]
    for nothing in ["--heap=dma:*", "--older-than=1h", "--user=none", "--stream=*", "--cached"]:
        assert names(daemon, nothing) == []
    assert f" {3 * MIB} " in daemon.run("ls", "--bytes").stdout


def test_ls_shows_what_is_in_a_reuse_cache(daemon):
    with th.connect() as client:
        client.allocate(MIB, name="scratch").release()
        assert names(daemon, "--cached") == ["scratch"]


def test_ls_is_complete_beyond_the_size_of_one_message(daemon, client):
    scales = th.Quantization([0.5] * 60000, [1] * 60000)
    layout = th.Tensor(60000, "int8", quantization=scales)
    held = [client.allocate(layout) for _ in range(20)]
    assert [entry["id"] for entry in daemon.buffers()] == [buffer.id for buffer in held]


def test_show_gives_planes_holders_and_regions(daemon, client):
    image = client.allocate(th.Image("NV12", 60, 4), needs=th.Needs(stride_alignment=64))
    text = daemon.run("show", image.id).stdout
    assert "NV12 60x4" in text
    assert "offset 256, stride 64, 2 rows of 60 bytes" in text
    assert text.count(f"tester (pid {os.getpid()})") == 2

    arena = client.allocate(4096, name="arena")
    arena.regions = [th.Region("conv", 0, 64), th.Region("logits", 128, th.Tensor(10, "float32"))]
    regions = daemon.json("show", arena.id)["regions"]
    assert [(one["name"], one["offset"], one["size"]) for one in regions] == [
        ("conv", 0, 64),
        ("logits", 128, 40),
    ]
    last = daemon.run("show", arena.id).stdout.splitlines()[-1]
    assert last.split() == ["128", "40", "B", "float32[10]", "logits"]


@pytest.mark.parametrize("id", ["999", "nothing", "", "1.2.3", "9" * 40, "\udcff"])
def test_show_of_nothing_says_so(daemon, id):
    done = daemon.run("show", id, check=False)
    assert (done.returncode, done.stdout) == (4, "")
    assert "buffer" in done.stderr


def test_heaps_and_clients_count_use_peak_and_failures(start_daemon):
    daemon = start_daemon('heaps.host.limit = "8 MiB"')
    with th.connect(name="big", cache_bytes=0) as big, th.connect(name="small") as small:
        big.allocate(6 * MIB).release()
        held = [big.allocate(3 * MIB), small.allocate(MIB)]
        used = sum(buffer.capacity for buffer in held)
        with pytest.raises(th.Error):
            big.allocate(5 * MIB)

        host = daemon.json("heaps")["heaps"][0]
        assert (host["name"], host["used"], host["limit"]) == ("host", used, 8 * MIB)
        assert (host["peak"] // MIB, host["buffers"], host["failures"]) == (6, 2, 1)
        row = daemon.run("heaps").stdout.splitlines()[1]
        assert row.split()[:7] == ["host", "4.0", "MiB", "6.0", "MiB", "8.0", "MiB"]

        first, second = daemon.json("clients")["clients"]
        assert (first["name"], first["bytes"], first["refusals"]) == ("big", held[0].capacity, 1)
        assert (first["peak_bytes"] // MIB, second["name"]) == (6, "small")


def test_streams_give_lag_drops_and_the_oldest_held_frame(daemon, client):
    publisher = client.publish("camera", th.Image("RGB", 8, 8))
    subscriber = client.subscribe("camera", depth=3)
    waiting = client.subscribe("later")
    for _ in range(2):
        publisher.acquire().send()
    subscriber.receive().release()
    held = subscriber.receive()
    for _ in range(10):
        publisher.acquire().send()

    streams = {stream["name"]: stream for stream in daemon.json("streams")["streams"]}
    assert streams[waiting.name]["publisher"] is None
    camera = streams["camera"]
    assert (camera["publisher"]["pid"], camera["sent"]) == (os.getpid(), 12)
    assert camera["pool_buffers"] == len(names(daemon, "--stream", "camera"))
    [entry] = camera["subscribers"]
    assert (entry["received"], entry["dropped"], entry["lag"], entry["held"]) == (2, 7, 3, 1)
    assert entry["oldest_held"]["sequence"] == held.sequence == 1
    text = daemon.run("streams").stdout
    assert "3/3" in text
    assert "(frame 1)" in text
    assert "waiting for a publisher" in text


def test_streams_show_who_is_waiting_or_paused_and_why(start_daemon):
    daemon = start_daemon('[heaps.host]\nlimit = "8M"')
    with th.connect() as client:
        client_of = {name: th.connect(name=name) for name in ("deep", "viewer")}
        _deep = client_of["deep"].subscribe("camera", depth=20)
        _viewer = client_of["viewer"].subscribe("boxes", depth=20)
        source = client.subscribe("camera", depth=1, hold=1)
        onward = client.publish("boxes", MIB, forward_only=True)
        publisher = client.publish("camera", MIB)
        publisher.acquire().send()
        onward.forward(source.receive(timeout=30))

        streams = daemon.json("streams")["streams"]
        entries = [entry for stream in streams for entry in stream["subscribers"]]
        states = {entry["name"]: entry["state"] for entry in entries if entry["refusal"]}
        assert states == {"deep": "waiting", "viewer": "paused"}
        assert [entry["state"] for entry in entries if not entry["refusal"]] == ["served"]
        text = daemon.run("streams").stdout
        assert "waiting: cannot allocate" in text and "paused: cannot allocate" in text


def test_lag_is_never_more_than_the_depth(daemon, client):
    publisher = client.publish("camera", 64, pool=[client.allocate(64) for _ in range(4)])
    _recorder = client.subscribe("camera", policy="lossless", depth=1, hold=1)
    for _ in range(4):
        publisher.acquire(timeout=30).send()
    assert "4/4" in daemon.run("streams").stdout


@pytest.mark.full
def test_the_rate_follows_the_publisher(daemon, stage):
    code = """
        publisher = client.publish("camera", 64)
        ready()
        start = time.monotonic()
        for count in range(10**9):
            time.sleep(max(0, start + count / 100 - time.monotonic()))
            publisher.acquire().send()
    """
    camera = stage("camera", code)
    wait_until(lambda: 90 < daemon.json("streams")["streams"][0]["rate"] < 110)
    camera.process.send_signal(signal.SIGSTOP)
    wait_until(lambda: daemon.json("streams")["streams"][0]["rate"] == 0)


def test_rm_frees_the_name_and_leaves_holders_alone(daemon, client):
    kept = {name: client.keep(name, 4096) for name in ["a", "[b,c]", "-d"]}
    for buffer in kept.values():
        with buffer.write() as array:
            array[:] = 7
        buffer.commit()
    assert daemon.json("show", "a")["id"] == kept["a"].id

    done = daemon.run("rm", "--", kept["a"].id, "absent", "[b,c]", "-d", check=False)
    assert done.returncode == 4
    assert '"absent"' in done.stderr
    assert names(daemon, "--kept") == []
    with kept["a"].read() as array:
        assert array[0] == 7
    assert daemon.run("rm", "-f", "a").stderr == ""


@needs_root
def test_another_user_sees_and_reaches_nothing(daemon, client):
    secret = client.keep("secret", 4096)
    secret.commit()
    for command, key in [("ls", "buffers"), ("clients", "clients"), ("streams", "streams")]:
        assert json.loads(run_as(NOBODY, daemon, command, "--json").stdout) == {key: []}
    for arguments in [("show", secret.id), ("rm", "secret"), ("dump", secret.id, "-o", "-")]:
        done = run_as(NOBODY, daemon, *arguments)
        assert done.returncode in (4, 5)
        assert done.stdout == ""
    assert names(daemon, "--kept") == ["secret"]
