#!/usr/bin/env bash
# ./dev wheel [PYTHON_VERSION...]
set -euo pipefail
# shellcheck source=tools/lib.sh
source "$(dirname "$0")/../lib.sh"
cd "$root"

# The last is built for the stable ABI, and so serves every later Python too.
supported=(3.10 3.11 3.12)
for version; do
  [[ " ${supported[*]} " == *" $version "* ]] ||
    die "usage: ./dev wheel [3.10] [3.11] [3.12]. The wheel for 3.12 serves every later Python"
done
[ $# != 0 ] || set -- "${supported[@]}"
[ "$(uname -m)" = x86_64 ] || die "wheels are made on and for x86-64. Elsewhere, use pip install ."

need build
install_python_packages wheel
libraries=$(conda_prefix wheel)
# These two cannot share a prefix with the rest. protobuf-c's plugin wants another protobuf than gRPC
# does, so the system's generates the code. glibc 2.28 comes with kernel headers that lack dma-heaps.
overlay=$(conda_prefix wheel-overlay --no-deps protobuf-c kernel-headers_linux-64=6.12)

work=$root/build/wheels
triplet=x86_64-conda-linux-gnu
export CMAKE_GENERATOR=Ninja CMAKE_BUILD_PARALLEL_LEVEL=${JOBS:-$(nproc)}
export PKG_CONFIG_LIBDIR=$libraries/lib/pkgconfig:$overlay/lib/pkgconfig:$root/tools/wheel
export CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1
export CMAKE_C_COMPILER_LAUNCHER=ccache CMAKE_CXX_COMPILER_LAUNCHER=ccache
export CC=$libraries/bin/$triplet-gcc CXX=$libraries/bin/$triplet-g++
export CMAKE_PREFIX_PATH=$libraries
export CFLAGS="-pthread -isystem $overlay/$triplet/sysroot/usr/include"
CFLAGS+=" -include $root/tools/wheel/newer_kernel.h"
export CXXFLAGS=$CFLAGS LDFLAGS="-Wl,--as-needed -Wl,-rpath,$libraries/lib:$overlay/lib"
# Most of the compile time goes into headers, so they are read once for many files.
settings=(-DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=32)

# logged COMMAND...: shows its output only if it fails.
logged() {
  "$@" > "$work/log" 2>&1 || {
    cat "$work/log" >&2
    die "cannot make the wheels"
  }
}

mkdir -p "$work" build/dist
# conda-forge has no libcsv. Debian's needs nothing new of glibc, which carry.py checks.
debian=$work/debian
mkdir -p "$debian"/{include,lib}
cp -a /usr/lib/x86_64-linux-gnu/libcsv.so* "$debian/lib"
cp /usr/include/csv.h "$debian/include"
# Of libsystemd, conda-forge has the library but no headers.
cp -r /usr/include/systemd "$debian/include"
ln -sf "$libraries/lib/libsystemd.so.0" "$debian/lib/libsystemd.so"
printf '%s\n' "Name: libsystemd" "Description:" "Version: 0" "Cflags: -I$debian/include" \
  "Libs: -L$debian/lib -lsystemd" > "$debian/libsystemd.pc"
PKG_CONFIG_LIBDIR+=:$debian
say "building the programs"
logged cmake --fresh -S . -B "$work/programs" -DCMAKE_{C,CXX}_FLAGS_RELEASE="-O2 -DNDEBUG" \
  "${settings[@]}" -DTENSORHEAP_{CAPTURE,CSV,DRM,METRICS,PLAN,SYSTEMD,VULKAN}=ON \
  -DCSV_INCLUDE_DIR="$debian/include" -DCSV_LIBRARY="$debian/lib/libcsv.so" \
  -DVulkan_INCLUDE_DIR="$libraries/include"
cmake --build "$work/programs" --target tensorheapd tensorheap_cli tensorheap_plan
PATH=$venv/bin:$PATH python tools/wheel/carry.py --into "$work/data" \
  --prefix "$libraries" --prefix "$overlay" --prefix "$debian" \
  "$work"/programs/bin/{tensorheap,tensorheapd,tensorheap-plan}
install -D -m 644 /usr/share/doc/libcsv3/copyright \
  "$work/data/share/licenses/tensorheap/libcsv/copyright"

mapfile -t requirements < <(listed pip build)
for version; do
  say "building for Python $version"
  python=$(conda_prefix "python$version" "python=$version")/bin/python
  logged "$python" -m pip install "${requirements[@]}" scikit-build-core wheel
  # One folder for every Python, so that only the extension is compiled again. It has a C++ runtime
  # of its own, since the process may have loaded an old one.
  rm -rf "$work"/{package/CMakeCache.txt,plain,repaired,unpacked}
  TENSORHEAP_DAEMON=OFF CMAKE_ARGS=${settings[*]} logged "$python" -m pip wheel --verbose . \
    --no-deps --no-build-isolation --wheel-dir "$work/plain" -C "build-dir=$work/package" \
    -C "cmake.define.CMAKE_MODULE_LINKER_FLAGS=$LDFLAGS -static-libstdc++" \
    -C cmake.define.TENSORHEAP_PLANNER=ON -C cmake.define.TENSORHEAP_CSV=OFF
  PATH=$venv/bin:$PATH logged auditwheel repair --ldpaths "$libraries/lib:$overlay/lib" \
    --plat manylinux_2_28_x86_64 --only-plat --wheel-dir "$work/repaired" "$work"/plain/*.whl

  logged "$python" -m wheel unpack --dest "$work/unpacked" "$work"/repaired/*.whl
  release=$(ls "$work/unpacked")
  mkdir "$work/unpacked/$release/$release.data"
  cp -a "$work/data" "$work/unpacked/$release/$release.data/data"
  rm -f build/dist/tensorheap-*-"cp${version/./}"-*.whl
  logged "$python" -m wheel pack --dest-dir build/dist "$work/unpacked/$release"
done
ls build/dist/*.whl
