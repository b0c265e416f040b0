if(NOT TENSORHEAP_DAEMON)
  return()
endif()

# The daemon's fuzzers drive the same rig and the same walk.
add_library(tensorheap_ledger_rig STATIC damage.cpp invariants.cpp rig.cpp walk.cpp
            walk_many.cpp)
target_include_directories(tensorheap_ledger_rig PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(tensorheap_ledger_rig PUBLIC tensorheap_service)

file(GLOB tests CONFIGURE_DEPENDS *_test.cpp)
tensorheap_test(ledger_test SOURCES model.cpp scene.cpp ${tests} LIBRARIES tensorheap_ledger_rig)
set_target_properties(tensorheap_ledger_rig ledger_test PROPERTIES UNITY_BUILD ON
                      UNITY_BUILD_BATCH_SIZE 16)
