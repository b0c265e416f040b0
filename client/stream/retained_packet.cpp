#include "stream/retained_packet.hpp"

#include "session/updates.hpp"

namespace tensorheap::detail {
namespace {

/// The sequence, the timestamp, the used size and the packed word.
constexpr std::size_t fixed_words = 4;

std::vector<std::uint64_t> words_of(const FrameToRetain& one) {
  const FrameCopy& frame = *one.frame;
  FrameHeader header = frame.header();
  header.fenced = one.fence >= 0;
  std::vector<std::uint64_t> words = {frame.sequence, static_cast<std::uint64_t>(frame.timestamp),
                                      frame.used, pack_entry(header, frame.body())};
  const auto metadata = std::span(frame.metadata_words).first(words_for(frame.metadata_size));
  words.insert(words.end(), metadata.begin(), metadata.end());
  std::ranges::copy(frame.extras.words(), std::back_inserter(words));
  return words;
}

Result<RetainedFrame> unpack_frame(const wire::RetainedFrame& message, std::span<UniqueFd>& fds) {
  const auto word = [words = std::span(message.words, message.n_words)](std::size_t at) {
    return at < words.size() ? words[at] : 0;
  };
  RetainedFrame one;
  one.frame.sequence = word(0);
  one.frame.timestamp = static_cast<std::int64_t>(word(1));
  one.frame.used = word(2);
  one.frame.unpack(word(3), [&](std::size_t at) { return word(fixed_words + at); });
  one.frame.marks = 0;
  if (message.buffer == nullptr || one.frame.slot >= abi::max_slots) {
    return fail(Code::protocol, "a retained frame is malformed");
  }
  TH_ASSIGN(one.buffer, StreamBuffer::receive(message.buffer->buffer, fds));
  one.given = message.buffer->given != 0;
  if (!one.frame.fenced) return one;
  if (fds.empty()) return fail(Code::protocol, "a retained frame lacks its fence");
  one.fence = std::move(fds.front());
  fds = fds.subspan(1);
  return one;
}

}  // namespace

Result<bool> send_retained(int socket, std::span<const FrameToRetain> frames) {
  wire::Draft draft;
  std::vector<wire::RetainedFrame*> entries;
  std::vector<UniqueFd> owned;
  std::vector<int> fds;
  for (const FrameToRetain& one : frames) {
    TH_TRY(one.buffer->lend_fds(fds, owned));
    if (one.fence >= 0) fds.push_back(one.fence);
    wire::RetainedFrame& entry = *entries.emplace_back(draft.make<wire::RetainedFrame>());
    entry.buffer = draft.make<wire::Introduction>();
    entry.buffer->slot = one.frame->slot;
    entry.buffer->buffer = draft.buffer(one.buffer->description());
    entry.buffer->given = static_cast<int>(one.given);
    draft.list(entry.n_words, entry.words, words_of(one));
  }
  auto message = wire::blank<wire::Retained>();
  draft.list(message.n_frames, message.frames, entries);
  return send_packet(socket, wire::pack(message.base), fds);
}

std::vector<RetainedFrame> unpack_retained(Packet packet) {
  const auto message = wire::unpack<wire::Retained>(packet.bytes);
  if (!message || (*message)->n_frames > abi::max_retain) return {};
  std::span<UniqueFd> fds = packet.fds;
  std::vector<RetainedFrame> frames;
  for (const wire::RetainedFrame* entry : std::span((*message)->frames, (*message)->n_frames)) {
    auto frame = unpack_frame(*entry, fds);
    if (!frame) return {};
    frames.push_back(std::move(*frame));
  }
  return frames;
}

}  // namespace tensorheap::detail
