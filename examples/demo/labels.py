"""From a model's scores to the name of a class."""

import csv
import json
import re
import sys
from pathlib import Path
from typing import Any

import numpy
from bs4.dammit import UnicodeDammit
from examples.demo import DemoError, hub
from numpy.typing import NDArray

_MAX_FILE_SIZE = 16 << 20
_INDEX = re.compile(r"\d{1,9}")
_NUMBERED = re.compile(r'"?(\d{1,9})"?\s*[,;:\t ]\s*(.*)')


def read_labels(path: Path) -> dict[int, str]:
    """One name a line, or an index and a name, or JSON (a list, a map, or a config.json)."""
    with path.open("rb") as file:
        content = file.read(_MAX_FILE_SIZE + 1)
    if len(content) > _MAX_FILE_SIZE:
        raise DemoError(f"{path} is too large for a list of labels; the limit is 16 MiB")
    text = (UnicodeDammit(content, user_encodings=["utf-8", "cp1252"]).unicode_markup or "").strip()
    if not text:
        raise DemoError(f"{path} has no labels")
    if text.startswith(("[", "{")):
        try:
            names = json.loads(text)
            names = names.get("id2label", names) if isinstance(names, dict) else names
            pairs = names.items() if isinstance(names, dict) else enumerate(names)
            return {int(index): str(name) for index, name in pairs}
        except (ValueError, TypeError, RecursionError) as error:
            raise DemoError(f"{path} is not a JSON list or map of labels: {error}") from None
    lines = [line.strip() for line in text.splitlines() if line.strip(" \t,;")]
    numbered = [_NUMBERED.fullmatch(line) for line in lines]
    if all(numbered):
        return {int(match[1]): match[2].rstrip(",;").strip('"') for match in numbered if match}
    return _read_table(lines) or dict(enumerate(lines))


def _read_table(lines: list[str]) -> dict[int, str]:
    """Empty unless there are headings, a column of indices and a column of names."""
    try:
        delimiter = max(",;\t", key=lines[0].count)
        headings, *rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    except csv.Error:
        return {}
    columns = dict(zip(headings, zip(*rows, strict=False), strict=False))
    numbers = [key for key, cells in columns.items() if all(map(_INDEX.fullmatch, cells))]
    texts = [key for key in columns if key not in numbers]
    if not numbers or not texts:
        return {}
    names = next((key for key in texts if re.search("name|label", key, re.IGNORECASE)), texts[0])
    return dict(zip(map(int, columns[numbers[0]]), columns[names], strict=True))


def labels_for(classes: int, given: dict[int, str] | None) -> dict[int, str]:
    """The given labels, or else ImageNet's if the model has that many classes."""
    if given is not None:
        if given.keys() != set(range(classes)):
            raise DemoError(
                f"the model has classes 0 to {classes - 1}, but the {len(given)} labels are "
                f"numbered {min(given, default=0)} to {max(given, default=0)}"
            )
        return given
    if classes in (1000, 1001):
        try:
            names = list(read_labels(hub.imagenet_labels()).values())
            return dict(enumerate(["background", *names][-classes:]))
        except DemoError as error:
            print(f"demo: showing class numbers: {error}", file=sys.stderr)
    return {index: f"class {index}" for index in range(classes)}


def best_class(scores: NDArray[Any]) -> tuple[int, float]:
    """Its index and probability, from logits, probabilities or quantized probabilities."""
    values = scores.astype(numpy.float64).ravel()
    quantized = scores.dtype.kind == "u" and values.any()
    if not quantized and (values.min() < 0 or abs(values.sum() - 1) > 0.05):
        values = numpy.exp(values - values.max())
    return int(values.argmax()), float(values.max() / values.sum())
