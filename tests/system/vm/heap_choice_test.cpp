// Which heap a request gets, and what happens when that one runs dry.
#include <fcntl.h>
#include <sys/ioctl.h>

#include <libdrm/drm.h>

#include "system/vm/drivers.hpp"
#include "unit/heaps/helpers.hpp"

namespace tensorheap::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::SizeIs;

using HeapChoice = InVm;
using Cma = OnFullKernel;

constexpr uid_t nobody = 65534;

std::string heap_for(Client& client, const Needs& needs) {
  const auto buffer = client.allocate(1 << 20, {.needs = needs});
  return buffer ? buffer->heap() : buffer.error().message;
}

TEST_F(HeapChoice, TheCheapestThatSuitsIsTakenAndThenTheNextThatSuits) {
  const Daemon daemon("heaps.'dma:system'.limit = '1M'");
  Client client = daemon.connect({.cache_bytes = 0});
  EXPECT_EQ(heap_for(client, {}), "host");
  const Buffer first =
      must(client.allocate(1 << 20, {.name = "input", .needs = {.dma_buf = true}}));
  EXPECT_EQ(exporter_of(first), "system");
  EXPECT_THAT(fdinfo(must(first.fd())), HasSubstr(concat("th:", first.id(), ":input")));
  EXPECT_EQ(heap_for(client, {.dma_buf = true}), "udmabuf");
  EXPECT_EQ(code_of(client.allocate(1, {.heap = "dma:system"})), Code::exhausted);

  // The system heap would answer this by waking the OOM killer.
  EXPECT_FALSE(client.allocate(std::uint64_t{1} << 40, {.needs = {.dma_buf = true}}));
  EXPECT_EQ(must(client.allocate(1, {.heap = "drm:card0"})).heap(), "drm:card0");
  const UniqueFd compositor(open("/dev/dri/card0", O_RDWR | O_CLOEXEC));
  EXPECT_EQ(ioctl(compositor.get(), DRM_IOCTL_SET_MASTER, nullptr), 0);
}

TEST_F(HeapChoice, WithOnlyTheSystemHeapsNeedsAreMetOrRefusedButNeverBroken) {
  const HeapNames names({"system", "system-uncached"});
  const Daemon daemon;
  Client client = daemon.connect();
  const auto refused = client.allocate(1, {.needs = {.below_4gib = true}});
  EXPECT_EQ(code_of(refused), Code::no_suitable_heap);
  EXPECT_THAT(message_of(refused), AllOf(HasSubstr("below 4 GiB"), HasSubstr("dma:system "),
                                         HasSubstr("dma:system-uncached")));

  EXPECT_EQ(heap_for(client, {.dma_buf = true, .cpu = CpuAccess::read}), "dma:system");
  Buffer uncached =
      must(client.allocate(1 << 20, {.needs = {.caching = Caching::prefer_uncached}}));
  EXPECT_EQ(uncached.heap(), "dma:system-uncached");
  EXPECT_FALSE(uncached.traits().cached);
  take_syncs();
  fill_with(uncached, 1);
  // A sync also waits for devices, and drains the CPU's write buffers.
  EXPECT_THAT(take_syncs(), SizeIs(2));
}

TEST_F(HeapChoice, WhoPrefersUncachedButGetsCachedIsToldAndGetsSyncs) {
  const Daemon daemon("heaps.'drm:card0'.enabled = false\nheaps.'drm:card1'.enabled = false");
  Client client = daemon.connect();
  Buffer buffer =
      must(client.allocate(1, {.needs = {.dma_buf = true, .caching = Caching::prefer_uncached}}));
  EXPECT_TRUE(buffer.traits().cached);
  take_syncs();
  fill_with(buffer, 1);
  EXPECT_THAT(take_syncs(), SizeIs(2));
}

TEST_F(HeapChoice, ContiguousWorksWhateverTheHeapIsCalledAndNeverFallsBackToOtherMemory) {
  const HeapNames names(
      {"system", "linux,cma", "reserved", "default-pool", "default_cma_region", "acme"});
  const Daemon daemon(R"([heaps]
    "dma:linux,cma".limit = "1M"
    "dma:reserved".limit = "1M"
    "dma:default-pool".limit = "1M"
    "dma:default_cma_region".limit = "1M"
    "dma:acme" = { limit = "1M", contiguous = true })");
  Client client = daemon.connect();
  std::vector<Buffer> held;
  std::vector<std::string> used;
  while (auto buffer = client.allocate(1 << 20, {.needs = {.contiguous = true}})) {
    used.push_back(held.emplace_back(std::move(*buffer)).heap());
  }
  EXPECT_THAT(used,
              ::testing::UnorderedElementsAre("dma:linux,cma", "dma:reserved", "dma:default-pool",
                                              "dma:default_cma_region", "dma:acme"));
}

TEST_F(HeapChoice, VendorsNamesAreUnderstood) {
  const HeapNames names({"system", "system-uncached-dma32", "secure-video"});
  ASSERT_EQ(symlink("system", "/dev/dma_heap/vidbuf_cached"), 0);
  EXPECT_EQ(
      find_heap("dma:system-uncached-dma32")->info().traits,
      (Traits{
          .kind = MemoryKind::dma_buf, .below_4gib = true, .cached = false, .needs_sync = true}));
  EXPECT_THAT(find_heap("dma:vidbuf_cached")->info().unusable, HasSubstr("Use dma:system"));
  EXPECT_THAT(find_heap("dma:secure-video")->info().unusable, HasSubstr("CPU cannot touch"));
}

TEST_F(HeapChoice, OnlyTheDaemonNeedsTheNodeAndItSaysWhenItCannotOpenIt) {
  const Daemon& daemon = common_daemon();
  ASSERT_EQ(chmod(daemon.dir().c_str(), 0755), 0);
  EXPECT_TRUE(OtherProcess([&] {
                ASSERT_EQ(setuid(nobody), 0);
                Client client = daemon.connect();
                Buffer buffer = must(client.allocate(100, {.heap = "dma:system"}));
                fill_with(buffer, 3);
                EXPECT_EQ(last_byte(buffer), 3);
                EXPECT_THAT(find_heap("dma:system")->info().unusable,
                            AllOf(HasSubstr("/dev/dma_heap/system"), HasSubstr("mode 0600"),
                                  HasSubstr("udev rules")));
              }).passed());
}

// With a limit above its size, it is the kernel that refuses and not the ledger.
constexpr const char* generous_limit = "heaps.'dma:reserved'.limit = '1G'";

TEST_F(Cma, ExhaustionIsAnErrorTheDaemonGoesOnAndEveryDmaBufComesBack) {
  for (const char* config : {"", generous_limit}) {
    const Daemon daemon(config);
    Client hog = daemon.connect({.name = "hog"});
    Client camera = daemon.connect();
    const int before = dma_bufs_in_kernel();
    const AllocateOptions contiguous{.name = "frame", .needs = {.contiguous = true}};
    std::vector<Buffer> held;
    while (auto buffer = hog.allocate(4 << 20, contiguous)) held.push_back(std::move(*buffer));
    ASSERT_GE(held.size(), 12);
    EXPECT_EQ(exporter_of(held.back()), "reserved");
    EXPECT_EQ(dma_bufs_in_kernel(), before + static_cast<int>(held.size()));

    const auto refused = camera.allocate(4 << 20, contiguous);
    EXPECT_EQ(code_of(refused), Code::exhausted);
    EXPECT_THAT(message_of(refused),
                AllOf(HasSubstr("4.0 MiB"), HasSubstr("dma:reserved"), HasSubstr("is free"),
                      HasSubstr(concat("hog (pid ", getpid(), ") ", held.size() * 4, ".0 MiB"))));
    EXPECT_EQ(heap_for(camera, {.dma_buf = true}), "dma:system");
    must(camera.release_all());

    held.clear();
    EXPECT_TRUE(eventually([&] { return dma_bufs_in_kernel() == before; }));
    EXPECT_EQ(message_of(camera.allocate(4 << 20, contiguous)), "no error");
  }
}

TEST_F(Cma, RunningDryAtTheFourthBufferOfAPoolLeavesNothingAllocated) {
  const Daemon daemon(generous_limit);
  Client hog = daemon.connect({.name = "hog"});
  Client camera = daemon.connect();
  const Buffer held = must(hog.allocate(34 << 20, {.heap = "dma:reserved"}));
  const PublishOptions six{.hold = 6, .needs = {.contiguous = true}};
  const auto refused = camera.publish("s", Blob{8 << 20}, six);
  EXPECT_EQ(code_of(refused), Code::exhausted);
  EXPECT_THAT(message_of(refused),
              AllOf(HasSubstr("dma:reserved"), HasSubstr("8.0 MiB"), HasSubstr("hog")));
  EXPECT_TRUE(eventually([] { return dma_bufs_in_kernel() == 1; }));
  must(hog.release_all());
  EXPECT_EQ(message_of(camera.publish("s", Blob{8 << 20}, six)), "no error");
}

TEST_F(Cma, ALatecomerThatNeedsItMovesAStreamThere) {
  const Daemon& daemon = common_daemon();
  Client client = daemon.connect();
  Publisher publisher = must(client.publish("s", Image{"NV12", 640, 360}));
  Subscriber subscriber = must(client.subscribe("s", {.needs = {.contiguous = true}}));
  send_filled(publisher, 1);
  EXPECT_EQ(exporter_of(must(subscriber.receive(patience))), "reserved");
}

}  // namespace
}  // namespace tensorheap::testing
