tensorheap_test(layouts_test SOURCES allocation_test.cpp frame_test.cpp mapped_buffer_test.cpp
                LIBRARIES tensorheap_test_support tensorheap_rpc tensorheap_proto_c)
set_target_properties(layouts_test PROPERTIES UNITY_BUILD ON)
