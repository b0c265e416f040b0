file(GLOB sources CONFIGURE_DEPENDS *.cpp)
tensorheap_test(client_test SOURCES ${sources} LIBRARIES tensorheap_test_support)
set_target_properties(client_test PROPERTIES UNITY_BUILD ON)
