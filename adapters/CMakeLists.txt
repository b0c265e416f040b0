# One optional target per runtime. A folder whose library is missing skips itself.
tensorheap_add_folders()
