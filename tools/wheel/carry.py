"""Gathers programs, every library that they need but glibc, and the licences, for a wheel.

pip installs the result under its prefix, as bin/, lib/tensorheap/ and share/. auditwheel cannot do
this: it will not carry the newer libstdc++ that gRPC needs, and starts each program through Python.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

GLIBC = re.compile(r"ld-linux.*|lib(c|dl|m|pthread|resolv|rt|util)\.so\.\d+")
OLDEST_GLIBC = (2, 28)
#: Packages whose code is compiled in.
HEADER_ONLY = {
    "cli11",
    "cpp-expected",
    "flatbuffers",
    "libboost-headers",
    "rapidjson",
    "tomlplusplus",
}


def patchelf(*arguments: str | Path) -> str:
    return subprocess.check_output(["patchelf", *arguments], text=True)


def needed_by(file: Path) -> list[str]:
    return [name for name in patchelf("--print-needed", file).split() if not GLIBC.fullmatch(name)]


def find_libraries(programs: list[Path], prefixes: list[Path]) -> dict[str, Path]:
    """By soname, with those that they need in turn."""
    found: dict[str, Path] = {}
    files = list(programs)
    while files:
        file = files.pop()
        for name in set(needed_by(file)) - found.keys():
            places = [path for prefix in prefixes if (path := prefix / "lib" / name).exists()]
            if not places:
                sys.exit(f"{file} needs {name}, which deps/wheel.conda does not provide")
            found[name] = places[0].resolve()
            files.append(found[name])
    return found


def copy_binary(source: Path, target: Path, library_path: str) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["strip", "--strip-unneeded", "-o", target, source], check=True)
    target.chmod(0o755)
    # An RPATH, unlike a RUNPATH, comes before whatever LD_LIBRARY_PATH offers.
    patchelf("--force-rpath", "--set-rpath", library_path, target)
    versions = subprocess.check_output(["readelf", "--version-info", target], text=True)
    for major, minor in re.findall(r"Name: GLIBC_(\d+)\.(\d+)", versions):
        if (int(major), int(minor)) > OLDEST_GLIBC:
            sys.exit(f"{source} needs glibc {major}.{minor}, and the wheels promise an older one")


def copy_licences(prefix: Path, libraries: set[Path], folder: Path) -> None:
    for record in prefix.glob("conda-meta/*.json"):
        package = json.loads(record.read_text())
        if package["name"] in HEADER_ONLY or libraries & {prefix / f for f in package["files"]}:
            target = folder / f"{package['name']}-{package['version']}"
            texts = Path(package["extracted_package_dir"], "info", "licenses")
            if texts.is_dir():
                shutil.copytree(texts, target, dirs_exist_ok=True)
            target.mkdir(parents=True, exist_ok=True)
            for name in package["files"]:
                if name.startswith("share/licenses/"):
                    shutil.copy(prefix / name, target)
            (target / "SPDX").write_text(package["license"] + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--into", type=Path, required=True, help="a folder, which is replaced")
    parser.add_argument("--prefix", type=Path, action="append", required=True, help="of conda")
    parser.add_argument("programs", type=Path, nargs="+")
    options = parser.parse_args()
    prefixes = [prefix.resolve() for prefix in options.prefix]
    libraries = find_libraries(options.programs, prefixes)

    shutil.rmtree(options.into, ignore_errors=True)
    for program in options.programs:
        copy_binary(program, options.into / "bin" / program.name, "$ORIGIN/../lib/tensorheap")
    for name, library in libraries.items():
        copy_binary(library, options.into / "lib" / "tensorheap" / name, "$ORIGIN")
    for prefix in prefixes:
        copy_licences(prefix, set(libraries.values()), options.into / "share/licenses/tensorheap")


if __name__ == "__main__":
    main()
