import ast
import pickle
import re

import numpy as np
import pytest
from support.daemon import ROOT

import tensorheap as th
from tensorheap import _errors, _native


def test_layouts_are_equal_when_they_mean_the_same_memory():
    packed = th.Tensor((2, 3), np.float32)
    assert (
        packed
        == th.Tensor([2, 3], "FLOAT32", strides=(12, 4))
        == pickle.loads(pickle.dumps(packed))
    )
    assert hash(packed) == hash(packed.complete())
    assert packed != th.Tensor((2, 3), "float32", strides=(4, 8))
    assert th.Image("nv12", 4, 2) == th.Image("NV12", 4, 2, planes=[(0, 4), (8, 4)])
    assert th.Blob(4) != th.Tensor(4)


def test_a_padded_layout_matches_one_that_leaves_padding_open():
    padded = th.Image("RGB", 3, 2, planes=[(0, 16)])
    assert padded.matches(th.Image("RGB", 3, 2)) and not th.Image("RGB", 3, 2).matches(padded)
    assert padded.nbytes == 32


def test_formats_go_by_byte_order_with_the_drm_code_alongside():
    assert th.Image("bgr", 1, 1).drm_fourcc.to_bytes(4, "little") == b"RG24"


@pytest.mark.parametrize(
    ("layout", "error", "message"),
    [
        (th.Blob(0), th.InvalidArgument, "size 0"),
        (th.Blob(-1), th.InvalidArgument, "negative"),
        (th.Blob(2**64), th.TooLarge, "overflows"),
        (th.Blob(1.5), TypeError, "must be an integer"),
        (th.Tensor((2**40, 2**40)), th.TooLarge, "overflows"),
        (th.Tensor((3, -1)), th.InvalidArgument, "negative"),
        (th.Tensor([1] * 9), th.TooLarge, "rank 9"),
        (th.Tensor(1, "float7"), th.UnknownFormat, "float7"),
        (th.Tensor(1, np.dtype(">f4")), th.UnknownFormat, ">f4"),
        (th.Tensor(3, quantization=th.Quantization([1, 2])), th.InvalidArgument, "axis 0"),
        (th.Image("\x1b[2J", 1, 1), th.UnknownFormat, r"^[^\x1b]*$"),
        (th.Image("RGB", 2**32, 1), th.TooLarge, "width"),
    ],
)
def test_bad_layouts_are_refused_with_their_cause(layout, error, message):
    with pytest.raises(error, match=message):
        layout.complete()


def test_every_error_code_has_a_class_that_survives_pickling():
    header = (ROOT / "base/include/tensorheap/result.hpp").read_text()
    codes = set(re.findall(r"^  (\w+) = [1-9]\d*,", header, re.MULTILINE))
    assert codes == set(_errors.BY_CODE)
    for code, error in _errors.BY_CODE.items():
        copy = pickle.loads(pickle.dumps(getattr(th, error.__name__)("why")))
        assert (type(copy), copy.code, str(copy)) == (error, code, "why")


def test_stub_has_the_members_and_parameters_of_the_extension():
    def parameters(function):
        arguments = function.args
        return [a.arg for a in arguments.args if a.arg != "self"], [
            a.arg for a in arguments.kwonlyargs
        ]

    stub = ast.parse((ROOT / "bindings/python/tensorheap/_native.pyi").read_text())
    for declared in stub.body:
        if not isinstance(declared, ast.ClassDef) or declared.name.startswith("_"):
            continue
        real = vars(getattr(_native, declared.name))
        members = {getattr(node, "name", None) or node.target.id: node for node in declared.body}
        assert members.keys() <= real.keys()
        inherited = vars(_native.Memory) if declared.bases else {}
        assert {n for n in real if n[0] != "_" and n not in inherited} <= members.keys()
        for name, node in members.items():
            if name[0] != "_" and callable(real[name]):
                signature = ast.parse(f"def {real[name].__doc__.splitlines()[0]}: ...").body[0]
                assert parameters(signature) == parameters(node), name
