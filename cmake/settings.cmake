# Compiler settings for every folder, and the helper that finds optional folders.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

add_compile_options(-Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion
                    -Wno-missing-field-initializers -fno-semantic-interposition)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC 12 reports these falsely inside std::string and std::variant. Its -Wshadow also objects to
  # a constructor parameter that is named like the member it sets.
  add_compile_options(-Wno-restrict -Wno-maybe-uninitialized -Wno-shadow -Wshadow=local)
endif()
if(CMAKE_SIZEOF_VOID_P EQUAL 4)
  # Buffers are told apart by inode, which has 64 bits. -Wpsabi is about code from before GCC 7.
  add_compile_options(-D_FILE_OFFSET_BITS=64 -Wno-psabi)
endif()
if(TENSORHEAP_WERROR)
  add_compile_options(-Werror)
endif()
if(TENSORHEAP_SANITIZE)
  add_compile_options(-fsanitize=${TENSORHEAP_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${TENSORHEAP_SANITIZE})
endif()
if(TENSORHEAP_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

# Adds each folder below the current one that has a CMakeLists.txt.
function(tensorheap_add_folders)
  file(GLOB lists CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/*/CMakeLists.txt)
  foreach(list IN LISTS lists)
    cmake_path(GET list PARENT_PATH folder)
    add_subdirectory(${folder})
  endforeach()
endfunction()

# The soname of the C++ libraries rises when a public struct grows. The file's name has it too, so
# that an installation leaves the libraries of an earlier soname alone.
function(tensorheap_soname target)
  set_target_properties(${target} PROPERTIES SOVERSION 1 VERSION 1.${PROJECT_VERSION})
endfunction()

# Every generated header hangs on this target, so that lint can make them without compiling.
add_custom_target(generated)
