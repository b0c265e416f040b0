// What one end of a link tells the other of a buffer, and what that end makes of it.
#include "buffer/mapped_buffer.hpp"

#include <gmock/gmock.h>

#include <sys/stat.h>
#include <unistd.h>

#include <random>

#include "buffer/buffer_table.hpp"
#include "layout/fit.hpp"
#include "layout/lengths.hpp"
#include "support/daemon.hpp"

namespace tensorheap::testing {
namespace {

using detail::MappedBuffer;
namespace wire = detail::wire;

std::shared_ptr<MappedBuffer> described_by(const detail::Description& description, Memory memory) {
  wire::Draft draft;
  const auto message =
      must(wire::unpack<wire::Buffer>(wire::pack(draft.buffer(description)->base)));
  must(draft.status());
  return std::make_shared<MappedBuffer>(must(wire::read(message.get())), std::move(memory),
                                        MappedBuffer::Options{.writable = true, .revocable = true});
}

std::shared_ptr<MappedBuffer> mapped(const Layout& layout, const Needs& needs = {}) {
  constexpr std::uint64_t capacity = 1 << 20;
  const Fitted fitted = must(fit(layout, {{"a", needs}}));
  return described_by({.size = fitted.size, .capacity = capacity, .layout = fitted.layout},
                      {MemoryKind::memfd, must(create_memfd("test", capacity)), capacity});
}

TEST(MappedBufferLengths, BothEndsAgreeWheneverTheBufferIsIntroduced) {
  const Tensor tensor{{UpTo{9}, 3, UpTo{5}}, DType::int16};
  const Image image{"I420", UpTo{64}, UpTo{48}};
  std::mt19937 random(7);
  for (const Layout& layout :
       {Layout(tensor), Layout(image), record({{"a", image}, {"b", Blob{5}}, {"c", tensor}})}) {
    for (const Needs& needs : {Needs{}, Needs{.size_alignment = 4096, .stride_alignment = 32}}) {
      const auto sender = mapped(layout, needs);
      const detail::Description whole = sender->description();
      for (int round = 0; round < 50; ++round) {
        std::vector<std::uint64_t> lengths = largest_lengths(layout);
        for (auto& length : lengths) length = random() % (length + 1);
        must(sender->set_lengths(lengths));
        const auto receiver = described_by(sender->description(), {});
        ASSERT_EQ(receiver->description().size, whole.size);
        must(receiver->set_lengths(sender->lengths()));
        ASSERT_EQ(receiver->description().layout, sender->description().layout);
        ASSERT_EQ(receiver->description().size, sender->description().size);
        ASSERT_LE(byte_size(receiver->description().layout), receiver->description().size);
      }
      sender->reset_lengths();
      EXPECT_EQ(sender->description().layout, whole.layout);
      EXPECT_EQ(sender->description().size, whole.size);
    }
  }
}

TEST(MappedBufferLengths, ScribbledOnesAreRefusedAndChangeNothing) {
  using Lengths = std::vector<std::uint64_t>;
  const auto buffer = mapped(Image{"RGB", UpTo{64}, UpTo{48}});
  must(buffer->set_lengths(Lengths{2, 3}));
  for (const Lengths& bad : {Lengths{}, Lengths{1}, Lengths{1, 1, 1}, Lengths{1, 65},
                             Lengths{UINT64_MAX, 1}, Lengths{0x100000001, 1}}) {
    EXPECT_EQ(code_of(buffer->set_lengths(bad)), Code::protocol);
    EXPECT_EQ(to_string(buffer->description().layout), "RGB 3x2");
    EXPECT_EQ(buffer->description().size, 18);
  }
  EXPECT_EQ(code_of(mapped(Blob{8})->set_lengths(Lengths{1})), Code::protocol);
}

TEST(LendableCopy, ReadsTheSameMemoryAfterTheOriginalIsRevoked) {
  const auto buffer = mapped(Tensor{{UpTo{8}}});
  must(buffer->set_lengths(std::array<std::uint64_t, 1>{3}));
  const auto copy = must(buffer->lendable_copy());
  WriteView(must(buffer->begin(true, buffer))).bytes()[2] = std::byte{9};
  buffer->revoke();
  EXPECT_FALSE(copy->memory().writable());
  EXPECT_THAT(copy->lengths(), ::testing::ElementsAre(3));
  EXPECT_EQ(ReadView(must(copy->begin(false, copy))).bytes().back(), std::byte{9});
  EXPECT_EQ(code_of(buffer->lendable_copy()), Code::closed);
}

TEST(LendableCopy, ComesFromTheDaemonIfThatIsAnotherUser) {
  if (geteuid() != 0) GTEST_SKIP() << "it takes root to become another user";
  const Daemon daemon;
  ASSERT_EQ(chmod(daemon.dir().c_str(), 0755), 0);
  const auto lend_as_nobody = [&] {
    if (setuid(65534) != 0) std::_Exit(2);
    Client client = daemon.connect();
    Buffer buffer = must(client.allocate(8));
    const auto copy = must(detail::BufferTable::lendable_copy(buffer));
    must(buffer.write()).bytes()[7] = std::byte{9};
    // This fails unless the client still holds the buffer.
    must(buffer.set_used(8));
    const bool same = ReadView(must(copy->begin(false, copy))).bytes()[7] == std::byte{9};
    std::_Exit(same && !copy->memory().writable() ? 0 : 1);
  };
  EXPECT_EXIT(lend_as_nobody(), ::testing::ExitedWithCode(0), "");
}

TEST(Draft, RefusesAnOldDaemonOnlyWhatItWouldMisread) {
  wire::Draft draft;
  draft.layout(Tensor{{100, 6}});
  EXPECT_TRUE(draft.status_for(0));
  const wire::Tensor* sent = draft.layout(Tensor{{6, UpTo{100}}})->tensor;
  EXPECT_EQ(sent->shape[1], 100);
  EXPECT_EQ(sent->varying_axes, 2);
  EXPECT_EQ(code_of(draft.status_for(0)), Code::unsupported);
  EXPECT_TRUE(draft.status_for(1));
}

}  // namespace
}  // namespace tensorheap::testing
