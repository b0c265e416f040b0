include(vulkan/compute.cmake)
tensorheap_add_folders()
