import re
import subprocess

import pytest
from support.daemon import BIN, BUILD, ROOT

HEADERS = ROOT / "bindings/c/include/tensorheap"


def test_the_example_shares_and_streams(daemon):
    assert subprocess.check_output([BIN / "example_c"], text=True).splitlines() == [
        "score 281 is 0.75",
        "frame 0 has a stride of 320, and starts with 7",
    ]


def test_the_library_exports_exactly_what_the_header_declares():
    code = re.sub(r"//.*", "", (HEADERS / "tensorheap.h").read_text())
    listing = ["nm", "-D", "--defined-only", "-j", BUILD / "lib/libtensorheap-c.so"]
    exported = subprocess.check_output(listing, text=True).split()
    assert set(exported) == set(re.findall(r"(tensorheap_\w+)\(", code))


def enumerators(header, name):
    body = re.search(rf"enum (?:class )?{name}\b[^{{;]*{{(.*?)}};", header.read_text(), re.S)[1]
    return re.findall(r"(\w+) = (\d+)", re.sub(r"//.*", "", body))


@pytest.mark.parametrize(
    ("c_name", "header", "cpp_name"),
    [
        ("code", "base/include/tensorheap/result.hpp", "Code"),
        ("dtype", "base/include/tensorheap/layout.hpp", "DType"),
        ("caching", "base/include/tensorheap/needs.hpp", "Caching"),
        ("cpu_access", "base/include/tensorheap/needs.hpp", "CpuAccess"),
        ("memory_kind", "base/include/tensorheap/needs.hpp", "MemoryKind"),
        ("policy", "client/include/tensorheap/subscriber.hpp", "Policy"),
        ("wait", "client/include/tensorheap/subscriber.hpp", "Wait"),
        ("lossless", "client/include/tensorheap/publisher.hpp", "Lossless"),
    ],
)
def test_constants_have_the_numbers_of_the_cpp_enums(c_name, header, cpp_name):
    shorter = {"boolean": "bool", "automatic": "auto"}
    in_c = enumerators(HEADERS / "c_types.h", f"tensorheap_{c_name}")
    in_cpp = enumerators(ROOT / header, cpp_name)
    for (constant, number), (name, cpp_number) in zip(in_c, in_cpp, strict=True):
        assert constant.lower().endswith("_" + shorter.get(name, name))
        assert number == cpp_number
