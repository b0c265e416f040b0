tensorheap_fuzzer(text_fuzzer SOURCES text_fuzzer.cpp LIBRARIES tensorheap_base)
tensorheap_fuzzer(ring_fuzzer SOURCES ring_fuzzer.cpp LIBRARIES tensorheap_base)
tensorheap_fuzzer(channel_fuzzer SOURCES channel_fuzzer.cpp LIBRARIES tensorheap_rpc)
if(TARGET PkgConfig::gstreamer)
  set(gstreamer ${PROJECT_SOURCE_DIR}/adapters/gstreamer)
  tensorheap_fuzzer(gstreamer_fuzzer SOURCES gstreamer_fuzzer.cpp ${gstreamer}/metadata.cpp
                    LIBRARIES tensorheap_client_static PkgConfig::gstreamer)
  target_include_directories(gstreamer_fuzzer PRIVATE ${gstreamer})
endif()
if(TENSORHEAP_DAEMON)
  set(cli ${PROJECT_SOURCE_DIR}/cli)
  tensorheap_fuzzer(cli_fuzzer LIBRARIES tensorheap_cli_support
                    SOURCES cli_fuzzer.cpp ${cli}/leaks/census.cpp ${cli}/support/kernel_files.cpp)
  tensorheap_fuzzer(layout_fuzzer SOURCES layout_fuzzer.cpp LIBRARIES tensorheap_proto)
  tensorheap_fuzzer(request_fuzzer SOURCES request_fuzzer.cpp LIBRARIES tensorheap_ledger_rig)
  tensorheap_fuzzer(saved_state_fuzzer SOURCES saved_state_fuzzer.cpp
                    LIBRARIES tensorheap_ledger_rig)
endif()
