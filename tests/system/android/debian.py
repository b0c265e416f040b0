"""Packages that are unpacked and not installed, from this machine's own Debian mirror."""

import platform
import shutil
import subprocess
import tarfile
from fnmatch import fnmatch

import pytest
from support.daemon import ROOT

KEPT = ROOT / "build" / "android"
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def apt_get(kind, folder, *arguments):
    """With lists of its own, so that it needs no root and no deb-src line."""
    system = platform.freedesktop_os_release()
    if system["ID"] != "debian":
        pytest.skip("this needs Debian's packages")
    release = system["VERSION_CODENAME"]
    listing = ["indextargets", "--no-release-info", "--format", "$(REPO_URI)"]
    mirror = run("apt-get", *listing, f"Release: {release}", "Component: main").split()[0]
    (folder / "lists" / "partial").mkdir(parents=True)
    (folder / "sources.list").write_text(f"{kind} [signed-by={KEYRING}] {mirror} {release} main\n")
    settings = {
        "Dir::Etc::SourceList": folder / "sources.list",
        "Dir::Etc::SourceParts": "-",
        "Dir::State::Lists": folder / "lists",
        "Dir::Cache": folder,
    }
    command = ["apt-get", *(f"-o{name}={value}" for name, value in settings.items())]
    run(*command, "--error-on=any", "update")
    run(*command, *arguments, cwd=folder)


def kept(name, fetch):
    """The folder `files` that `fetch` makes in the folder that it is given, once."""
    if not (KEPT / name).exists():
        scratch = KEPT / f"{name}.partial"
        shutil.rmtree(scratch, ignore_errors=True)
        (scratch / "files").mkdir(parents=True)
        fetch(scratch)
        (scratch / "files").rename(KEPT / name)
        shutil.rmtree(scratch)
    return KEPT / name


def binary_package(name):
    def fetch(folder):
        apt_get("deb", folder, "download", name)
        run("dpkg-deb", "--extract", *folder.glob("*.deb"), folder / "files")

    return kept(name, fetch)


def source_headers(name, headers):
    """`headers` maps the name to give each to a pattern for its path in the source package."""

    def fetch(folder):
        apt_get("deb-src", folder, "source", "--tar-only", "--download-only", name)
        [source] = folder.glob("*.orig.tar.*[!c]")
        with tarfile.open(source, "r|*") as archive:
            for member in archive:
                for header, pattern in headers.items():
                    if member.isfile() and fnmatch(member.name, pattern):
                        path = folder / "files" / header
                        path.parent.mkdir(exist_ok=True)
                        path.write_bytes(archive.extractfile(member).read())
        assert all((folder / "files" / header).exists() for header in headers)

    return kept(name, fetch)
