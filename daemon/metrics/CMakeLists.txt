# prometheus-cpp's own CMake package would also demand libcurl, for a part that is not used here.
option(TENSORHEAP_METRICS "Serve Prometheus metrics, if prometheus-cpp is found" ON)
find_path(PROMETHEUS_INCLUDE_DIR prometheus/exposer.h)
find_library(PROMETHEUS_CORE prometheus-cpp-core)
find_library(PROMETHEUS_PULL prometheus-cpp-pull)

if(TENSORHEAP_METRICS AND PROMETHEUS_INCLUDE_DIR AND PROMETHEUS_CORE AND PROMETHEUS_PULL)
  add_library(tensorheap_metrics STATIC exporter.cpp families.cpp flows.cpp)
  target_include_directories(tensorheap_metrics SYSTEM PRIVATE ${PROMETHEUS_INCLUDE_DIR})
  target_link_libraries(tensorheap_metrics PRIVATE ${PROMETHEUS_PULL} ${PROMETHEUS_CORE})
else()
  message(STATUS "tensorheapd is built without Prometheus metrics")
  add_library(tensorheap_metrics STATIC exporter_absent.cpp)
endif()
target_include_directories(tensorheap_metrics PUBLIC ..)
target_link_libraries(tensorheap_metrics PUBLIC tensorheap_proto)

install(FILES alerts.yml DESTINATION ${CMAKE_INSTALL_DATADIR}/tensorheap COMPONENT daemon)
