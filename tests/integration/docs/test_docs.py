"""Every complete snippet in the docs runs, and every link between pages leads somewhere."""

import os
import re
import subprocess
import sys

import pytest
from support.daemon import BUILD, ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
FENCE = re.compile(r"^```(.*?)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# A snippet that names one of these needs what only `./dev test --full` installs.
HEAVY = re.compile(r"torch|litert|openvino|tensorheap/onnxruntime")


def snippets(*languages):
    return [
        pytest.param(
            language,
            code,
            id=f"{page.stem}-{number}",
            marks=[pytest.mark.full] if HEAVY.search(code) else [],
        )
        for page in PAGES
        for number, (language, code) in enumerate(FENCE.findall(page.read_text()))
        if language in languages
    ]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=240, **options)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(("language", "code"), snippets("python"))
def test_python_snippet_runs(language, code, daemon, tmp_path):
    (tmp_path / "snippet.py").write_text(code)
    run(sys.executable, "snippet.py", cwd=tmp_path)


@pytest.mark.parametrize(("language", "code"), snippets("cpp", "c"))
def test_compiled_snippet_runs(language, code, daemon, tmp_path):
    source = tmp_path / f"snippet.{language}"
    source.write_text(code)
    folders = ("base", "planner", "client", "bindings/c", "adapters/*")
    includes = [f"-I{path}" for folder in folders for path in ROOT.glob(f"{folder}/include")]
    compiler = ["g++", "-std=c++20"] if language == "cpp" else ["gcc", "-std=c99"]
    libraries = ["-Wl,--as-needed", *sorted((BUILD / "lib").glob("libtensorheap*.so"))]
    run(*compiler, "-Wall", "-Werror", *includes, source, *libraries, "-o", tmp_path / "snippet")
    run("./snippet", cwd=tmp_path, env={**os.environ, "LD_LIBRARY_PATH": str(BUILD / "lib")})


@pytest.mark.parametrize(("language", "code"), snippets("toml"))
def test_configuration_snippet_loads(language, code, start_daemon):
    assert start_daemon(code).json("heaps")["heaps"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    text = FENCE.sub("", page.read_text())
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", text):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", FENCE.sub("", target.read_text()), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
            assert anchor in anchors, f"{name}#{anchor}"


def test_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []
