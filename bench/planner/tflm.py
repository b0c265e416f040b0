"""Runs models in the real TFLite Micro interpreter."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import IO, Any

import numpy

ARENA_BYTES = 64 << 20


@dataclass(frozen=True)
class Run:
    #: The bytes of each output, after each of several invocations.
    outputs: list[bytes]
    #: The planned part of the arena, with the kernels' scratch buffers.
    head_bytes: int
    total_bytes: int


@contextmanager
def captured_stderr() -> Iterator[IO[bytes]]:
    """The interpreter reports from C++, straight to the descriptor."""
    with tempfile.TemporaryFile() as log:
        saved = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            yield log
        finally:
            os.dup2(saved, 2)
            os.close(saved)


def random_input(details: dict[str, Any], rng: numpy.random.Generator) -> Any:
    shape, dtype = tuple(details["shape"]), numpy.dtype(details["dtype"])
    if dtype.kind == "f":
        return rng.uniform(-1, 1, shape).astype(dtype)
    if dtype.kind == "b":
        return numpy.asarray(rng.random(shape) < 0.5)
    # Wider integers are counts and indices.
    if dtype.itemsize > 2:
        return rng.integers(1, 5, shape, dtype)
    return rng.integers(numpy.iinfo(dtype).min, numpy.iinfo(dtype).max, shape, dtype)


def run(model: bytes, invocations: int = 2) -> Run | None:
    """On seeded random inputs. None if the interpreter does not support the model."""
    runtime = import_module("tflite_micro.python.tflite_micro.runtime")
    schema = import_module("tflite_micro.tensorflow.lite.micro.python.schema_py_generated")
    graph = schema.Model.GetRootAs(model).Subgraphs(0)
    rng = numpy.random.default_rng(0)
    outputs: list[bytes] = []
    with captured_stderr() as log:
        try:
            interpreter = runtime.Interpreter.from_bytes(model, arena_size=ARENA_BYTES)
            for _ in range(invocations):
                for index in range(graph.InputsLength()):
                    details = interpreter.get_input_details(index)
                    interpreter.set_input(random_input(details, rng), index)
                interpreter.invoke()
                outputs += [
                    interpreter.get_output(i).tobytes() for i in range(graph.OutputsLength())
                ]
        except RuntimeError:
            return None
        interpreter.print_allocations()
        log.seek(0)
        used = dict(re.findall(rb"Arena allocation (\w+) (\d+) bytes", log.read()))
    return Run(outputs, int(used[b"head"]), int(used[b"total"]))
