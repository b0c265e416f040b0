# A toolchain file for Debian's cross compiler. The target's libraries come from multiarch
# (libnghttp2-dev:arm64), or from a directory of unpacked packages: -DTARGET_ROOT=DIR.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES TARGET_ROOT)

set(target_libraries ${TARGET_ROOT}/usr/lib/aarch64-linux-gnu)
set(ENV{PKG_CONFIG_LIBDIR} ${target_libraries}/pkgconfig)
if(TARGET_ROOT)
  set(ENV{PKG_CONFIG_SYSROOT_DIR} ${TARGET_ROOT})
  set(CMAKE_FIND_ROOT_PATH ${TARGET_ROOT})
  set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
  foreach(kind LIBRARY INCLUDE PACKAGE)
    set(CMAKE_FIND_ROOT_PATH_MODE_${kind} ONLY)
  endforeach()
  set(CMAKE_EXE_LINKER_FLAGS_INIT -Wl,-rpath-link,${target_libraries})
endif()
