#include <fcntl.h>
#include <sys/mman.h>

#include <future>

#include "fixture.hpp"

namespace tensorheap::testing {

using Buffers = WithDaemon;

UniqueFd sealed_memfd(off_t size) {
  UniqueFd fd(memfd_create("made-elsewhere", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  EXPECT_EQ(ftruncate(fd.get(), size), 0);
  fcntl(fd.get(), F_ADD_SEALS, F_SEAL_SHRINK);
  return fd;
}

TEST_F(Buffers, TensorKeepsItsLayoutAndHasRoomPastItsEnd) {
  const Tensor tensor{{2, 2048}, DType::int8, {}, {{0.5F, 0.25F}, {-3, 4}, 0}};
  const Buffer buffer = must(client.allocate(tensor, {.name = "weights"}));
  const Buffer opened = must(other.open(must(buffer.share())));
  EXPECT_EQ(std::get<Tensor>(opened.layout()).quantization, tensor.quantization);
  EXPECT_THAT(std::get<Tensor>(opened.layout()).strides, ElementsAre(2048, 1));
  EXPECT_EQ(opened.name(), "weights");
  EXPECT_EQ(opened.size(), 4096);
  EXPECT_GE(opened.capacity(), 4096 + 64);
}

TEST_F(Buffers, HostPagesAreCommittedByAllocate) {
  const Buffer buffer = must(client.allocate(1 << 20));
  struct stat status{};
  ASSERT_EQ(fstat(must(buffer.fd()), &status), 0);
  EXPECT_EQ(status.st_blocks * 512, 1 << 20);
}

TEST_F(Buffers, SharingIsReadOnlyUnlessAsked) {
  Buffer buffer = must(client.allocate(100));
  fill(buffer, 7);
  Buffer reader = must(other.open(must(buffer.share())));
  EXPECT_EQ(first_byte(reader), 7);
  EXPECT_EQ(code_of(reader.write()), Code::read_only);
  EXPECT_EQ(code_of(reader.share({.writable = true})), Code::read_only);
  EXPECT_EQ(code_of(reader.set_used(1)), Code::read_only);
  Buffer writer = must(other.open(must(buffer.share({.writable = true}))));
  fill(writer, 9);
  EXPECT_EQ(first_byte(buffer), 9);
}

TEST_F(Buffers, GoesWithItsLastHandleInAnyClient) {
  Buffer buffer = must(client.allocate(100));
  const std::string token = must(buffer.share());
  Buffer once = must(other.open(token));
  Buffer twice = must(other.open(token));
  buffer.release();
  once.release();
  EXPECT_EQ(code_of(client.open(token)), Code::ok);
  twice.release();
  EXPECT_EQ(code_of(client.open(token)), Code::unknown_token);
}

TEST_F(Buffers, KeptTokenHoldsUntilItIsOpened) {
  const std::string token = must(must(client.allocate(100)).share({.keep = 1h}));
  client.close();
  EXPECT_EQ(code_of(other.open(token)), Code::ok);
  EXPECT_EQ(code_of(other.open(token)), Code::unknown_token);
}

TEST_F(Buffers, UsedSizeAndRegionsReachOtherHolders) {
  Buffer buffer = must(client.allocate(1000));
  must(buffer.set_used(10));
  must(buffer.set_regions({{"head", 16, Blob{984}}}));
  EXPECT_EQ(code_of(buffer.set_used(1001)), Code::invalid_argument);
  EXPECT_EQ(code_of(buffer.set_regions({{"tail", 17, Blob{984}}})), Code::invalid_argument);
  const Buffer opened = must(other.open(must(buffer.share())));
  EXPECT_EQ(opened.used(), 10);
  EXPECT_THAT(must(opened.regions()), ElementsAre(Region{"head", 16, Blob{984}}));
}

TEST_F(Buffers, ViewOutlivesItsBufferAndClient) {
  Buffer buffer = must(client.allocate(100));
  const std::string token = must(buffer.share());
  const WriteView view = must(buffer.write());
  client.close();
  view.data()[99] = std::byte{1};
  EXPECT_EQ(code_of(buffer.read()), Code::closed);
  EXPECT_EQ(code_of(client.allocate(1)), Code::closed);
  EXPECT_EQ(code_of(other.open(token)), Code::unknown_token);
}

TEST_F(Buffers, ReleaseAllFreesFdsAndLeavesTheClientUsable) {
  const auto before = open_fds();
  const Buffer buffer = must(client.allocate(100));
  std::ignore = must(client.allocate(10'000));
  must(client.release_all());
  EXPECT_EQ(open_fds(), before);
  EXPECT_EQ(code_of(buffer.fd()), Code::closed);
  EXPECT_EQ(code_of(other.open_id(buffer.id())), Code::not_found);
  EXPECT_EQ(code_of(client.allocate(100)), Code::ok);
}

TEST_F(Buffers, CacheReusesUnderANewIdAndZeroesOnRequest) {
  Buffer buffer = must(client.allocate(5000, {.name = "a"}));
  fill(buffer, 7);
  std::set<std::string> ids = {buffer.id()};
  const auto again = [&](const Layout& layout, const AllocateOptions& options) {
    buffer.release();
    buffer = must(client.allocate(layout, options));
    EXPECT_TRUE(ids.insert(buffer.id()).second);
    return first_byte(buffer);
  };
  EXPECT_EQ(again(Blob{5000}, {.name = "a"}), 7);
  EXPECT_EQ(again(Image{"RGB", 40, 40}, {.name = "b"}), 7);
  EXPECT_EQ(again(Blob{5000}, {.name = "c", .zero = true}), 0);
  fill(buffer, 7);
  EXPECT_EQ(again(Blob{5000}, {.name = "c", .zero = true}), 0);
  EXPECT_EQ(must(other.open_id(buffer.id())).name(), "c");
}

TEST_F(Buffers, CacheNeverReusesWhatOthersMaySee) {
  const std::vector<std::function<void(Buffer&)>> exposures = {
      [](Buffer& buffer) { must(buffer.fd()); }, [](Buffer& buffer) { must(buffer.share()); }};
  for (const auto& expose : exposures) {
    Buffer buffer = must(client.allocate(100, {.zero = true}));
    fill(buffer, 7);
    expose(buffer);
    buffer.release();
    EXPECT_EQ(first_byte(must(client.allocate(100))), 0);
  }
  Buffer viewed = must(client.allocate(100));
  const WriteView view = must(viewed.write());
  viewed.release();
  Buffer next = must(client.allocate(100));
  EXPECT_NE(must(next.write()).data(), view.data());
}

TEST(Cache, IsGivenUpWhenMemoryIsShort) {
  const Daemon daemon("[heaps.host]\nlimit = \"1M\"");
  Client client = daemon.connect();
  Client other = daemon.connect();
  std::ignore = must(client.allocate(600 << 10));
  std::ignore = must(client.allocate(900 << 10));
  EXPECT_EQ(code_of(other.allocate(900 << 10)), Code::exhausted);
  const Buffer next_call = must(client.allocate(1));
  EXPECT_EQ(code_of(other.allocate(900 << 10)), Code::ok);
}

TEST_F(Buffers, MappingsHonourAlignmentInEveryClient) {
  const Buffer buffer = must(client.allocate(100, {.needs = {.address_alignment = 1 << 21}}));
  const Buffer opened = must(other.open(must(buffer.share())));
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(must(buffer.map()).data()) % (1 << 21), 0);
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(must(opened.read()).data()) % (1 << 21), 0);
}

TEST_F(Buffers, ImportJoinsAnFdForEachPlane) {
  const UniqueFd luma = sealed_memfd(8192);
  const UniqueFd chroma = sealed_memfd(4096);
  ASSERT_EQ(pwrite(chroma.get(), "\x2a", 1, 0), 1);
  const std::array fds = {luma.get(), chroma.get()};
  const Buffer buffer = must(client.import_fds(fds, Image{"NV12", 64, 64}));
  const Buffer opened = must(other.open(must(buffer.share())));
  EXPECT_EQ(must(opened.read()).plane(1).row(0)[0], std::byte{42});
  EXPECT_EQ(must(opened.locate(8193)).offset, 1);
  EXPECT_EQ(code_of(client.import_fds(fds, Image{"NV12", 128, 128})), Code::layout_mismatch);
  EXPECT_EQ(code_of(client.import_fd(-1, Blob{1})), Code::invalid_argument);
}

TEST_F(Buffers, KeptBufferIsSeenOnlyOnceCommitted) {
  Buffer made = must(client.keep("model", Blob{100}));
  EXPECT_TRUE(made.created());
  EXPECT_EQ(code_of(other.keep("model", Blob{100}, {}, 10ms)), Code::timeout);
  auto waiter = std::async([&] { return first_byte(must(other.open_kept("model", patience))); });
  fill(made, 5);
  must(made.commit({.seal = true}));
  EXPECT_EQ(waiter.get(), 5);
  EXPECT_EQ(code_of(made.write()), Code::read_only);
  client.close();
  EXPECT_FALSE(must(other.keep("model", Blob{100})).created());
  must(other.remove("model"));
  EXPECT_EQ(code_of(other.open_kept("model")), Code::not_found);
}

TEST_F(Buffers, TextThatIsNotUtf8IsRefused) {
  EXPECT_EQ(code_of(client.allocate(1, {.name = "\xff"})), Code::invalid_argument);
  EXPECT_EQ(code_of(client.allocate(1, {.name = std::string("a\0b", 3)})), Code::invalid_argument);
  EXPECT_EQ(code_of(client.allocate(1, {.name = std::string(256, 'a')})), Code::too_large);
}

TEST_F(Buffers, ThreadsShareOneClient) {
  Buffer common = must(other.allocate(100));
  const std::string token = must(common.share());
  std::vector<std::jthread> threads;
  for (int value = 1; value <= 4; ++value) {
    threads.emplace_back([&, value] {
      for (int round = 0; round < 100; ++round) {
        Buffer own = must(client.allocate(1000 * (round % 7 + 1)));
        fill(own, value);
        // It fails if another thread's release has overtaken this one's open.
        EXPECT_EQ(code_of(must(client.open(token)).share()), Code::ok);
        EXPECT_EQ(first_byte(own), value);
      }
    });
  }
}

TEST_F(Buffers, ForkedChildNeitherUsesNorDisturbsTheParentsHandles) {
  Buffer buffer = must(client.allocate(100));
  const std::string token = must(buffer.share({.writable = true}));
  Publisher publisher = must(client.publish("stream", Blob{1}));
  Subscriber subscriber = must(client.subscribe("stream"));
  send_value(publisher, 1);
  Frame frame = must(subscriber.receive(0s));
  const int status = in_child([&] {
    const bool inert = code_of(client.allocate(1)) == Code::forked &&
                       code_of(buffer.read()) == Code::forked &&
                       code_of(publisher.acquire(0s)) == Code::forked &&
                       code_of(subscriber.receive(0s)) == Code::forked;
    frame.release();
    buffer.release();
    publisher.finish();
    subscriber = {};
    client = {};
    Client own = daemon.connect();
    Buffer opened = must(own.open(token));
    fill(opened, 3);
    return inert ? 0 : 1;
  });
  EXPECT_EQ(status, 0);
  EXPECT_EQ(first_byte(buffer), 3);
  EXPECT_EQ(code_of(other.open(token)), Code::ok);
  for (int value = 2; value < 20; ++value) send_value(publisher, value);
  EXPECT_EQ(first_byte(frame), 1);
  EXPECT_THAT(drain(subscriber), ElementsAre(16, 17, 18, 19));
}

TEST_F(Buffers, CallThatTimesOutIsUndone) {
  Client hasty = daemon.connect({.call_timeout = 200ms});
  daemon.stop();
  const auto publisher = hasty.publish("stream", Blob{1});
  kill(daemon.pid(), SIGCONT);
  ASSERT_EQ(code_of(publisher), Code::timeout);
  EXPECT_EQ(code_of(client.publish("stream", Blob{1})), Code::ok);
}

}  // namespace tensorheap::testing
