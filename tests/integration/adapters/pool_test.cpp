#include "tensorheap/pool.hpp"

#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <barrier>
#include <cstring>
#include <map>
#include <mutex>
#include <random>
#include <thread>

#include "support/android/stand_in.hpp"
#include "support/daemon.hpp"

namespace tensorheap::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr std::size_t mib = 1 << 20;

class PoolTest : public ::testing::Test {
 public:
  std::unique_ptr<Pool> make(PoolOptions options = {.buffer_size = mib}) {
    return must(Pool::create(client, std::move(options)));
  }
  std::string refusal(void* address) { return pool->release(address).error().message; }

  Daemon daemon;
  Client client = daemon.connect();
  std::unique_ptr<Pool> pool = make();
};

std::size_t random_size(std::mt19937& random) {
  return random() % (std::size_t{2} << random() % 18);
}

TEST_F(PoolTest, RandomUseAgreesWithAModel) {
  std::mt19937 random(1);
  std::map<std::byte*, std::size_t> live;
  std::vector<std::byte*> order;
  std::uint64_t in_use = 0;
  std::uint64_t peak = 0;
  for (int step = 0; step < 20000; ++step) {
    const bool growing = step / 2500 % 2 == 0;
    if (order.empty() || random() % 100 < (growing ? 60 : 38)) {
      const std::size_t size = random_size(random);
      const std::size_t alignment = std::size_t{1} << random() % (step % 8 == 0 ? 17 : 7);
      auto* address = static_cast<std::byte*>(must(pool->try_allocate(size, alignment)));
      ASSERT_EQ(reinterpret_cast<std::uintptr_t>(address) % alignment, 0U);
      const auto [place, is_new] = live.emplace(address, size);
      ASSERT_TRUE(is_new);
      ASSERT_TRUE(std::next(place) == live.end() || address + size <= std::next(place)->first);
      ASSERT_TRUE(place == live.begin() ||
                  std::prev(place)->first + std::prev(place)->second <= address);
      order.push_back(address);
      peak = std::max(peak, in_use += size);
    } else {
      std::swap(order[random() % order.size()], order.back());
      must(pool->release(order.back()));
      ASSERT_EQ(code_of(pool->release(order.back())), Code::invalid_argument);
      in_use -= live.extract(order.back()).mapped();
      order.pop_back();
    }
    ASSERT_EQ(pool->stats().bytes_in_use, in_use);
    ASSERT_EQ(pool->stats().peak_bytes_in_use, peak);
    if (step % 1000 == 0) {
      std::map<std::byte*, std::size_t> listed;
      for (const Leak& leak : pool->leak_check()) {
        listed.emplace(static_cast<std::byte*>(leak.address), leak.size);
      }
      ASSERT_EQ(listed, live);
      pool->trim();
    }
  }
  for (std::byte* address : order) must(pool->release(address));
  pool->trim();
  EXPECT_EQ(pool->stats().bytes_reserved, 0U) << "free pages must merge again";
}

TEST_F(PoolTest, AnyPointerResolvesToItsBytesInTheFd) {
  for (const std::size_t size : {std::size_t{100}, std::size_t{70000}, 3 * mib}) {
    char* last = static_cast<char*>(must(pool->try_allocate(size))) + size - 1;
    *last = 'x';
    const PoolLocation place = must(pool->locate(last));
    char read = 0;
    ASSERT_EQ(pread(place.fd, &read, 1, static_cast<off_t>(place.offset)), 1);
    EXPECT_EQ(read, 'x');
    EXPECT_EQ(place.buffer->name(), "pool");
    EXPECT_EQ(must(pool->write(last)).data() + place.offset, static_cast<void*>(last));
  }
  EXPECT_EQ(code_of(pool->locate(&daemon)), Code::not_found);
}

TEST_F(PoolTest, AlignmentHoldsForOffsetsAndInOtherClients) {
  Client other = daemon.connect();
  for (const std::size_t alignment : {64, 256, 4096, 65536, 1 << 21}) {
    must(pool->try_allocate(1));
    const PoolLocation place = must(pool->locate(must(pool->try_allocate(100, alignment))));
    const Buffer same = must(other.open(must(place.buffer->share())));
    EXPECT_EQ(place.offset % alignment, 0U);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(must(same.read()).data()) % alignment, 0U);
  }
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(must(pool->try_allocate(1, 8 * mib))) % (8 * mib), 0U);
}

TEST_F(PoolTest, TheNeedsAlignEveryAllocation) {
  pool = make({.needs = {.address_alignment = 512}, .buffer_size = mib});
  for (int count = 0; count < 3; ++count) {
    EXPECT_EQ(must(pool->locate(must(pool->try_allocate(1, 1)))).offset % 512, 0U);
  }
}

TEST_F(PoolTest, BadPointersAreNamedAndChangeNothing) {
  auto other = make();
  for (const std::size_t size : {48, 100000}) {
    char* kept = static_cast<char*>(must(pool->try_allocate(size)));
    void* freed = must(pool->try_allocate(size));
    must(pool->release(freed));
    EXPECT_THAT(refusal(freed), HasSubstr("already released"));
    EXPECT_THAT(refusal(kept + 16), HasSubstr("16 bytes into an allocation"));
    EXPECT_THAT(refusal(kept + size / 2), HasSubstr("into an allocation"));
    EXPECT_THAT(refusal(must(other->try_allocate(size))), HasSubstr("not from this pool"));
    EXPECT_THAT(refusal(&other), HasSubstr("not from this pool"));
    EXPECT_EQ(pool->stats().bytes_in_use, size);
    must(pool->release(kept));
  }
  must(pool->release(nullptr));
}

TEST_F(PoolTest, BadRequestsAreRefused) {
  EXPECT_EQ(code_of(pool->try_allocate(8, 0)), Code::invalid_argument);
  EXPECT_EQ(code_of(pool->try_allocate(8, 48)), Code::invalid_argument);
  EXPECT_EQ(code_of(pool->try_allocate(SIZE_MAX)), Code::too_large);
  EXPECT_EQ(code_of(pool->try_allocate(8, std::size_t{1} << 63)), Code::too_large);
  EXPECT_EQ(code_of(Pool::create(client, {.buffer_size = 100})), Code::invalid_argument);
  EXPECT_EQ(code_of(Pool::create(client, {.heap = "nowhere"})), Code::unknown_heap);
  EXPECT_EQ(code_of(Pool::create(client, {.devices = {"nothing"}})), Code::unknown_device);
  EXPECT_EQ(pool->stats().peak_bytes_in_use, 0U);
}

TEST_F(PoolTest, WorksAsAMemoryResource) {
  std::vector<std::string> errors;
  pool = make({.max_size = mib, .on_error = [&](const Error& e) { errors.push_back(e.message); }});
  {
    std::pmr::map<int, std::pmr::string> words(pool.get());
    for (int key = 0; key < 100; ++key) words[key] = "longer than a string keeps in place";
    must(pool->locate(words[99].data()));
  }
  EXPECT_THAT(pool->leak_check(), IsEmpty());
  EXPECT_THAT([&] { return pool->allocate(2 * mib); },
              ::testing::ThrowsMessage<std::bad_alloc>(HasSubstr("max_size is 1.0 MiB")));
  EXPECT_THAT(errors, IsEmpty());
  pool->deallocate(&errors, 8);
  EXPECT_THAT(errors, ::testing::ElementsAre(HasSubstr("not from this pool")));
}

TEST_F(PoolTest, DetachedAllocationsEscapeTrackingAndOutliveThePool) {
  DetachedAllocation small = must(pool->allocate_detached(100));
  DetachedAllocation large = must(pool->detach(must(pool->try_allocate(50000))));
  void* tracked = must(pool->try_allocate(100));
  std::memset(small.data(), 1, small.size());
  ASSERT_EQ(pool->leak_check().size(), 1U);
  EXPECT_THAT(to_string(pool->leak_check()[0]), HasSubstr("100 bytes at offset"));
  EXPECT_THAT(refusal(small.data()), HasSubstr("detached"));

  pool->release_all();
  EXPECT_THAT(pool->leak_check(), IsEmpty());
  EXPECT_THAT(refusal(tracked), HasSubstr("already released"));
  EXPECT_EQ(pool->stats().bytes_in_use, 50100U);
  large.release();
  EXPECT_EQ(pool->stats().bytes_in_use, 100U);

  pool.reset();
  EXPECT_EQ(std::ranges::count(small.bytes(), std::byte{1}), 100);
  EXPECT_GE(must(small.locate()).fd, 0);
}

TEST_F(PoolTest, BuffersStayFewAndLeaveRoomToOverread) {
  for (int count = 0; count < 8000; ++count) {
    const PoolLocation place = must(pool->locate(must(pool->try_allocate(4096))));
    ASSERT_LE(place.offset + 4096 + 64, place.buffer->size());
  }
  EXPECT_LE(pool->stats().buffers, 10U);
}

TEST(Pool, AtItsQuotaItTradesEmptyBuffersAndThenSaysWhy) {
  const Daemon daemon("[quotas.per_client]\nbytes = \"4 MiB\"\n");
  Client client = daemon.connect();
  const auto pool = must(Pool::create(client, {.buffer_size = 2 * mib}));
  void* large = must(pool->try_allocate(3 * mib));
  EXPECT_EQ(code_of(pool->try_allocate(2 * mib)), Code::quota_exceeded);
  must(pool->try_allocate(100));
  must(pool->release(large));
  must(pool->try_allocate(2 * mib));
}

// That preset's daemon is the release one, which cannot load a stand-in that is built for TSan.
#ifndef __SANITIZE_THREAD__
TEST(Pool, CanBeMadeOfHardwareBuffers) {
  offer_stand_ins_to_daemons();
  const Daemon daemon;
  Client client = daemon.connect();
  Client other = daemon.connect();
  const auto pool = must(Pool::create(client, {.heap = "ahwb", .buffer_size = mib}));
  for (const std::size_t size : {std::size_t{100}, 2 * mib}) {
    auto* address = static_cast<std::byte*>(must(pool->try_allocate(size)));
    *address = std::byte{7};
    const PoolLocation place = must(pool->locate(address));
    EXPECT_EQ(place.fd, -1);
    EXPECT_NE(place.buffer->hardware_buffer(), nullptr);
    const Buffer same = must(other.open(must(place.buffer->share())));
    EXPECT_EQ(must(same.read()).data()[place.offset], std::byte{7});
  }
}
#endif

TEST_F(PoolTest, ThreadsReleaseEachOthersAllocations) {
  struct Filled {
    unsigned char* bytes = nullptr;
    std::size_t size = 0;
  };
  struct Place {
    std::mutex mutex;
    Filled filled;
  };
  std::vector<Place> places(64);
  const auto work = [&](unsigned seed) {
    std::mt19937 random(seed);
    for (int step = 0; step < 20000; ++step) {
      const std::size_t size = 1 + random_size(random) % 40000;
      Filled mine{static_cast<unsigned char*>(must(pool->try_allocate(size))), size};
      mine.bytes[0] = mine.bytes[size - 1] = static_cast<unsigned char>(size);
      {
        Place& place = places[random() % places.size()];
        const std::lock_guard guard(place.mutex);
        std::swap(mine, place.filled);
      }
      if (mine.bytes == nullptr) continue;
      ASSERT_EQ(mine.bytes[0], mine.size % 256);
      ASSERT_EQ(mine.bytes[mine.size - 1], mine.size % 256);
      must(pool->release(mine.bytes));
      if (step % 2000 == 0) pool->trim();
    }
  };
  {
    std::vector<std::jthread> threads;
    for (const unsigned seed : {1, 2, 3, 4}) threads.emplace_back(work, seed);
  }
  std::uint64_t left = 0;
  for (const Place& place : places) left += place.filled.size;
  EXPECT_EQ(pool->stats().bytes_in_use, left);
  EXPECT_EQ(pool->stats().allocations, 80000U);
  EXPECT_EQ(pool->leak_check().size(), places.size());
}

TEST_F(PoolTest, ThePeakIsExactAcrossThreads) {
  std::barrier all_allocated(4);
  const auto work = [&] {
    for (int round = 0; round < 20; ++round) {
      std::vector<void*> held(1000);
      for (void*& address : held) address = must(pool->try_allocate(100));
      all_allocated.arrive_and_wait();
      for (void* address : held) must(pool->release(address));
    }
  };
  {
    const std::array threads{std::jthread(work), std::jthread(work), std::jthread(work),
                             std::jthread(work)};
  }
  EXPECT_EQ(pool->stats().peak_bytes_in_use, 400000U);
  EXPECT_EQ(pool->stats().bytes_in_use, 0U);
}

TEST_F(PoolTest, IsInertInAForkedChild) {
  void* parents = must(pool->try_allocate(64));
  must(pool->release(must(pool->try_allocate(64))));
  const pid_t child = fork();
  if (child == 0) {
    const bool inert = code_of(pool->try_allocate(64)) == Code::forked &&
                       code_of(pool->release(parents)) == Code::forked;
    pool.reset();
    _exit(inert ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  must(pool->release(parents));
}

}  // namespace
}  // namespace tensorheap::testing
