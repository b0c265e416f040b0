# What the toolchain files for Debian's cross compilers share. They set `triplet`. The target's
# libraries come from multiarch (libnghttp2-dev:arm64), or from a directory of unpacked packages:
# -DTARGET_ROOT=DIR.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_C_COMPILER ${triplet}-gcc)
set(CMAKE_CXX_COMPILER ${triplet}-g++)
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES TARGET_ROOT)

set(target_libraries ${TARGET_ROOT}/usr/lib/${triplet})
set(ENV{PKG_CONFIG_LIBDIR} ${target_libraries}/pkgconfig:${TARGET_ROOT}/usr/share/pkgconfig)
if(TARGET_ROOT)
  set(ENV{PKG_CONFIG_SYSROOT_DIR} ${TARGET_ROOT})
  set(CMAKE_SYSROOT ${TARGET_ROOT})
  set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
  foreach(kind LIBRARY INCLUDE PACKAGE)
    set(CMAKE_FIND_ROOT_PATH_MODE_${kind} ONLY)
  endforeach()
  set(CMAKE_EXE_LINKER_FLAGS_INIT -Wl,-rpath-link,${target_libraries}:${TARGET_ROOT}/lib/${triplet})
endif()

# The CLI writes its own manual pages.
find_program(QEMU_USER qemu-${CMAKE_SYSTEM_PROCESSOR})
if(QEMU_USER)
  set(CMAKE_CROSSCOMPILING_EMULATOR ${QEMU_USER} -L ${TARGET_ROOT}/)
endif()
