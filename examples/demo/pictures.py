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


def sample_pictures(names: Sequence[str] = _SAMPLES) -> list[Path]:
    package = importlib.metadata.distribution("scikit-image")
    return [Path(str(package.locate_file(f"skimage/data/{name}"))) for name in names]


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


def read_picture(path: Path) -> Image.Image:
    """Upright, and as RGB."""
    try:
        with Image.open(path) as opened:
            picture = ImageOps.exif_transpose(opened)
            if picture.mode.startswith("I"):  # Pillow would clip 16-bit grey, not scale it.
                picture = Image.fromarray((numpy.asarray(picture) >> 8).astype(numpy.uint8))
            white = Image.new("RGBA", picture.size, "white")
            return Image.alpha_composite(white, picture.convert("RGBA")).convert("RGB")
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise DemoError(f"cannot read the picture {path}: {error}") from None


def stage_picture(path: Path, target: Path) -> None:
    """Writes it fitted into FRAME_SIZE."""
    try:
        ImageOps.pad(read_picture(path), FRAME_SIZE).save(target, "PPM")
    except ValueError as error:  # It is so thin that nothing is left of it.
        raise DemoError(f"cannot read the picture {path}: {error}") from None
