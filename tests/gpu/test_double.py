"""What only the double of CUDA can stage or count."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from gpu import driver
from support.daemon import wait_until
from support.models import save_model

import tensorheap as th
from tensorheap import cuda


def test_the_cpu_cannot_touch_its_memory(python):
    assert (
        python("""
        import ctypes
        buffer = client.allocate(1, heap="cuda:0")
        ctypes.string_at(th.cuda.view(buffer).address, 1)
    """).wait()
        == -signal.SIGSEGV
    )


@pytest.mark.parametrize(
    ("heap", "use", "counter"),
    [("cuda:0", cuda.view, "double_imports"), ("host", cuda.pin, "double_registrations")],
)
def test_the_driver_gets_each_buffer_once_and_all_is_given_back(daemon, heap, use, counter):
    count, objects = getattr(driver.library(), counter), driver.library().double_objects
    before, objects_before, buffers = count(), objects(), set()
    with th.connect() as client:
        publisher, subscriber = client.publish("s", th.Blob(100), heap=heap), client.subscribe("s")
        for _ in range(1000):
            publisher.acquire().send()
            with subscriber.receive() as frame:
                use(frame)
                buffers.add(frame.id)
        assert count() - before == len(buffers) <= len(daemon.buffers())
    wait_until(lambda: objects() <= objects_before)


def test_a_reader_cannot_write(client):
    buffer = client.allocate(100, heap="cuda:0")
    with th.connect() as other, pytest.raises(AssertionError, match="700"):
        driver.fill(cuda.view(other.open(buffer.share())), 1)


def test_a_gpu_is_found_by_its_uuid_and_not_its_number(client, python):
    buffer = client.allocate(100, heap="cuda:0")
    script = "print(th.cuda.view(client.open(sys.argv[1])).device)"
    reader = python(script, buffer.share(), env={**os.environ, "CUDA_DOUBLE_SWAPPED": "1"})
    assert reader.stdout.read() == "1\n"


def test_a_slow_or_full_driver_harms_no_other_heap(start_daemon, tmp_path):
    gate = tmp_path / "gate"
    start_daemon(env={**os.environ, "CUDA_DOUBLE_GATE": str(gate)})
    with th.connect() as client, th.connect() as other, ThreadPoolExecutor() as threads:
        os.mkfifo(gate)
        slow = threads.submit(client.allocate, 1, heap="cuda:0")
        # This returns once the daemon is in the driver, where it stays until the end of the block.
        with gate.open("w"):
            gate.unlink()
            assert other.allocate(64 << 20).heap == "host"
            assert other.publish("s", th.Blob(8 << 20)).acquire().heap == "host"
            assert not slow.done()
        assert slow.result().heap == "cuda:0"

        gate.touch()
        with pytest.raises(th.Exhausted, match="cuda:0"):
            client.allocate(1, heap="cuda:0")
        assert other.allocate(1).heap == "host"
        gate.unlink()
        assert client.allocate(1, heap="cuda:0").heap == "cuda:0"


def test_onnx_runtime_is_given_device_pointers_or_says_what_it_lacks(client, tmp_path):
    import onnxruntime

    from tensorheap.onnxruntime import Session

    graph = "negate (float[1, 4] x) => (float[1, 4] y) { y = Neg(x) }"
    session = onnxruntime.InferenceSession(save_model(tmp_path / "model.onnx", graph))
    model = Session(session)
    x, y = (client.allocate(th.Tensor((4,), "float32"), heap="cuda:0") for _ in "xy")
    with pytest.raises(th.Unsupported, match="CUDAExecutionProvider"):
        model.run(x, {"y": y})

    # That provider needs a real GPU.
    bound = []
    session.get_providers = lambda: ["CUDAExecutionProvider"]
    session.run_with_iobinding = lambda _: None
    session.io_binding = lambda: SimpleNamespace(
        bind_input=lambda *place: bound.append(place),
        bind_output=lambda *place: bound.append(place),
        get_outputs=list,
    )
    model.run(x, {"y": y})
    assert [(*place[:3], *place[4:]) for place in bound] == [
        (name, "cuda", 0, (1, 4), cuda.view(each).address) for name, each in (("x", x), ("y", y))
    ]
