// Releases, while another thread of the same client is opening a buffer.
#include <csignal>
#include <future>

#include "fixture.hpp"
#include "os/deadline.hpp"

namespace tensorheap::testing {

enum class OpenBy { token, keeping_token, id, kept_name, keep };

class ReleaseDuringOpen : public ::testing::TestWithParam<OpenBy> {
 protected:
  static constexpr std::uint64_t large = 6 << 20;

  ReleaseDuringOpen() {
    must(target.commit());
    token = must(target.share({.keep = GetParam() == OpenBy::keeping_token ? patience : 0s}));
    id = target.id();
  }
  void TearDown() override { resumed = true; }

  /// Starts to open `target`, and holds that thread inside its call until finish_open().
  void start_open() {
    daemon.stop();
    pause_next_wait = true;
    opened = std::async(std::launch::async, [this] { return open(); });
    paused.get_future().wait();
    kill(daemon.pid(), SIGCONT);
    // The request has been sent. After these round trips the daemon has very likely served it, so
    // that a release from here on follows it. The tests must pass in either order.
    for (int trip = 0; trip < 3; ++trip) std::ignore = other.open_kept("absent");
  }

  Result<Buffer> finish_open() {
    resumed = true;
    return opened.get();
  }

  Result<Buffer> open() {
    if (GetParam() == OpenBy::id) return client.open_id(id);
    if (GetParam() == OpenBy::kept_name) return client.open_kept("target");
    if (GetParam() == OpenBy::keep) return client.keep("target", Blob{4096});
    return client.open(token);
  }

  bool keep_waiting() {
    if (!pause_next_wait.exchange(false)) return true;
    paused.set_value();
    for (const Deadline until(patience); !resumed && until.pause(1ms);) {
    }
    return true;
  }

  std::atomic<bool> pause_next_wait = false;
  std::promise<void> paused;
  std::atomic<bool> resumed = false;
  Daemon daemon{"[heaps.host]\nlimit = \"8M\""};
  Client client = daemon.connect(
      {.call_timeout = 2 * patience, .keep_waiting = [this] { return keep_waiting(); }});
  Client other = daemon.connect();
  Buffer target = must(client.keep("target", Blob{4096}));
  std::string token;
  std::string id;
  std::future<Result<Buffer>> opened;
};

TEST_P(ReleaseDuringOpen, AnotherBufferIsFreedAtOnce) {
  Buffer shared = must(client.allocate(Blob{large}, {.name = "target"}));
  must(shared.share());
  ASSERT_EQ(code_of(other.allocate(Blob{large})), Code::exhausted);
  start_open();
  shared.release();
  EXPECT_EQ(code_of(other.allocate(Blob{large})), Code::ok);
  EXPECT_EQ(must(finish_open()).id(), id);
}

TEST_P(ReleaseDuringOpen, TheSameBufferStaysHeldUntilItsNewHandleGoes) {
  start_open();
  target.release();
  Buffer again = must(finish_open());
  must(other.remove("target"));
  EXPECT_EQ(code_of(other.open_id(id)), Code::ok);
  EXPECT_EQ(code_of(again.regions()), Code::ok);
  again.release();
  EXPECT_EQ(code_of(other.open_id(id)), Code::not_found);
}

INSTANTIATE_TEST_SUITE_P(EachKey, ReleaseDuringOpen,
                         ::testing::Values(OpenBy::token, OpenBy::keeping_token, OpenBy::id,
                                           OpenBy::kept_name, OpenBy::keep));

}  // namespace tensorheap::testing
