"""Small .tflite models, built with TFLite Micro's own copy of the schema."""

import numpy
import pytest

flatbuffers = pytest.importorskip("flatbuffers")
schema = pytest.importorskip("tflite_micro.tensorflow.lite.micro.python.schema_py_generated")


def table(kind, **fields):
    made = getattr(schema, f"{kind}T")()
    vars(made).update(fields)
    return made


def parse(data):
    return schema.ModelT.InitFromPackedBuf(bytes(data))


def pack(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


class Graph:
    def __init__(self, model):
        self.model = model
        self.number = len(model.subgraphs)
        self.stored = table("SubGraph", tensors=[], inputs=[], outputs=[], operators=[])
        model.subgraphs.append(self.stored)

    def tensor(self, shape, dtype="float32", *, data=None, scale=None, zero=0, axis=0, **fields):
        tensor = table(
            "Tensor", shape=list(shape), type=getattr(schema.TensorType, dtype.upper()), **fields
        )
        if scale is not None:
            scales = numpy.atleast_1d(scale).tolist()
            zeros = numpy.broadcast_to(zero, len(scales)).tolist()
            tensor.quantization = table(
                "QuantizationParameters", scale=scales, zeroPoint=zeros, quantizedDimension=axis
            )
        if data is not None:
            tensor.buffer = len(self.model.buffers)
            values = numpy.broadcast_to(numpy.asarray(data, dtype), shape)
            self.model.buffers.append(table("Buffer", data=list(values.tobytes())))
        self.stored.tensors.append(tensor)
        return len(self.stored.tensors) - 1

    def input(self, *arguments, **options):
        self.stored.inputs.append(self.tensor(*arguments, **options))
        return self.stored.inputs[-1]

    def output(self, *tensors):
        self.stored.outputs += tensors

    def op(self, name, inputs, output, options=None, **fields):
        code = getattr(schema.BuiltinOperator, name)
        codes = self.model.operatorCodes
        codes.append(table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127)))
        outputs = output if isinstance(output, list) else [output]
        op = table("Operator", opcodeIndex=len(codes) - 1, inputs=inputs, outputs=outputs)
        if options:
            op.builtinOptionsType = getattr(schema.BuiltinOptions, options)
            op.builtinOptions = table(options, **fields)
        self.stored.operators.append(op)
        return output

    def save(self, path):
        path.write_bytes(pack(self.model))
        return path


def new_model():
    return Graph(
        table("Model", version=3, operatorCodes=[], subgraphs=[], buffers=[table("Buffer")])
    )


def resize(graph, source, length):
    """Pads or cuts a float vector."""
    before = graph.stored.tensors[source].shape[0]
    result = graph.tensor([length])
    if length >= before:
        padding = graph.tensor([1, 2], "int32", data=[[0, length - before]])
        return graph.op("PAD", [source, padding], result)
    bounds = [graph.tensor([1], "int32", data=value) for value in (0, length)]
    return graph.op("SLICE", [source, *bounds], result)


def greedy_trap():
    """A chain in which greedy puts the two largest at 0, and so needs three layers."""
    graph = new_model()
    last = graph.input([100])
    for length in (60, 60, 100):
        last = resize(graph, last, length)
    graph.output(last)
    return graph


def control_flow():
    """CALL_ONCE sets a variable, WHILE doubles `x` three times, and IF picks what to do next."""
    main = new_model()
    init, condition, body, then, otherwise = (Graph(main.model) for _ in range(5))

    def handle(graph):
        resource = graph.tensor([], "resource")
        return graph.op("VAR_HANDLE", [], resource, "VarHandleOptions", sharedName="total")

    init.op("ASSIGN_VARIABLE", [handle(init), init.tensor([64], data=1)], [])

    count, _ = condition.input([1], "int32"), condition.input([64])
    three = condition.tensor([1], "int32", data=3)
    condition.output(condition.op("LESS", [count, three], condition.tensor([1], "bool")))

    count, value = body.input([1], "int32"), body.input([64])
    body.output(
        body.op("ADD", [count, body.tensor([1], "int32", data=1)], body.tensor([1], "int32"))
    )
    for length in (400, 240, 240, 400, 64):
        value = resize(body, value, length)
    body.output(body.op("ADD", [value, value], body.tensor([64])))

    then.output(then.op("NEG", [then.input([64])], then.tensor([64])))
    otherwise.output(otherwise.op("ABS", [otherwise.input([64])], otherwise.tensor([64])))

    x, flag = main.input([64]), main.input([1], "bool")
    main.op("CALL_ONCE", [], [], "CallOnceOptions", initSubgraphIndex=init.number)
    _, doubled = main.op(
        "WHILE",
        [main.tensor([1], "int32", data=0), x],
        [main.tensor([1], "int32"), main.tensor([64])],
        "WhileOptions",
        condSubgraphIndex=condition.number,
        bodySubgraphIndex=body.number,
    )
    branches = {"thenSubgraphIndex": then.number, "elseSubgraphIndex": otherwise.number}
    picked = main.op("IF", [flag, doubled], main.tensor([64]), "IfOptions", **branches)
    variable = handle(main)
    total = main.op("READ_VARIABLE", [variable], main.tensor([64]))
    total = main.op("ADD", [total, picked], main.tensor([64]))
    main.op("ASSIGN_VARIABLE", [variable, total], [])
    main.output(main.op("SUB", [total, x], main.tensor([64])))
    return main
