tensorheap_add_folders()
