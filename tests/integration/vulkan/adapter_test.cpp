// The Vulkan adapter, on `host` memory; and in the VM, where the driver imports them, on dma-bufs.
#include <sys/eventfd.h>

#include <set>

#include "integration/vulkan/fixture.hpp"

namespace tensorheap::testing {
namespace {

using ::testing::HasSubstr;

constexpr std::uint32_t words = 3000;
constexpr std::uint32_t one_in_each_byte = 0x01010101;
const Blob all_words{4 * words};

class OnEachHeap : public WithVulkan, public ::testing::WithParamInterface<std::string> {
 protected:
  OnEachHeap() {
    // Lavapipe 25.0 lists its modifiers only in the older of two structures, and the layer reads
    // the newer. So it takes an image with a modifier for one that cannot be copied from.
    if (GetParam() == "host") return;
    setenv("VK_LAYER_MESSAGE_ID_FILTER", "VUID-vkCmdCopyImageToBuffer-srcImage-01998", 1);
  }

  Buffer allocate(const Layout& layout, const Needs& needs = {}) {
    return must(client.allocate(layout, {.heap = GetParam(), .needs = needs}));
  }
};

TEST_P(OnEachHeap, AShaderSeesWhatIsWrittenAfterTheImport) {
  Buffer from = allocate(all_words, gpu->importer.buffer_needs());
  const Buffer to = allocate(all_words, gpu->importer.buffer_needs());
  EXPECT_EQ(must(gpu->importer.route(from)),
            GetParam() == "host" ? vulkan::Route::host_pointer : vulkan::Route::dma_buf);
  for (int value = 1; value < 5; ++value) {
    fill_with(from, value);
    must(add(from, to, words, one_in_each_byte).wait(patience));
    EXPECT_EQ(last_byte(to), value + 1);
  }
  EXPECT_EQ(gpu->importer.allocations(), 2);
}

TEST_P(OnEachHeap, AThousandFramesAreImportedOnceForEachBuffer) {
  Client camera = daemon.connect();
  Publisher publisher = must(camera.publish("s", all_words, {.heap = GetParam()}));
  Subscriber subscriber = must(client.subscribe("s"));
  std::set<std::string> pool;
  for (int frame = 0; frame < 1000; ++frame) {
    must(must(publisher.acquire(patience)).send());
    const Frame received = must(subscriber.receive(patience));
    must(gpu->importer.buffer(received));
    pool.insert(received.id());
  }
  EXPECT_EQ(gpu->importer.allocations(), pool.size());
}

TEST_P(OnEachHeap, EachPlaneIsAnImageWithItsStride) {
  Buffer nv12 = allocate(Image{"NV12", 100, 50}, gpu->importer.image_needs());
  const Buffer copy = allocate(Blob{100 * 50});
  const auto images = must(gpu->importer.images(nv12, VK_IMAGE_USAGE_TRANSFER_SRC_BIT));
  ASSERT_EQ(images.size(), 2);
  EXPECT_EQ(images[1].format, VK_FORMAT_R8G8_UNORM);
  for (std::size_t index = 0; index < images.size(); ++index) {
    std::vector<std::byte> expected;
    {
      const WriteView view = must(nv12.write());
      for (std::size_t row = 0; row < view.plane(index).rows; ++row) {
        for (std::byte& sample : view.plane(index).row(row)) {
          sample = expected.emplace_back(static_cast<std::byte>(expected.size() % 251 + index));
        }
      }
    }
    const VkBuffer target = must(gpu->importer.buffer(copy)).buffer;
    vulkan::Work work = must(gpu->begin(gpu->lanes[0]));
    must(work.use(nv12));
    must(work.use(copy));
    const VkBufferImageCopy region{
        .imageSubresource = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 0, 1},
        .imageExtent = {images[index].visible.width, images[index].visible.height, 1}};
    vkCmdCopyImageToBuffer(gpu->lanes[0].commands, images[index].image, VK_IMAGE_LAYOUT_GENERAL,
                           target, 1, &region);
    must(work.submit(gpu->device.queue()));
    must(work.wait(patience));
    EXPECT_TRUE(std::ranges::equal(must(copy.read()).bytes().first(expected.size()), expected))
        << index;
  }
  const std::uint64_t allocations = gpu->importer.allocations();
  must(gpu->importer.images(nv12, VK_IMAGE_USAGE_TRANSFER_SRC_BIT));
  EXPECT_EQ(gpu->importer.allocations(), allocations);
}

TEST_P(OnEachHeap, TheWorksFenceGoesWithTheFrameAndBackWithTheInput) {
  Publisher camera = must(client.publish("in", all_words, {.heap = GetParam()}));
  Publisher stage = must(client.publish("out", all_words, {.heap = GetParam()}));
  Subscriber inputs = must(client.subscribe("in"));
  Subscriber outputs = must(client.subscribe("out"));
  for (int value = 0; value < 20; ++value) {
    send_filled(camera, value);
    Frame input = must(inputs.receive(patience));
    OutgoingFrame output = must(stage.acquire(patience));
    vulkan::Work work = add(input, output, words, one_in_each_byte);
    must(output.send({.fence = must(work.fence()).get()}));
    input.release(must(work.fence()));
    EXPECT_EQ(last_byte(must(outputs.receive(patience))), value + 1);
    must(work.wait(patience));
  }
}

TEST_P(OnEachHeap, ABufferMayGoBeforeItsWorkIsDoneOrAfterTheDevice) {
  const Buffer stays = allocate(all_words);
  const vulkan::Work work = add(allocate(all_words), stays, words, one_in_each_byte);
  EXPECT_TRUE(must(work.done()));
  gpu.reset();
  EXPECT_EQ(last_byte(stays), 1);
  EXPECT_TRUE(must(work.done()));
}

INSTANTIATE_TEST_SUITE_P(Vulkan, OnEachHeap,
                         ::testing::ValuesIn(std::getenv("TENSORHEAP_VM") == nullptr
                                                 ? std::vector<std::string>{"host"}
                                                 : std::vector<std::string>{"dma:system"}));

using Vulkan = WithVulkan;

TEST_F(Vulkan, TheValidationLayerIsAwake) {
  complaint = HasSubstr("VUID-");
  const VkBufferCreateInfo empty{VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO};
  VkBuffer buffer = VK_NULL_HANDLE;
  vkCreateBuffer(gpu->device.info().device, &empty, nullptr, &buffer);
  vkDestroyBuffer(gpu->device.info().device, buffer, nullptr);
}

TEST_F(Vulkan, AFenceThatIsNoSyncFileIsWaitedForBeforeTheWork) {
  Publisher publisher = must(client.publish("s", all_words));
  Subscriber subscriber = must(client.subscribe("s"));
  const UniqueFd fence(eventfd(0, EFD_CLOEXEC));
  send_filled(publisher, 1, {.fence = fence.get()});
  const Frame frame = must(subscriber.receive(patience));
  vulkan::Work work = must(gpu->begin(gpu->lanes[0]));
  EXPECT_EQ(code_of(work.use(frame, a_moment)), Code::timeout);
  eventfd_write(fence.get(), 1);
  EXPECT_EQ(message_of(work.use(frame, patience)), "no error");
}

TEST_F(Vulkan, KeptWeightsOnTheGpuOutliveTheirWriterAndTheDaemon) {
  Buffer host = must(client.allocate(all_words));
  fill_with(host, 5);
  {
    Client writer = daemon.connect();
    Buffer weights = must(writer.keep("weights", all_words, {.heap = "vulkan:0"}));
    must(add(host, weights, words, one_in_each_byte).wait(patience));
    must(weights.commit());
  }
  daemon.crash();
  const Buffer weights = must(client.open_kept("weights"));
  EXPECT_EQ(must(gpu->importer.route(weights)), vulkan::Route::opaque_fd);
  must(add(weights, host, words, one_in_each_byte).wait(patience));
  EXPECT_EQ(last_byte(host), 7);
}

TEST_F(Vulkan, AMissingExtensionOrDeviceIsNamed) {
  const auto with_only = [&](std::vector<const char*> extensions) {
    vulkan::DeviceInfo info = gpu->device.info();
    info.extensions = std::move(extensions);
    return vulkan::Importer::create(info);
  };
  EXPECT_THAT(message_of(with_only({})), HasSubstr("VK_EXT_external_memory_host"));
  EXPECT_THAT(message_of(must(with_only({VK_KHR_EXTERNAL_MEMORY_FD_EXTENSION_NAME}))
                             .buffer(must(client.allocate(1)))),
              HasSubstr("VK_EXT_external_memory_host is missing"));
  EXPECT_THAT(message_of(must(with_only({VK_EXT_EXTERNAL_MEMORY_HOST_EXTENSION_NAME}))
                             .buffer(must(client.allocate(1, {.heap = "vulkan:0"})))),
              HasSubstr("VK_KHR_external_memory_fd is missing"));
  EXPECT_THAT(message_of(vulkan::OwnDevice::open(99)), HasSubstr("no Vulkan device 99"));
}

}  // namespace
}  // namespace tensorheap::testing
