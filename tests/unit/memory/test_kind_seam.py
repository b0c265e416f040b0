"""Code outside a kind's own files asks what memory can do, and never which kind it is."""

import re

import pytest
from support.daemon import ROOT

PRODUCT = [
    "adapters",
    "base",
    "bindings",
    "cli",
    "client",
    "daemon",
    "gpu",
    "heaps",
    "planner",
    "proto",
]
OWN_FILES = ("base/memory/kinds/", "heaps/src/kinds/")
# These name a kind to give a default or to say what they made, and compare nothing.
ALLOWED = {
    "base/include/tensorheap/needs.hpp": ["MemoryKind::memfd"],
    "base/memory/memory.hpp": ["MemoryKind::memfd"],
    "heaps/src/dma_buf.cpp": ["MemoryKind::dma_buf"],
}
# A comparison or a switch needs an enumerator, in one of its spellings, or else a kind's name.
NAMES_A_KIND = re.compile(
    r"""MemoryKind::\w+ | using\ enum\ [\w:]*MemoryKind
    | Traits(?:::|_)(?:Kind(?:::|_))?[A-Z][A-Z_]+\b | TRAITS__KIND__\w+
    | TENSORHEAP_(?:MEMFD|DMA_BUF|HARDWARE_BUFFER|OPAQUE_FD)\b(?!\ =\ \d)
    | memory_kind_name\([^;]*?\)\ [!=]= | [!=]=\ memory_kind_name
    | traits(?:\(\))?(?:\.|->)kind(?:\(\))?\ (?:[!=]=|in\ |not\ in\ )""",
    re.VERBOSE,
)


@pytest.mark.parametrize(
    "line",
    [
        "if (memory.kind() == MemoryKind::memfd)",
        "case MemoryKind::dma_buf:",
        "using enum tensorheap::MemoryKind;",
        "kind != v1::Traits::HARDWARE_BUFFER",
        "kind == v1::Traits_Kind_DMA_BUF",
        "kind == TENSORHEAP__V1__TRAITS__KIND__MEMFD",
        "kind == TENSORHEAP_DMA_BUF",
        'memory_kind_name(memory.kind()) == "memfd"',
        'if buffer.traits.kind == "dma_buf":',
    ],
)
def test_each_way_to_compare_is_recognised(line):
    assert NAMES_A_KIND.search(line)


def test_no_code_outside_a_kinds_own_files_names_one():
    found = {}
    for folder in PRODUCT:
        for path in (ROOT / folder).rglob("*"):
            name = str(path.relative_to(ROOT))
            if path.suffix not in {".cpp", ".hpp", ".h", ".py"} or name.startswith(OWN_FILES):
                continue
            if kinds := NAMES_A_KIND.findall(re.sub(r"//.*", "", path.read_text())):
                found[name] = kinds
    assert found == ALLOWED, "ask capabilities_of() instead: see base/memory/capabilities.hpp"
