"""Prints what kind of memory the first buffer from tensorheapsrc is, and its inode. It then keeps
only a slice of that memory, and prints the slice's first byte for each line on standard input."""

import ctypes
import os
import sys

gst = ctypes.CDLL("libgstreamer-1.0.so.0")
allocators = ctypes.CDLL("libgstallocators-1.0.so.0")
app = ctypes.CDLL("libgstapp-1.0.so.0")


def pointer(function, *arguments):
    function.restype = ctypes.c_void_p
    return ctypes.c_void_p(function(*arguments))


gst.gst_init(None, None)
description = b"tensorheapsrc stream=video ! appsink name=end drop=1 max-buffers=1 sync=0"
pipeline = pointer(gst.gst_parse_launch, description, None)
gst.gst_element_set_state(pipeline, 4)  # GST_STATE_PLAYING
sink = pointer(gst.gst_bin_get_by_name, pipeline, b"end")
sample = pointer(app.gst_app_sink_pull_sample, sink)
buffer = pointer(gst.gst_sample_get_buffer, sample)
memory = pointer(gst.gst_buffer_peek_memory, buffer, 0)

assert allocators.gst_is_fd_memory(memory)
kind = "dma-buf" if allocators.gst_is_dmabuf_memory(memory) else "fd"
inode = os.fstat(allocators.gst_fd_memory_get_fd(memory)).st_ino

copy_memory, size = 1 << 3, ctypes.c_size_t
part = pointer(gst.gst_buffer_copy_region, buffer, copy_memory, size(16), size(16))
gst.gst_mini_object_unref(sample)
print(kind, inode, flush=True)
for _ in sys.stdin:
    byte = ctypes.c_uint8()
    gst.gst_buffer_extract(part, size(0), ctypes.byref(byte), size(1))
    print(byte.value, flush=True)
