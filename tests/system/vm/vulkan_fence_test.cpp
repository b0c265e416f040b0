// Lavapipe's own fences have always signalled, so a late one comes from vgem.
#include "integration/vulkan/fixture.hpp"
#include "system/vm/drivers.hpp"

namespace tensorheap::testing {
namespace {

using VulkanFences = WithVulkan;

TEST_F(VulkanFences, ALateOneHoldsTheShaderBackAndNotItsThread) {
  Publisher publisher = must(client.publish("s", Blob{4096}, {.heap = "dma:system"}));
  Subscriber subscriber = must(client.subscribe("s"));
  const Buffer result = must(client.allocate(4096, {.heap = "dma:system"}));
  // The shader is compiled on first use, which can take longer than vgem lets a fence last.
  must(add(result, result, 1024, 0).wait(patience));

  OutgoingFrame outgoing = must(publisher.acquire(patience));
  const std::span<std::byte> bytes = must(outgoing.map());
  const Fence fence;
  must(outgoing.send({.fence = fence.fd()}));
  const Frame frame = must(subscriber.receive(patience));
  const vulkan::Work work = add(frame, result, 1024, 0);
  EXPECT_EQ(code_of(work.wait(10 * a_moment)), Code::timeout);

  // As the device would that the fence stands for.
  std::ranges::fill(bytes, std::byte{9});
  fence.signal();
  must(work.wait(patience));
  EXPECT_EQ(last_byte(result), 9);
}

}  // namespace
}  // namespace tensorheap::testing
