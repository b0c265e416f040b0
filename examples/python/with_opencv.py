"""Draws a box on a stream, as a stream of its own.  tensorheap run -- python with_opencv.py"""

import cv2

import tensorheap as th


def overlay(frame: th.Frame, annotated: th.Publisher) -> None:
    """Others see the received frame too, so the conversion goes straight into one of ours."""
    with annotated.acquire() as ours:
        with frame.read() as (luma, chroma), ours.write() as bgr:
            cv2.cvtColorTwoPlane(luma, chroma, cv2.COLOR_YUV2BGR_NV12, dst=bgr)
            cv2.rectangle(bgr, (100, 100), (300, 200), (0, 0, 255), thickness=2)
        ours.send(timestamp=frame.timestamp)


def main() -> None:
    with th.connect() as client:
        camera = client.publish("camera", th.Image("NV12", 640, 480))
        frames = client.subscribe("camera")
        annotated = client.publish("annotated", th.Image("BGR", 640, 480))
        display = client.subscribe("annotated")

        grey = camera.acquire()
        with grey.write() as (luma, chroma):
            luma[:], chroma[:] = 126, 128
        grey.send()

        overlay(frames.receive(), annotated)
        with display.receive() as shown, shown.read() as bgr:
            print("on the box:", bgr[100, 200].tolist(), "inside it:", bgr[150, 200].tolist())


if __name__ == "__main__":
    main()
