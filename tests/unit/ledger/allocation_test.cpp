// Plan, reserve, allocate and commit, on heaps that are slow, that fail, or that share RAM.
#include <future>
#include <semaphore>

#include "unit/ledger/scene.hpp"

namespace tensorheap::testing {
namespace {

using abi::Notice;

/// What a test sees of a heap, and does to it.
struct HeapControl {
  std::atomic<int> allocations = 0;
  /// Allocations fail once there have been so many.
  std::atomic<int> capacity = INT_MAX;
  /// The next allocation waits for `resume`.
  std::atomic<bool> blocks = false;
  std::binary_semaphore resume{0};
};

/// Host memory under another description.
class ControlledHeap : public heaps::Heap {
 public:
  ControlledHeap(heaps::HeapInfo info, HeapControl& control)
      : info_(std::move(info)), control_(control) {
    info_.traits = host_->info().traits;
  }

  [[nodiscard]] const heaps::HeapInfo& info() const override { return info_; }
  Result<heaps::Allocation> allocate(const heaps::Request& request) override {
    if (control_.blocks.exchange(false)) control_.resume.acquire();
    if (control_.allocations >= control_.capacity) return fail(Code::exhausted, "the heap is full");
    ++control_.allocations;
    return host_->allocate(request);
  }

 private:
  std::unique_ptr<heaps::Heap> host_ = std::move(host_heap()[0]);
  heaps::HeapInfo info_;
  HeapControl& control_;
};

class Allocation : public Scene {
 protected:
  using Reply = std::future<Result<std::string>>;

  void use_heaps(const std::vector<heaps::HeapInfo>& infos) {
    make_heaps = [this, infos] {
      Heaps all;
      for (const heaps::HeapInfo& info : infos) {
        all.push_back(std::make_unique<ControlledHeap>(info, controls[info.name]));
      }
      return all;
    };
    start();
  }
  HeapControl& use_slow_heap() {
    use_heaps({{.name = "slow", .limit = 1 << 30, .slow = true}});
    return controls["slow"];
  }

  /// Returns once the call is stuck in the slow heap.
  template <typename Request>
  Reply start_stuck(RigClient& client, const char* method, Request request) {
    request.mutable_caller()->set_cookie(client.cookie);
    request.mutable_caller()->set_request_id(++client.last_request);
    const auto promise = std::make_shared<std::promise<Result<std::string>>>();
    controls["slow"].blocks = true;
    rig->start_call(client, method, request.SerializeAsString(),
                    [promise](Result<std::string> reply) { promise->set_value(std::move(reply)); });
    EXPECT_TRUE(rig->run_until([&] { return !controls["slow"].blocks; }));
    return promise->get_future();
  }
  template <typename Message>
  Result<Message> finish(Reply reply) {
    controls["slow"].resume.release();
    const auto outcome = reply.get().and_then(daemon::parse_request<Message>);
    // It answered within a Turn, which this waits for.
    rig->take_turn();
    return outcome;
  }

  Result<v1::BufferReply> allocate_on(RigClient& client, const char* heap, std::uint64_t pages) {
    v1::AllocateRequest request;
    request.mutable_layout()->mutable_blob()->set_size(pages * page_size());
    request.mutable_requirements()->mutable_needs()->add_heaps(heap);
    return rig->call<v1::BufferReply>(client, "Allocate", request);
  }

  std::map<std::string, HeapControl> controls;
};

TEST_F(Allocation, AJoinThatIsOvertakenGetsTheLaterLinkAndPaysForWhatItThenAdds) {
  const HeapControl& heap = use_slow_heap();
  const Id camera = publish(connect(), "camera");
  RigClient& deep = connect();
  Reply stuck = start_stuck(deep, "Subscribe", subscribe_request("camera", {.depth = 20}));
  const Id shallow = subscribe(connect(), "camera");
  EXPECT_EQ(pool_size(camera), 8);
  const Id overtaken = finish<v1::EndpointReply>(std::move(stuck))->id();
  EXPECT_GT(link_of(overtaken)->id(), link_of(shallow)->id());
  EXPECT_EQ(pool_size(camera), 2 + 20 + 2 + 2);
  EXPECT_EQ(charged(deep), 18);
  EXPECT_EQ(heap.allocations, 2 + 6 + 22) << "what was in hand was not allocated again";
}

TEST_F(Allocation, AJoinMakesUpForAQueueThatLeftWhileItAllocated) {
  const HeapControl& heap = use_slow_heap();
  const Id camera = publish(connect(), "camera");
  RigClient& leaver = connect();
  subscribe(leaver, "camera");
  Reply stuck = start_stuck(connect(), "Subscribe", subscribe_request("camera", {}));
  kill(leaver);
  EXPECT_TRUE(finish<v1::EndpointReply>(std::move(stuck)));
  EXPECT_EQ(pool_size(camera), 8);
  EXPECT_EQ(heap.allocations, 2 + 6 + 6);
}

TEST_F(Allocation, MemoryIsChargedWhileItIsAllocatedAndGivenBackIfTheCallIsAbandoned) {
  use_slow_heap();
  publish(connect(), "camera");
  RigClient& client = connect();
  Reply stuck = start_stuck(client, "Subscribe", subscribe_request("camera", {}));
  EXPECT_EQ(charged(client), 6);
  notify(client, Notice::abandon, client.last_request);
  EXPECT_THAT(finish<v1::EndpointReply>(std::move(stuck)), is_refused(Code::protocol, "abandoned"));
  EXPECT_EQ(charged(client), 0);
  EXPECT_EQ(ledger().endpoints().size(), 1);
}

TEST_F(Allocation, ACallThatIsRepeatedWhileItAllocatesTakesEffectOnce) {
  use_slow_heap();
  publish(connect(), "camera");
  RigClient& client = connect();
  Reply stuck = start_stuck(client, "Subscribe", subscribe_request("camera", {}));
  --client.last_request;
  const Id repeated = subscribe(client, "camera");
  EXPECT_EQ(finish<v1::EndpointReply>(std::move(stuck))->id(), repeated);
  EXPECT_EQ(charged(client), 6);
}

TEST_F(Allocation, AHeapThatFailsIsPassedOverForTheNext) {
  use_heaps({{.name = "cheap", .limit = 1 << 30}, {.name = "dear", .limit = 1 << 30, .cost = 1}});
  controls["cheap"].capacity = 1;
  const Id camera = publish(connect(), "camera");
  for (const Id id : known(camera).buffers) EXPECT_EQ(ledger().buffer(id).record.heap(), "dear");
  EXPECT_EQ(ledger().accounts().of_all().on("cheap").bytes, 0);
}

TEST_F(Allocation, OneThatAHeapFailedIsLinkedOnceOthersHaveFreedItsMemory) {
  HeapControl& heap = use_slow_heap();
  heap.capacity = 4;
  const Id waiting = subscribe(connect(), "camera");
  publish(connect(), "camera");
  rig->settle();
  EXPECT_THAT(known(waiting).refusals.at(0).message(), ::testing::HasSubstr("the heap is full"));
  heap.capacity = INT_MAX;
  EXPECT_TRUE(rig->run_until([&] { return link_of(waiting) != nullptr; }));
}

TEST_F(Allocation, HeapsOfTheSameRamShareTheirDefaultLimitButNotAConfiguredOne) {
  const std::uint64_t half = 10 * page_size();
  use_heaps({{.name = "host", .limit = half, .system_ram = true},
             {.name = "udmabuf", .limit = half, .system_ram = true},
             {.name = "cma", .limit = half}});
  RigClient& client = connect();
  ASSERT_TRUE(allocate_on(client, "host", 6));
  EXPECT_THAT(allocate_on(client, "udmabuf", 5), is_refused(Code::exhausted, "the same RAM"));
  EXPECT_TRUE(allocate_on(client, "udmabuf", 4));
  EXPECT_TRUE(allocate_on(client, "cma", 10));
  reconfigure([&](daemon::Config& now) { now.heaps["udmabuf"].limit = half; });
  EXPECT_TRUE(allocate_on(client, "udmabuf", 6));
  EXPECT_FALSE(allocate_on(client, "udmabuf", 1));
  EXPECT_TRUE(allocate_on(client, "host", 4));
}

}  // namespace
}  // namespace tensorheap::testing
