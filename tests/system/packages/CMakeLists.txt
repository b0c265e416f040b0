# The tests build this against the packages. The target is here so that lint sees the source.
add_executable(consumer_pipeline EXCLUDE_FROM_ALL consumer/pipeline.cpp)
target_link_libraries(consumer_pipeline PRIVATE tensorheap::client)
