# The GPU drivers' calls, which heaps and adapters load at run time. Headers only.
add_library(tensorheap_gpu INTERFACE)
target_include_directories(tensorheap_gpu INTERFACE ${CMAKE_CURRENT_SOURCE_DIR}/include)
target_link_libraries(tensorheap_gpu INTERFACE ${CMAKE_DL_LIBS})

if(TENSORHEAP_VULKAN)
  # Compiled, and not just found, since a cross build must not take this machine's.
  include(CheckIncludeFileCXX)
  if(NOT HAVE_VULKAN_CORE)
    unset(HAVE_VULKAN_CORE CACHE)
  endif()
  set(CMAKE_REQUIRED_QUIET ON)
  # For headers that are not where the compiler looks.
  if(Vulkan_INCLUDE_DIR)
    set(CMAKE_REQUIRED_INCLUDES ${Vulkan_INCLUDE_DIR})
    target_include_directories(tensorheap_gpu SYSTEM INTERFACE ${Vulkan_INCLUDE_DIR})
  endif()
  check_include_file_cxx(vulkan/vulkan_core.h HAVE_VULKAN_CORE)
endif()
tensorheap_choose_part(has_vulkan VULKAN "Vulkan's headers" HAVE_VULKAN_CORE)
set(has_vulkan ${has_vulkan} PARENT_SCOPE)
