# Stand-ins for Android's and MediaTek's libraries, which cannot run here. They have the real names
# and a directory to themselves, so only a process that is pointed at it finds them.
function(tensorheap_stand_in name source)
  add_library(${name} SHARED ${source})
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/android)
  target_compile_definitions(${name} PRIVATE ${ARGN})
  add_dependencies(android_stand_ins ${name})
endfunction()

add_custom_target(android_stand_ins)
tensorheap_stand_in(nativewindow native_window.cpp)
tensorheap_stand_in(neuralnetworks npu.cpp MEMORY=ANeuralNetworksMemory IS_NEURON=0)
tensorheap_stand_in(neuron_adapter npu.cpp MEMORY=NeuronMemory IS_NEURON=1)
tensorheap_stand_in(neuronusdk_adapter.9.mtk npu.cpp MEMORY=NeuronMemory IS_NEURON=1)
target_link_libraries(neuronusdk_adapter.9.mtk PRIVATE nativewindow)
target_link_libraries(neuralnetworks PRIVATE nativewindow)
target_link_libraries(neuron_adapter PRIVATE nativewindow)

# Puts that directory on a test's search path. Unlike RUNPATH, RPATH also serves a dlopen that a
# sanitizer has intercepted.
add_library(on_android INTERFACE)
add_dependencies(on_android android_stand_ins)
target_include_directories(on_android INTERFACE ${PROJECT_SOURCE_DIR}/tests)
target_link_options(on_android INTERFACE LINKER:--disable-new-dtags
                    LINKER:-rpath,${PROJECT_BINARY_DIR}/android)
