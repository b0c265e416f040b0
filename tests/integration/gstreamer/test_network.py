"""A stream crosses between two network namespaces, each with its own daemon, by stock RTP."""

import os
import shutil
import subprocess
from contextlib import ExitStack

import numpy as np
import pytest
from integration.gstreamer.pictures import HEIGHT, WIDTH, pixels
from support.daemon import wait_until

import tensorheap as th

pytestmark = pytest.mark.full

NEAR, FAR, PORT = "192.0.2.1", "192.0.2.2", 5004
RTP_CAPS = (
    "application/x-rtp,media=video,clock-rate=90000,encoding-name=RAW,sampling=RGB,"
    f"depth=(string)8,width=(string){WIDTH},height=(string){HEIGHT}"
)


def ip(arguments):
    subprocess.run(["ip", *arguments.split()], check=True)


@pytest.fixture
def machines():
    """Command prefixes for two new namespaces, whose only link is to each other."""
    if os.geteuid() != 0 or not shutil.which("ip"):
        pytest.skip("making network namespaces takes root and iproute2")
    near, far = (f"tensorheap-{side}-{os.getpid()}" for side in ("near", "far"))
    with ExitStack() as stack:
        for name in (near, far):
            ip(f"netns add {name}")
            stack.callback(ip, f"netns delete {name}")
        ip(f"-n {near} link add wire type veth peer name wire netns {far}")
        for name, address in ((near, NEAR), (far, FAR)):
            ip(f"-n {name} address add {address}/24 dev wire")
            ip(f"-n {name} link set wire up")
        yield [["ip", "netns", "exec", name] for name in (near, far)]


def test_a_stream_is_a_stream_again_on_the_far_side(machines, start_daemon, launch):
    near, far = (start_daemon(prefix=prefix) for prefix in machines)
    launch(
        f"udpsrc address={FAR} port={PORT} buffer-size=4000000 caps={RTP_CAPS} ! rtpvrawdepay"
        f" ! tensorheapsink dir={far.dir} stream=camera sync=false",
        prefix=machines[1],
    )
    launch(
        f"tensorheapsrc dir={near.dir} stream=camera ! rtpvrawpay"
        f" ! udpsink host={FAR} port={PORT} sync=false",
        prefix=machines[0],
    )
    wait_until(lambda: subprocess.check_output([*machines[1], "ss", "-Hlun", f"sport = {PORT}"]))

    random = np.random.default_rng(0)
    padded = th.Needs(stride_alignment=64)
    with th.connect(dir=near.dir) as here, th.connect(dir=far.dir) as there:
        subscriber = there.subscribe("camera", policy="lossless", needs=padded)
        publisher = here.publish("camera", th.Image("RGB", WIDTH, HEIGHT), needs=padded)
        publisher.wait_for_subscribers(timeout=60)
        for _ in range(20):
            picture = random.integers(256, size=(HEIGHT, WIDTH, 3), dtype=np.uint8)
            frame = publisher.acquire(timeout=60)
            with frame.write() as array:
                array[:] = picture
            frame.send()
            with subscriber.receive(timeout=60) as arrived:
                assert pixels(arrived) == picture.tobytes()
