"""Layouts as JSON, in the form that `tensorheap streams --json` has."""

from dataclasses import replace
from typing import Any

from tensorheap._layout import Blob, Image, Layout, Quantization, Record, Tensor, UpTo


def _most(length: int | UpTo) -> int:
    return length.most if isinstance(length, UpTo) else length


def to_json(layout: Layout) -> dict[str, Any]:
    if isinstance(layout, Record):
        fields = [{"name": name, "layout": to_json(part)} for name, part in layout.items()]
        return {"kind": "record", "fields": fields}
    if isinstance(layout, Tensor):
        described: dict[str, Any] = {
            "kind": "tensor",
            "dtype": layout.dtype,
            "shape": list(map(_most, layout.shape)),
            "strides": list(layout.strides),
            "varying": [axis for axis, n in enumerate(layout.shape) if isinstance(n, UpTo)],
        }
        if layout.quantization:
            described["quantization"] = dict(vars(layout.quantization))
        return described
    if isinstance(layout, Image):
        sides = {"width": layout.width, "height": layout.height}
        return {
            "kind": "image",
            "format": layout.format,
            **{side: _most(length) for side, length in sides.items()},
            "varying": [side for side, length in sides.items() if isinstance(length, UpTo)],
            "offsets": [plane.offset for plane in layout.planes],
            "strides": [plane.stride for plane in layout.planes],
            "modifier": layout.modifier,
            "color": layout.color,
            "full_range": layout.full_range,
        }
    assert isinstance(layout, Blob)
    return {"kind": "blob", "size": layout.size}


def from_json(described: Any) -> Layout:
    """Checked. The usual strides are left out, so that subscribers' needs may set others."""
    layout = _read(described)
    layout.complete()
    return packed(layout) if packed(layout) == layout else layout


def _read(described: Any) -> Layout:
    def length(key: int | str, most: int) -> int | UpTo:
        return UpTo(most) if key in described.get("varying", ()) else most

    match described["kind"]:
        case "record":
            return Record({one["name"]: from_json(one["layout"]) for one in described["fields"]})
        case "tensor":
            quantization = described.get("quantization")
            return Tensor(
                [length(axis, most) for axis, most in enumerate(described["shape"])],
                str(described["dtype"]),
                strides=described["strides"],
                quantization=Quantization(**quantization) if quantization else None,
            )
        case "image":
            return Image(
                described["format"],
                length("width", described["width"]),
                length("height", described["height"]),
                planes=zip(described["offsets"], described["strides"], strict=True),
                modifier=described["modifier"],
                color=described.get("color"),
                full_range=described.get("full_range", False),
            )
        case "blob":
            return Blob(described["size"])
    raise ValueError(f"no layout is of the kind {described['kind']!r}")


def packed(layout: Layout) -> Layout:
    """The same contents, wherever they lie. Tiles can lie nowhere else."""
    if isinstance(layout, Record):
        return Record({name: packed(part) for name, part in layout.items()})
    if isinstance(layout, Tensor):
        return replace(layout, strides=())
    if isinstance(layout, Image) and not layout.modifier:
        return replace(layout, planes=())
    return layout
