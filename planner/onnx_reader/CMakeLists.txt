# libonnx brings C++ protobuf, which must stay out of the client. Only tensorheap-plan links this.
find_package(Protobuf QUIET GLOBAL)
if(Protobuf_FOUND)
  find_package(ONNX QUIET GLOBAL)
endif()
tensorheap_choose_part(has_plan PLAN "libonnx and protobuf" ONNX_FOUND)
if(NOT has_plan)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(tensorheap_onnx_reader STATIC ${sources})
target_include_directories(tensorheap_onnx_reader PUBLIC include PRIVATE ..)
# Newer versions put their target in a namespace.
target_link_libraries(tensorheap_onnx_reader PUBLIC tensorheap_planner_static
                      PRIVATE $<IF:$<TARGET_EXISTS:ONNX::onnx>,ONNX::onnx,onnx> protobuf::libprotobuf)
# Most of the compile time goes into protobuf's headers, so they are read once.
set_target_properties(tensorheap_onnx_reader PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 32)
