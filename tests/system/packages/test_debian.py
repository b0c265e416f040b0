"""The Debian packages, really installed by dpkg, in namespaces that the machine does not see."""

import os
import re
import shutil
from pathlib import Path

import pytest
from support.daemon import BUILD
from system.packages.pipeline import EXPECTED, SOURCE, run

pytestmark = [pytest.mark.full, pytest.mark.timeout(1200)]

SESSION = """
set -eux
dpkg --install "$@" >&2
cmake -G Ninja -S consumer -B build >&2
cmake --build build >&2
test "$(pkg-config --modversion tensorheap)" = "$(tensorheap --version | cut -d' ' -f2)"
test -f /etc/tensorheap/tensorheap.toml
systemctl --root=/ --quiet is-enabled tensorheapd.service tensorheapd.socket
systemd-analyze verify --man=no tensorheapd.service

# As the service does it: its own user and command line, and the default directory.
install -d -o tensorheap /run/tensorheap
start=$(sed -n 's/^ExecStart=//p' /usr/lib/systemd/system/tensorheapd.service)
setpriv --reuid tensorheap --regid tensorheap --clear-groups $start &
build/pipeline send &
build/pipeline receive
tensorheap doctor >&2
printf 'id,lower,upper,size\\na,0,1,8\\n' | tensorheap plan - >&2
if dpkg -L libtensorheap-adapters1 | grep -q libgst && command -v gst-inspect-1.0 >&2; then
  GST_REGISTRY=$PWD/registry gst-inspect-1.0 tensorheapsink >&2
fi

dpkg --purge tensorheap tensorheap-plan libtensorheap1 libtensorheap-adapters1 libtensorheap-dev >&2
test -z "$(find /etc /usr/bin /usr/include /usr/lib/systemd -name '*tensorheap*')"
"""


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    run("cpack", "-B", folder, cwd=BUILD)
    return {path.name.split("_")[0]: path for path in folder.glob("*.deb")}


def test_each_package_has_its_files_and_the_library_depends_on_little(packages):
    expected = {
        "tensorheap": """bin/tensorheapd bin/tensorheap man1/tensorheap-leaks.1 man8/tensorheapd.8
            completions/tensorheap vendor-completions/_tensorheap tensorheap/alerts.yml""",
        "tensorheap-plan": "bin/tensorheap-plan",
        "libtensorheap1": "libtensorheap.so.1 libtensorheap-arena.so.1",
        "libtensorheap-adapters1": "libtensorheap-c.so.0 libtensorheap-pool.so.1",
        "libtensorheap-dev": "tensorheap.hpp allocator.proto tensorheap-config.cmake tensorheap.pc",
    }
    assert packages.keys() == expected.keys()
    for name, files in expected.items():
        listing = run("dpkg-deb", "--contents", packages[name]).split()
        for file in files.split():
            assert any(entry.endswith(f"/{file}") for entry in listing), f"{name} lacks {file}"
    assert "onnx" not in run("dpkg-deb", "--field", packages["tensorheap"], "Depends")
    depends = run("dpkg-deb", "--field", packages["libtensorheap1"], "Depends").split(", ")
    allowed = {"libc6", "libgcc-s1", "libstdc++6", "libnghttp2-14", "libprotobuf-c1", "libcsv3"}
    assert {entry.split()[0] for entry in depends} == allowed


def test_the_cpp_libraries_install_beside_those_of_soname_0(packages):
    def libraries_of_soname_0(name):
        listing = run("dpkg-deb", "--contents", packages[name])
        return set(re.findall(r"/(lib[\w-]+)\.so\.0", listing))

    assert libraries_of_soname_0("libtensorheap1") == set()
    assert libraries_of_soname_0("libtensorheap-adapters1") == {"libtensorheap-c"}
    fields = run("dpkg-deb", "--field", packages["libtensorheap-adapters1"])
    assert "Replaces: libtensorheap-adapters0" in fields


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can install packages")
def test_they_install_run_a_pipeline_and_purge(packages, tmp_path):
    shutil.copytree(SOURCE, tmp_path / "consumer")
    (tmp_path / "scratch").mkdir()
    sandbox = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc", "sh"]
    sandbox += [Path(__file__).parent / "in_sandbox.sh", tmp_path / "scratch"]
    environment = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
    command = [*sandbox, "sh", "-c", SESSION, "sh", *packages.values()]
    assert run(*command, cwd=tmp_path, env=environment) == EXPECTED
