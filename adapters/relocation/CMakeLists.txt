include(${PROJECT_SOURCE_DIR}/cmake/adapter.cmake)

tensorheap_generate_proto(request_sources c ${CMAKE_CURRENT_SOURCE_DIR} tensorheap/v1/request.proto)
tensorheap_proto_library(tensorheap_request_proto ${request_sources})
target_link_libraries(tensorheap_request_proto PUBLIC PkgConfig::protobuf_c)

tensorheap_adapter(relocation opened.cpp relocated.cpp wire.cpp)
target_link_libraries(tensorheap_relocation_objects PRIVATE tensorheap_request_proto)
target_link_libraries(tensorheap_relocation PUBLIC tensorheap::client PRIVATE tensorheap_request_proto)
install(DIRECTORY tensorheap DESTINATION ${CMAKE_INSTALL_INCLUDEDIR} COMPONENT headers)
