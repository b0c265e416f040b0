# A wheel for Python 3.12 or later is built for the stable ABI, which scikit-build-core asks for here.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy
             ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind 2.10 CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
if(TARGET tensorheap_arena)
  list(FILTER sources EXCLUDE REGEX "/arena_absent[.]cpp$")
else()
  list(FILTER sources EXCLUDE REGEX "/arena[.]cpp$")
endif()
nanobind_add_module(tensorheap_python STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN tensorheap
                    ${sources})
# A frame makes dozens of calls into Python, and each would go by way of a stub.
target_compile_options(tensorheap_python PRIVATE -fno-plt)
get_target_property(runtime tensorheap_python LINK_LIBRARIES)
list(FILTER runtime INCLUDE REGEX ^nanobind)
target_compile_options(${runtime} PRIVATE -w -fno-plt)
target_link_libraries(tensorheap_python PRIVATE $<TARGET_NAME_IF_EXISTS:tensorheap_arena>
                      tensorheap_cuda_objects tensorheap_client_static Python::NumPy)
# For the tables of options.
target_include_directories(tensorheap_python PRIVATE ${PROJECT_SOURCE_DIR}/client)
# A process may also load libtensorheap.so or libstdc++, of any version, so copies in here stay private.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(tensorheap_python PRIVATE -Wl,--version-script=${exports})
set_target_properties(tensorheap_python PROPERTIES LINK_DEPENDS ${exports})

# Most of the compile time goes into nanobind's headers, so they are read once.
set(package ${PROJECT_BINARY_DIR}/python/tensorheap)
set_target_properties(tensorheap_python PROPERTIES OUTPUT_NAME _native UNITY_BUILD ON
                      UNITY_BUILD_BATCH_SIZE 32 LIBRARY_OUTPUT_DIRECTORY ${package})

if(SKBUILD)
  install(TARGETS tensorheap_python DESTINATION tensorheap COMPONENT wheel)
  foreach(program tensorheapd tensorheap_cli tensorheap_plan)
    if(TARGET ${program})
      add_dependencies(tensorheap_python ${program})
      install(PROGRAMS $<TARGET_FILE:${program}> DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT wheel)
    endif()
  endforeach()
  return()
endif()

# In a checkout the package is the extension beside links to the sources, so edits need no build.
file(MAKE_DIRECTORY ${package})
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tensorheap tensorheap/*.py*
     tensorheap/py.typed tensorheap/_extras)
foreach(module IN LISTS modules)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/tensorheap/${module} ${package}/${module} SYMBOLIC)
endforeach()

# As pip would make it. `tensorheap record` and its like run this.
file(GENERATE OUTPUT ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/tensorheap-extras
     CONTENT "#!${Python_EXECUTABLE}
import sys
sys.path.insert(0, r'${PROJECT_BINARY_DIR}/python')
from tensorheap._extras import main
sys.exit(main())
" FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ
  WORLD_EXECUTE)

# Only the checkout's own environment is ours to write to.
set(venv ${PROJECT_SOURCE_DIR}/build/venv)
cmake_path(IS_PREFIX venv "${Python_SITEARCH}" NORMALIZE own_environment)
if(own_environment)
  file(CONFIGURE OUTPUT tensorheap.pth CONTENT "${PROJECT_BINARY_DIR}/python\n")
  add_custom_command(TARGET tensorheap_python POST_BUILD BYPRODUCTS ${Python_SITEARCH}/tensorheap.pth
                     COMMAND ${CMAKE_COMMAND} -E copy tensorheap.pth ${Python_SITEARCH})
endif()
