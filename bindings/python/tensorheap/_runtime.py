"""What the adapters for inference runtimes share: scopes, sizes that vary, and batches."""

import abc
import contextlib
import math
from dataclasses import replace
from typing import Any

import numpy

from tensorheap._errors import InvalidArgument, LayoutMismatch, TooLarge
from tensorheap._layout import Record, Tensor
from tensorheap._native import Buffer, Client
from tensorheap._ports import Arguments, Array, Binding, Bindings, Port, bind, find_port

#: What runtimes ask of an array's address, and how far they may read past its end.
ALIGNMENT = 64


class Model(abc.ABC):
    """A model that reads and writes shared memory in place."""

    def __init__(self, inputs: list[Port], outputs: list[Port]) -> None:
        self._inputs = {port.name: port for port in inputs}
        self._outputs = {port.name: port for port in outputs}

    def input_layout(self, name: str | None = None) -> Tensor:
        """`name` may be left out if there is only one."""
        return find_port(self._inputs, name, "input").layout()

    def output_layout(self, name: str | None = None) -> Tensor:
        return find_port(self._outputs, name, "output").layout()

    def input_record(self) -> Record:
        """A field for each input."""
        return Record({name: port.layout() for name, port in self._inputs.items()})

    def output_record(self) -> Record:
        return Record({name: port.layout() for name, port in self._outputs.items()})

    def allocate_inputs(self, client: Client, **options: Any) -> dict[str, Buffer]:
        """A buffer for each input, named after it. Options as Client.allocate()."""
        return _allocate(client, self._inputs, options)

    def allocate_outputs(self, client: Client, **options: Any) -> dict[str, Buffer]:
        return _allocate(client, self._outputs, options)

    def run(self, inputs: Arguments, outputs: Arguments | None = None) -> dict[str, Array]:
        """Runs within read and write scopes. Returns the outputs that were not given."""
        read, read_each = bind(self._inputs, inputs, "input")
        written, written_each = bind(self._outputs, {} if outputs is None else outputs, "output")
        given = read.keys() | read_each.keys()
        if missing := [str(port) for name, port in self._inputs.items() if name not in given]:
            raise InvalidArgument(f"the model also needs the input {', '.join(missing)}")
        if not read_each and not written_each:
            return self._run_once(read, written)
        counts = {len(items) for items in [*read_each.values(), *written_each.values()]}
        if not read_each or len(counts) != 1 or 0 in counts:
            raise InvalidArgument(
                "a batch needs a list for at least one input, and all its lists must have the same "
                f"length, of 1 or more. They have {sorted(counts)}"
            )
        return self._run_batch(read, read_each, written, written_each, counts.pop())

    def _run_once(self, inputs: Bindings, outputs: Bindings) -> dict[str, Array]:
        with contextlib.ExitStack() as scopes:
            read = {name: each.open(scopes, write=False) for name, each in inputs.items()}
            input_ports, output_ports = self._ports_for(read)
            for name, array in read.items():
                self._check(inputs[name], input_ports[name].fit(array))
            written = {}
            for name, binding in outputs.items():
                if binding.varies:
                    if (shape := output_ports[name].fixed_shape()) is None:
                        continue
                    binding.resize(shape)
                written[name] = output_ports[name].fit(binding.open(scopes, write=True))
                self._check(binding, written[name])
            _separate(inputs, read, outputs, written)
            others = self._run(
                read, written, [name for name in self._outputs if name not in written]
            )
        return _store(others, outputs)

    def _run_batch(
        self,
        inputs: Bindings,
        each_input: dict[str, list[Binding]],
        outputs: Bindings,
        each_output: dict[str, list[Binding]],
        count: int,
    ) -> dict[str, Array]:
        room = next(iter(self._inputs[next(iter(each_input))].shape), 1)
        rows = room if isinstance(room, int) else count
        if rows == 1:
            runs = [
                self._run_once(inputs | _item(each_input, index), _item(each_output, index))
                for index in range(count)
            ]
            joined = {name: _join([run[name] for run in runs]) for name in runs[0]}
            return _store(joined, outputs)
        if count > rows:
            raise TooLarge(f"the batch has {count} items, and the model takes {rows}")
        stacked = inputs | {name: _stack(items, rows) for name, items in each_input.items()}
        if count == rows:
            others = self._run_once(stacked, outputs)
        else:
            padded = self._run_once(stacked, {})
            cut = {name: a[:count] if a.shape[:1] == (rows,) else a for name, a in padded.items()}
            others = _store(cut, outputs)
        for name, items in each_output.items():
            if (values := others.pop(name)).shape[:1] != (count,):
                raise LayoutMismatch(
                    f"{items[0].port} came out as {list(values.shape)}, which does not have a row "
                    f"for each of {count} items"
                )
            for index, item in enumerate(items):
                item.store(values[index : index + 1])
        return others

    def _ports_for(self, inputs: dict[str, Array]) -> tuple[dict[str, Port], dict[str, Port]]:
        """The inputs and outputs of a run on these arrays, with the sizes that are known by now."""
        known: dict[object, int] = {
            dimension: length
            for name, array in inputs.items()
            for dimension, length in zip(self._inputs[name].shape, array.shape, strict=False)
            if isinstance(dimension, str)
        }
        if not known:
            return self._inputs, self._outputs
        return self._inputs, {
            name: replace(port, shape=tuple(known.get(each, each) for each in port.shape))
            for name, port in self._outputs.items()
        }

    @abc.abstractmethod
    def _check(self, binding: Binding, array: Array) -> None:
        """Raises if the runtime could not use `array` in place."""

    @abc.abstractmethod
    def _run(
        self, inputs: dict[str, Array], outputs: dict[str, Array], others: list[str]
    ) -> dict[str, Array]:
        """Returns the outputs that `others` names."""


def _separate(
    inputs: Bindings, read: dict[str, Array], outputs: Bindings, written: dict[str, Array]
) -> None:
    """A runtime writes outputs while it reads inputs, so an input in their memory is copied."""
    for name, array in written.items():
        for other, other_array in written.items():
            if other < name and outputs[name].overlaps(array, outputs[other], other_array):
                raise InvalidArgument(f"the outputs {other!r} and {name!r} were given one memory")
        for source, values in list(read.items()):
            if outputs[name].overlaps(array, inputs[source], values):
                inputs[source].require_cpu(f"the output {name!r} too. Give that memory of its own")
                read[source] = _aligned(values.shape, values.dtype)
                read[source][...] = values


def _aligned(shape: tuple[int, ...], dtype: numpy.dtype[Any]) -> Array:
    size = math.prod(shape) * dtype.itemsize
    memory = numpy.empty(size + 2 * ALIGNMENT, numpy.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)


def _store(values: dict[str, Array], outputs: Bindings) -> dict[str, Array]:
    """Copies those that `outputs` has a place for, and returns the rest."""
    for name in values.keys() & outputs.keys():
        outputs[name].store(values.pop(name))
    return values


def _item(batch: dict[str, list[Binding]], index: int) -> Bindings:
    return {name: items[index] for name, items in batch.items()}


def _join(arrays: list[Array]) -> Array:
    """Along the first axis; or if their rows differ, as an array of arrays."""
    if len({array.shape[1:] for array in arrays}) != 1:
        return numpy.fromiter(arrays, object)
    return numpy.concatenate([numpy.atleast_1d(array) for array in arrays])


def _stack(items: list[Binding], rows: int) -> Binding:
    """A copy of the items, one to a row. Rows beyond them are zero."""
    for item in items:
        item.require_cpu("a list would have to be copied. Make the batch one tensor")
    with contextlib.ExitStack() as scopes:
        arrays = [item.open(scopes, write=False) for item in items]
        row = arrays[0].shape[1:]
        if odd := [list(array.shape) for array in arrays if array.shape != (1, *row)]:
            raise LayoutMismatch(
                f"each item of a batch for {items[0].port} must be {[1, *row]}, and one is {odd[0]}"
            )
        stacked = _aligned((rows, *row), arrays[0].dtype)
        numpy.concatenate(arrays, out=stacked[: len(arrays)])
        stacked[len(arrays) :] = 0
    return Binding(items[0].port, stacked)


def _allocate(client: Client, ports: dict[str, Port], options: dict[str, Any]) -> dict[str, Buffer]:
    def shortened(name: str) -> str:  # Converters make names longer than a buffer's may be.
        return name.encode()[-255:].decode(errors="ignore")

    return {
        name: client.allocate(port.layout(), **{"name": shortened(name), **options})
        for name, port in ports.items()
    }
