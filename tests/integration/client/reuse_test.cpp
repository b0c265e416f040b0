// What only C++ can do to a buffer that may be reused. The rest is in tests/integration/reuse.
#include "fixture.hpp"

namespace tensorheap::testing {

using ReusedBuffers = WithDaemon;

TEST_F(ReusedBuffers, AnAttachmentRulesReuseOutAndAPointerThatHasLapsedDoesNot) {
  for (const bool attaches : {true, false}) {
    Buffer made = must(client.allocate(100));
    const std::string id = made.id();
    Buffer opened = must(other.open(must(made.share())));
    must(opened.map());
    if (attaches) must(opened.attachment(this, [] { return std::make_unique<Attachment>(); }));
    opened.release();
    made.release();
    Buffer next = must(client.allocate(100));
    EXPECT_EQ(next.id() == id + ".1", !attaches);
    must(next.fd());
  }
}

TEST_F(ReusedBuffers, AForkWhileAPointerIsOutRulesReuseOut) {
  Buffer made = must(client.allocate(100));
  fill(made, 7);
  must(made.map());
  EXPECT_EQ(in_child([] { return 0; }), 0);
  made.release();
  EXPECT_EQ(first_byte(must(client.allocate(100))), 0);
}

TEST_F(ReusedBuffers, NoThreadSeesItsBufferChangeWhileOthersShareOpenAndRelease) {
  std::atomic<int> reuses = 0;
  std::vector<std::jthread> threads;
  for (int value = 1; value <= 4; ++value) {
    threads.emplace_back([&, value] {
      for (int round = 0; round < 200; ++round) {
        Buffer made = must(client.allocate(100));
        reuses += made.id().find('.') != std::string::npos ? 1 : 0;
        fill(made, value);
        Client& opener = round % 3 == 0 ? client : other;
        Buffer opened =
            must(round % 2 == 0 ? opener.open(must(made.share())) : opener.open_id(made.id()));
        made.release();
        const ReadView view = must(opened.read());
        opened.release();
        Buffer scratch = must(client.allocate(100));
        fill(scratch, 0);
        EXPECT_EQ(std::to_integer<int>(view.data()[0]), value);
      }
    });
  }
  threads.clear();
  EXPECT_GT(reuses, 400);
}

}  // namespace tensorheap::testing
