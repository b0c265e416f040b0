"""Two processes and one stream.  tensorheap run -- python pipeline.py"""

import multiprocessing

import tensorheap as th


def camera() -> None:
    with th.connect(name="camera") as client:
        publisher = client.publish("camera", th.Image("RGB", 640, 480))
        publisher.wait_for_subscribers()
        for brightness in (10, 20, 30):
            frame = publisher.acquire()
            with frame.write() as pixels:
                pixels[:] = brightness
            frame.send()
        publisher.finish()


def main() -> None:
    source = multiprocessing.Process(target=camera)
    source.start()
    with th.connect(name="meter") as client:
        for frame in client.subscribe("camera", policy="lossless"):
            with frame.read() as pixels:
                print(f"frame {frame.sequence}: brightness {pixels.mean():.0f}")
    source.join()


if __name__ == "__main__":
    main()
