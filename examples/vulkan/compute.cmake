# The target example_compute, on which the demo, the tests and the benchmarks also build.
find_library(VULKAN_LOADER vulkan)
find_program(GLSLANG glslangValidator)
if(NOT TARGET tensorheap_vulkan_objects OR NOT VULKAN_LOADER OR NOT GLSLANG)
  message(STATUS "The Vulkan examples are left out: they need the packages of deps/vulkan.apt")
  return()
endif()

add_library(example_compute STATIC ${CMAKE_CURRENT_LIST_DIR}/compute.cpp
            $<TARGET_OBJECTS:tensorheap_vulkan_objects>)
target_include_directories(example_compute PUBLIC ${CMAKE_CURRENT_LIST_DIR}
                           ${PROJECT_SOURCE_DIR}/adapters/vulkan/include)
target_link_libraries(example_compute PUBLIC tensorheap_client_static tensorheap_gpu ${VULKAN_LOADER})

# tensorheap_shader(FOLDER/NAME.comp) makes the target NAME_shader. It gives NAME.spv.h, with the
# array NAME_spirv.
function(tensorheap_shader source)
  cmake_path(GET source STEM name)
  set(folder ${PROJECT_BINARY_DIR}/shaders)
  add_custom_command(OUTPUT ${folder}/${name}.spv.h DEPENDS ${source}
                     COMMAND ${CMAKE_COMMAND} -E make_directory ${folder}
                     COMMAND ${GLSLANG} --quiet -V --vn ${name}_spirv -o ${folder}/${name}.spv.h ${source})
  add_custom_target(${name}_spirv DEPENDS ${folder}/${name}.spv.h)
  add_dependencies(generated ${name}_spirv)
  add_library(${name}_shader INTERFACE)
  add_dependencies(${name}_shader ${name}_spirv)
  target_include_directories(${name}_shader SYSTEM INTERFACE ${folder})
endfunction()

tensorheap_shader(${CMAKE_CURRENT_LIST_DIR}/add.comp)
