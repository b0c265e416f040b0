"""YUV by the standards' own formulas."""

import numpy as np

WEIGHTS = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}
#: Each (color, full_range) that cameras and decoders commonly give.
USUAL = [(color, full) for color in ("bt601", "bt709") for full in (False, True)]


def to_rgb(y, u, v, color, full_range):
    """With the channels last, and not rounded."""
    red, blue = WEIGHTS[color]
    y, u, v = (np.asarray(each, float) for each in (y, u, v))
    luma = y if full_range else (y - 16) * 255 / 219
    cb, cr = ((each - 128) * (1 if full_range else 255 / 224) for each in (u, v))
    r, b = luma + 2 * (1 - red) * cr, luma + 2 * (1 - blue) * cb
    return np.stack([r, (luma - red * r - blue * b) / (1 - red - blue), b], -1).clip(0, 255)


def resized(plane, height, width):
    """The mean of each of `height` x `width` equal boxes."""
    return plane.reshape(height, -1, width, plane.shape[1] // width).mean(axis=(1, 3))
