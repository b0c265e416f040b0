"""Draws boxes with their captions, and puts the cameras' pictures side by side."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from examples.demo.cameras import HEIGHT, WIDTH, Pixels
from PIL import Image, ImageDraw, ImageFont

COLOURS = ("#00e676", "#ffea00", "#40c4ff", "#ff80ab", "#ffab40", "#b388ff")
_TEXT_SIZE = 15
#: The height of a caption, and of a title.
LINE = 20


class Mark(NamedTuple):
    track: int
    box: Sequence[float]
    caption: str


def annotate(pixels: Pixels, marks: Sequence[Mark]) -> Image.Image:
    picture = Image.fromarray(pixels)
    draw = ImageDraw.Draw(picture)
    font = ImageFont.load_default(_TEXT_SIZE)
    for mark in marks:
        draw.rectangle(mark.box, outline=_colour(mark), width=3)
    taken: list[tuple[float, float, float]] = []
    for mark in marks:
        width = draw.textlength(mark.caption, font) + 8
        left = max(min(mark.box[0], picture.width - width), 0)
        top = max(mark.box[1] - LINE, 0)
        # Below any caption that it would cover.
        for other_top, other_left, other_right in sorted(taken):
            if abs(top - other_top) < LINE and other_left < left + width and left < other_right:
                top = other_top + LINE
        taken.append((top, left, left + width))
        draw.rectangle((left, top, left + width, top + LINE), fill=_colour(mark))
        draw.text((left + 4, top + 1), mark.caption, "black", font)
    return picture


def contact_sheet(pictures: dict[str, Image.Image]) -> Image.Image:
    """Each picture under its title."""
    columns = math.ceil(math.sqrt(len(pictures)))
    rows = math.ceil(len(pictures) / columns)
    sheet = Image.new("RGB", (columns * WIDTH, rows * (LINE + HEIGHT)))
    draw = ImageDraw.Draw(sheet)
    font = ImageFont.load_default(_TEXT_SIZE)
    for index, (title, picture) in enumerate(pictures.items()):
        left, top = index % columns * WIDTH, index // columns * (LINE + HEIGHT)
        draw.text((left + 4, top + 1), title, "white", font)
        sheet.paste(picture, (left, top + LINE))
    return sheet


def _colour(mark: Mark) -> str:
    return COLOURS[(mark.track - 1) % len(COLOURS)]
