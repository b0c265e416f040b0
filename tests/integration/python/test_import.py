import os
import subprocess
import sys

LOCKED_IN = """
import asyncio, pickle, sys
import tensorheap as th

sys.meta_path.clear()
with th.connect() as client:
    buffer = client.allocate(th.Tensor((2,), "uint8"))
    with buffer.write() as array:
        array[:] = 7
    copy = client.from_dlpack(pickle.loads(pickle.dumps(buffer)))
    buffer.release()
    publisher, subscriber = client.publish("camera", 1), client.subscribe("camera")
    publisher.acquire().send()
    with asyncio.run(subscriber.receive_async()) as frame, copy.read() as array:
        print(frame.sequence, array.sum())
"""


def test_a_process_that_can_import_nothing_more_can_still_use_it(daemon):
    """As one that has dropped privileges, or entered a sandbox."""
    env = {**os.environ, "TENSORHEAP_DIR": str(daemon.dir)}
    done = subprocess.run(
        [sys.executable, "-c", LOCKED_IN], env=env, capture_output=True, text=True, check=False
    )
    assert done.stdout == "0 14\n", done.stderr
