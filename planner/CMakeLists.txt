if(TENSORHEAP_PLANNER)
  find_program(FLATC flatc)
  find_path(FLATBUFFERS_INCLUDE_DIR flatbuffers/flatbuffers.h)
endif()
tensorheap_choose_part(has_planner PLANNER "flatc and the FlatBuffers headers"
                       FLATC FLATBUFFERS_INCLUDE_DIR)
if(NOT has_planner)
  tensorheap_choose_part(has_plan PLAN "TENSORHEAP_PLANNER" has_planner)
  return()
endif()

set(schema_header ${CMAKE_CURRENT_BINARY_DIR}/generated/tflite_generated.h)
add_custom_command(OUTPUT ${schema_header} DEPENDS formats/tflite.fbs
  COMMAND ${FLATC} --cpp --scoped-enums --no-warnings -o generated
          ${CMAKE_CURRENT_SOURCE_DIR}/formats/tflite.fbs)
add_custom_target(tensorheap_tflite_schema DEPENDS ${schema_header})
add_dependencies(generated tensorheap_tflite_schema)

# Programs outside this project get it as part of libtensorheap-arena (adapters/arena).
file(GLOB sources CONFIGURE_DEPENDS packing/*.cpp model/*.cpp formats/*.cpp)
if(TENSORHEAP_CSV)
  find_path(CSV_INCLUDE_DIR csv.h)
  find_library(CSV_LIBRARY csv)
endif()
tensorheap_choose_part(has_csv CSV libcsv CSV_INCLUDE_DIR CSV_LIBRARY)
add_library(tensorheap_csv INTERFACE)
if(has_csv)
  list(FILTER sources EXCLUDE REGEX "/csv_text_absent[.]cpp$")
  target_include_directories(tensorheap_csv SYSTEM INTERFACE ${CSV_INCLUDE_DIR})
  target_link_libraries(tensorheap_csv INTERFACE ${CSV_LIBRARY})
else()
  list(FILTER sources EXCLUDE REGEX "/csv_text[.]cpp$")
endif()
add_library(tensorheap_planner_static STATIC ${sources})
add_dependencies(tensorheap_planner_static tensorheap_tflite_schema)
target_include_directories(tensorheap_planner_static
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> PRIVATE .)
target_include_directories(tensorheap_planner_static SYSTEM PRIVATE
  ${CMAKE_CURRENT_BINARY_DIR}/generated ${FLATBUFFERS_INCLUDE_DIR})
target_link_libraries(tensorheap_planner_static PUBLIC tensorheap_base PRIVATE tensorheap_csv)
install(DIRECTORY include/tensorheap DESTINATION ${CMAKE_INSTALL_INCLUDEDIR} COMPONENT headers)

if(TENSORHEAP_PLAN)
  add_subdirectory(onnx_reader)
endif()
