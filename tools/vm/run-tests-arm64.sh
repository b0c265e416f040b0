#!/bin/sh
# The tests of the arm64 guest, whose kernels have udmabuf, vgem and vivid, but no dma-heap.
PATH=$PWD/build/arm64/bin:$PATH
page=$(awk '/^KernelPageSize/ { print $2; exit }' /proc/self/smaps)
echo "Linux $(uname -r) on $(uname -m), with pages of $page KiB"
status=0
heaps_test --gtest_color=no || status=1
vm_test --gtest_color=no --gtest_filter='Capture.*-*SystemHeap*' || status=1
sum=$(tensorheap run -- sh -c 'consumer_pipeline send & consumer_pipeline receive && wait $!')
echo "a pipeline of two processes: $sum"
[ "$sum" = "sum 5050, doubled 10100" ] || status=1
exit "$status"
