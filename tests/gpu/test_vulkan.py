"""examples/vulkan/stage.cpp, whose shader adds 1, in processes of its own."""

import os
import re
import signal

import numpy as np
import pytest
from support.daemon import BIN, stop, wait_until

import tensorheap as th

COUNT = 1000
LAYOUT = th.Tensor((COUNT,), "uint32")


@pytest.fixture
def stage(start):
    checked = {**os.environ, "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation"}

    def start_stage(source, target, heap=""):
        return start(BIN / "example_vulkan_stage", source, target, COUNT, heap, env=checked)

    return start_stage


def numbers(first):
    return np.arange(first, first + COUNT, dtype=np.uint32)


def expect(subscriber, first):
    with subscriber.receive(timeout=60) as frame, frame.read() as array:
        np.testing.assert_array_equal(array, numbers(first))


def stream(daemon, name):
    return next(one for one in daemon.json("streams")["streams"] if one["name"] == name)


@pytest.mark.parametrize("heap", ["host", "vulkan:0"])
def test_a_shader_reads_what_one_in_another_process_wrote(daemon, client, stage, heap):
    results = client.subscribe("c", policy="lossless")
    stages = [stage("a", "b", heap), stage("b", "c")]
    publisher = client.publish("a", LAYOUT)
    publisher.wait_for_subscribers(timeout=60)
    for first in range(0, 1000, 4):
        for step in range(4):
            publisher.send(numbers(first + step))
        for step in range(4):
            expect(results, first + step + 2)
    pools = [row["heap"] for row in daemon.buffers()]
    assert heap in pools and heap in daemon.run("top", "-n", "1").stdout
    publisher.finish()
    imports = 0
    for process in stages:
        # The validation layer would print here too.
        found = re.fullmatch(r"1000 frames, (\d+) imports\n", output := process.stdout.read())
        assert found, output
        imports += int(found[1])
    # Both stages import the pool between them.
    assert imports <= len(pools) * 4 // 3


def test_a_frame_survives_the_deaths_of_its_writer_and_of_the_daemon(daemon, client, stage):
    results = client.subscribe("c", policy="lossless")
    writer, reader = stage("a", "b", "vulkan:0"), stage("b", "c")
    publisher = client.publish("a", LAYOUT)
    publisher.wait_for_subscribers(timeout=60)
    publisher.send(numbers(0))
    expect(results, 2)
    stop(reader.pid)
    for first in (10, 20, 30):
        publisher.send(numbers(first))
    wait_until(lambda: stream(daemon, "b")["sent"] == 4)
    writer.kill()
    writer.wait()
    daemon.crash()
    reader.send_signal(signal.SIGCONT)
    for first in (10, 20, 30):
        expect(results, first + 2)


def test_it_is_kept_counted_and_closed_to_the_cpu(start_daemon):
    daemon = start_daemon("heaps.'vulkan:0'.limit = '1M'")
    with th.connect() as client:
        weights = client.keep("weights", th.Blob(900_000), heap="vulkan:0")
        weights.commit()
        with pytest.raises(th.Unsupported, match=r"on a GPU.*Vulkan adapter"):
            weights.map()
    daemon.crash()
    with th.connect() as client:
        assert client.open_kept("weights").traits.kind == "opaque_fd"
        with pytest.raises(th.Exhausted, match="vulkan:0"):
            client.allocate(200_000, heap="vulkan:0")


def test_a_service_replies_with_records_on_it(client):
    layout = th.Record(boxes=th.Tensor((th.UpTo(10), 4), "float32"), count=th.Tensor((), "int32"))
    service, caller = client.serve("s", layout, reply_heap="vulkan:0"), client.caller("s")
    pending = caller.submit(client.allocate(LAYOUT, heap="vulkan:0"))
    with service.receive(timeout=60) as request:
        reply = request.acquire_reply()
        reply.resize(boxes=(3, 4))
        assert request.heap == reply.heap == "vulkan:0"
        reply.send()
    assert pending.result(timeout=60).layout["boxes"].shape == (3, 4)
