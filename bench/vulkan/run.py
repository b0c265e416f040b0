"""A frame's way to a shader, through the Vulkan adapter and by a staging copy."""

from bench import report
from bench.harness import collect, private_daemon

METHOD = """
From a received frame until a shader that reads 256 bytes of it has finished, on the loader's first
device. The peer copies the frame into a mapped buffer and from there into device-local memory, with
all its objects made once. The two take turns for 1,000 frames each. Without a GPU this is lavapipe.
"""


def main() -> None:
    with private_daemon() as folder:
        samples = collect("bench_vulkan", folder)
    rows = [
        report.compare(
            f"1080p {pixels} to a shader, p50",
            report.percentile(samples[f"{pixels} adapter"], 50),
            "staging copy",
            report.percentile(samples[f"{pixels} staging copy"], 50),
            unit="us",
            at_most=0.1,
        )
        for pixels in ("NV12", "RGB")
    ]
    report.publish("vulkan", rows, title="Vulkan", method=METHOD)


if __name__ == "__main__":
    main()
