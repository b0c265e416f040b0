"""The package uses only what Python, NumPy and its other dependencies promise to keep."""

import ast
import re

import pytest
from support.daemon import ROOT

BINDINGS = ROOT / "bindings" / "python"
MODULES = sorted([*BINDINGS.glob("tensorheap/*.py"), *(ROOT / "examples").rglob("*.py")])
NATIVE = sorted(BINDINGS.glob("src/*.[ch]pp"))
PRIVATE = re.compile(r"_[A-Za-z]\w*")
#: Python documents these, underscore and all: os._exit, and members of named tuples and of ctypes.
DOCUMENTED = {"_exit", "_asdict", "_fields", "_make", "_replace", "_fields_"}
#: A type's slots, CPython's internals, and nanobind's but for the documented way to add a caster.
INTERNALS = re.compile(
    r"(?:->|\.)(?:tp|nb|ob)_\w+|\b_Py\w+|\bPyUnstable\w+|Py_BUILD_CORE"
    r"|\b(?:nb|nanobind)::detail::(?!type_caster)\w+"
)


def functions_of(source):
    return {node.name for node in ast.walk(ast.parse(source)) if hasattr(node, "decorator_list")}


def own_names():
    """The private modules, classes and functions that one of our files may take from another."""
    names = {path.stem for path in BINDINGS.glob("tensorheap/*")}
    for path in BINDINGS.glob("tensorheap/*.py"):
        names |= functions_of(path.read_text())
    for path in NATIVE:
        names.update(re.findall(r'(?:\.def\w*\(|class_<\w+>\(module,)\s*"(\w+)"', path.read_text()))
    return names


def foreign_names(source, ours):
    """The private names that `source` uses, and that neither it nor the package defines."""
    defined, used, imported = ours | functions_of(source), set(), set()
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Attribute(value=ast.Name("self"), ctx=ast.Store()):
                defined.add(node.attr)
            case ast.AnnAssign(target=ast.Name(name)):
                defined.add(name)
            case ast.Attribute(attr=name) | ast.Constant(str(name)):
                used.add(name)
            case ast.Assign(targets=[ast.Name(name)]):
                defined.add(name)
            case ast.Import(aliases):
                imported.update(alias.name for alias in aliases)
            case ast.ImportFrom(module, aliases, level=0):
                imported.update(f"{module}.{alias.name}" for alias in aliases)
    parts = {p for name in imported if not name.startswith("tensorheap") for p in name.split(".")}
    return set(filter(PRIVATE.fullmatch, (used - defined - DOCUMENTED) | parts))


def foreign_native_names(source, ours):
    quoted = set(re.findall(rf'"({PRIVATE.pattern})"', source))
    return set(INTERNALS.findall(source)) | (quoted - ours)


def test_python_code_uses_no_private_name_of_another_package():
    ours = own_names()
    found = {path.name: foreign_names(path.read_text(), ours) for path in MODULES}
    assert "_queues.py" in found
    assert {name: uses for name, uses in found.items() if uses} == {}


def test_the_extension_uses_no_internals_and_patches_no_type():
    ours = own_names()
    found = {path.name: foreign_native_names(path.read_text(), ours) for path in NATIVE}
    assert "direct.cpp" in found
    assert {name: uses for name, uses in found.items() if uses} == {}


@pytest.mark.parametrize(
    ("check", "source", "name"),
    [
        (foreign_names, "thread._args", "_args"),
        (foreign_names, "getattr(condition, '_waiters', None)", "_waiters"),
        (foreign_names, "vars(queue)['_notempty'] = None", "_notempty"),
        (foreign_names, "queue._feed = None", "_feed"),
        (foreign_names, "import numpy._core.multiarray", "_core"),
        (foreign_names, "from torch import _C", "_C"),
        (foreign_native_names, "type->tp_call = call;", "->tp_call"),
        (foreign_native_names, "_PyType_Lookup(type, name);", "_PyType_Lookup"),
        (foreign_native_names, 'thread.attr("_target");', "_target"),
        (foreign_native_names, "nb::detail::nb_type_get(o);", "nb::detail::nb_type_get"),
    ],
)
def test_the_checks_find_what_they_look_for(check, source, name):
    assert check(source, own_names()) == {name}
