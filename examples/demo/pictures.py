"""Finds photographs, and makes each into what a camera of the demo's size would see."""

import importlib.metadata
from collections.abc import Sequence
from pathlib import Path

import numpy
from examples.demo import DemoError
from PIL import Image, ImageOps

FRAME_SIZE = (1280, 720)
MAX_PICTURES = 1000
_SAMPLES = ("chelsea.png", "coffee.png", "motorcycle_left.png")


def sample_pictures() -> list[Path]:
    package = importlib.metadata.distribution("scikit-image")
    return [Path(str(package.locate_file(f"skimage/data/{name}"))) for name in _SAMPLES]


def find_pictures(paths: Sequence[Path]) -> list[Path]:
    """Files as they are, and of each folder the pictures in it."""
    suffixes = {s for s, format in Image.registered_extensions().items() if format in Image.OPEN}
    found = []
    for path in paths:
        if not path.is_dir():
            found.append(path)
        elif inside := [
            file
            for file in sorted(path.iterdir())
            if file.suffix.lower() in suffixes and not file.name.startswith(".")
        ]:
            found += inside
        else:
            raise DemoError(f"there are no pictures in {path}")
    if len(found) > MAX_PICTURES:
        raise DemoError(f"that is {len(found)} pictures; the limit is {MAX_PICTURES}")
    return found


def stage_picture(path: Path, target: Path) -> None:
    """Writes it upright, as RGB, fitted into FRAME_SIZE."""
    try:
        with Image.open(path) as opened:
            picture = ImageOps.exif_transpose(opened)
            if picture.mode.startswith("I"):  # Pillow would clip 16-bit grey, not scale it.
                picture = Image.fromarray((numpy.asarray(picture) >> 8).astype(numpy.uint8))
            white = Image.new("RGBA", picture.size, "white")
            opaque = Image.alpha_composite(white, picture.convert("RGBA")).convert("RGB")
            fitted = ImageOps.pad(opaque, FRAME_SIZE)
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise DemoError(f"cannot read the picture {path}: {error}") from None
    fitted.save(target, "PPM")
