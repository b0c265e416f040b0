# What the daemon and the client share. Only include/ is public.
find_package(tl-expected REQUIRED GLOBAL)

file(GLOB sources CONFIGURE_DEPENDS */*.cpp)
add_library(tensorheap_base STATIC ${sources})
target_include_directories(tensorheap_base PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
                           $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>)
target_compile_definitions(tensorheap_base PUBLIC TENSORHEAP_VERSION="${PROJECT_VERSION}")
target_link_libraries(tensorheap_base PUBLIC tl::expected ${CMAKE_DL_LIBS})
