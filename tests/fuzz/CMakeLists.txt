tensorheap_fuzzer(text_fuzzer SOURCES text_fuzzer.cpp LIBRARIES tensorheap_base)
tensorheap_fuzzer(ring_fuzzer SOURCES ring_fuzzer.cpp LIBRARIES tensorheap_base)
tensorheap_fuzzer(channel_fuzzer SOURCES channel_fuzzer.cpp LIBRARIES tensorheap_rpc)
if(TENSORHEAP_DAEMON)
  tensorheap_fuzzer(layout_fuzzer SOURCES layout_fuzzer.cpp LIBRARIES tensorheap_proto)
  tensorheap_fuzzer(request_fuzzer SOURCES request_fuzzer.cpp LIBRARIES tensorheap_ledger_rig)
  tensorheap_fuzzer(saved_state_fuzzer SOURCES saved_state_fuzzer.cpp
                    LIBRARIES tensorheap_ledger_rig)
endif()
