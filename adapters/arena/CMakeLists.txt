# For programs of this project, and for modules that must carry the arena within them.
file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
add_library(tensorheap_arena STATIC ${sources})
target_include_directories(tensorheap_arena PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(tensorheap_arena PUBLIC tensorheap_planner_static tensorheap_client_static)

# libtensorheap-arena.so: arenas and the planner, apart so that a client without them stays thin.
add_library(tensorheap_arena_shared SHARED $<TARGET_OBJECTS:tensorheap_arena>
                                           $<TARGET_OBJECTS:tensorheap_planner_static>)
add_library(tensorheap::arena ALIAS tensorheap_arena_shared)
set(exports ${PROJECT_SOURCE_DIR}/client/exports.map)
set_target_properties(tensorheap_arena_shared PROPERTIES OUTPUT_NAME tensorheap-arena
                      EXPORT_NAME arena LINKER_LANGUAGE CXX LINK_DEPENDS ${exports} INSTALL_RPATH $ORIGIN)
tensorheap_soname(tensorheap_arena_shared)
target_include_directories(tensorheap_arena_shared PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/planner/include>)
target_link_libraries(tensorheap_arena_shared PUBLIC tensorheap_client PRIVATE tensorheap_csv)
target_link_options(tensorheap_arena_shared PRIVATE -Wl,-Bsymbolic-functions
                    -Wl,--version-script=${exports})

install(DIRECTORY include/tensorheap DESTINATION ${CMAKE_INSTALL_INCLUDEDIR} COMPONENT headers)
install(TARGETS tensorheap_arena_shared EXPORT tensorheap
        LIBRARY COMPONENT library NAMELINK_COMPONENT headers)
