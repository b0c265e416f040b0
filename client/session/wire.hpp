// Building and reading protobuf-c messages.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "error/fail.hpp"
#include "layout/fit.hpp"
#include "tensorheap/layout.hpp"
#include "tensorheap/needs.hpp"
#include "tensorheap/publisher.hpp"
#include "tensorheap/v1/allocator.pb-c.h"
#include "tensorheap/v1/fd_socket.pb-c.h"

namespace tensorheap::detail {

/// What the daemon, or a publisher, says of a buffer.
struct Description {
  /// The part of `id` before any dot.
  std::uint64_t number = 0;
  std::string id;
  std::string name;
  std::string heap;
  std::uint64_t size = 0;
  std::uint64_t capacity = 0;
  std::uint64_t used = 0;
  Layout layout;
  Traits traits;
  std::uint32_t address_alignment = 0;
  std::uint32_t fd_count = 0;

  /// For a buffer whose sizes vary. `layout` and `size` are then the actual ones.
  struct Varying {
    Layout bounds;
    std::uint64_t largest_size = 0;
  };
  std::optional<Varying> varying;

  /// The layout as the buffer was allocated, which is what a peer is told and needs are checked on.
  [[nodiscard]] const Layout& bounds() const { return varying ? varying->bounds : layout; }
  [[nodiscard]] std::uint64_t largest_size() const {
    return varying ? varying->largest_size : size;
  }
  /// The first of `needs` that the buffer does not meet.
  [[nodiscard]] std::optional<std::string> unmet(const Needs& needs) const {
    return unmet_by_buffer(needs, {heap, traits, address_alignment, bounds(), capacity});
  }
};

namespace wire {

template <typename Message>
inline constexpr const ProtobufCMessageDescriptor* descriptor = nullptr;

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names.
#define TH_MESSAGE(Alias, Type, function)                                \
  using Alias = Tensorheap__V1__##Type;                                  \
  template <>                                                            \
  inline constexpr const ProtobufCMessageDescriptor* descriptor<Alias> = \
      &tensorheap__v1__##function##__descriptor
// NOLINTEND(bugprone-macro-parentheses)
TH_MESSAGE(AllocateRequest, AllocateRequest, allocate_request);
TH_MESSAGE(Blob, Blob, blob);
TH_MESSAGE(Buffer, Buffer, buffer);
TH_MESSAGE(BufferReply, BufferReply, buffer_reply);
TH_MESSAGE(BufferRequest, BufferRequest, buffer_request);
TH_MESSAGE(Caller, Caller, caller);
TH_MESSAGE(CommitRequest, CommitRequest, commit_request);
TH_MESSAGE(Delivery, Delivery, delivery);
TH_MESSAGE(EndpointReply, EndpointReply, endpoint_reply);
TH_MESSAGE(Error, Error, error);
TH_MESSAGE(Field, Field, field);
TH_MESSAGE(ForwardRequest, ForwardRequest, forward_request);
TH_MESSAGE(Image, Image, image);
TH_MESSAGE(ImportRequest, ImportRequest, import_request);
TH_MESSAGE(Introduction, Mail__Introduction, mail__introduction);
TH_MESSAGE(Layout, Layout, layout);
TH_MESSAGE(Link, Link, link);
TH_MESSAGE(Mail, Mail, mail);
TH_MESSAGE(Needs, Needs, needs);
TH_MESSAGE(Note, Note, note);
TH_MESSAGE(OpenRequest, OpenRequest, open_request);
TH_MESSAGE(PublishRequest, PublishRequest, publish_request);
TH_MESSAGE(PublisherUpdate, PublisherUpdate, publisher_update);
TH_MESSAGE(Region, Region, region);
TH_MESSAGE(Regions, Regions, regions);
TH_MESSAGE(RemoveRequest, RemoveRequest, remove_request);
TH_MESSAGE(Requirements, Requirements, requirements);
TH_MESSAGE(Retained, Retained, retained);
TH_MESSAGE(RetainedFrame, Retained__Frame, retained__frame);
TH_MESSAGE(SetRegionsRequest, SetRegionsRequest, set_regions_request);
TH_MESSAGE(SetUsedRequest, SetUsedRequest, set_used_request);
TH_MESSAGE(ShareReply, ShareReply, share_reply);
TH_MESSAGE(ShareRequest, ShareRequest, share_request);
TH_MESSAGE(SubscribeRequest, SubscribeRequest, subscribe_request);
TH_MESSAGE(SubscriberUpdate, SubscriberUpdate, subscriber_update);
TH_MESSAGE(Tensor, Tensor, tensor);
TH_MESSAGE(Traits, Traits, traits);
#undef TH_MESSAGE

template <typename Message>
[[nodiscard]] Message blank() {
  Message message;
  protobuf_c_message_init(descriptor<Message>, &message);
  return message;
}

[[nodiscard]] std::string pack(const ProtobufCMessage& message);

struct FreeUnpacked {
  void operator()(void* message) const {
    protobuf_c_message_free_unpacked(static_cast<ProtobufCMessage*>(message), nullptr);
  }
};
template <typename Message>
using Unpacked = std::unique_ptr<Message, FreeUnpacked>;

template <typename Message>
[[nodiscard]] Result<Unpacked<Message>> unpack(std::string_view bytes) {
  Unpacked<Message> message(reinterpret_cast<Message*>(protobuf_c_message_unpack(
      descriptor<Message>, nullptr, bytes.size(), reinterpret_cast<const uint8_t*>(bytes.data()))));
  if (!message) return fail(Code::protocol, "a peer sent a malformed ", descriptor<Message>->name);
  return message;
}

/// Owns the parts of a message that is being built.
class Draft {
 public:
  template <typename Message>
  Message* make() {
    return &own(blank<Message>());
  }
  /// Sets a repeated field.
  template <typename T>
  void list(std::size_t& count, T*& field, std::vector<T> values) {
    count = values.size();
    field = own(std::move(values)).data();
  }
  void texts(std::size_t& count, char**& field, const std::vector<std::string>& values);
  /// Text that C strings or protobuf could not carry is left to status().
  char* text(std::string_view value);
  Layout* layout(const tensorheap::Layout& layout);
  Requirements* requirements(const std::string& heap, const std::vector<std::string>& devices,
                             tensorheap::Needs needs);
  /// With its bounds and its largest size.
  Buffer* buffer(const Description& description);
  /// These leave to the caller what is not a plain option: the pool, its bound and the revision.
  [[nodiscard]] PublishRequest publish_request(std::string_view name,
                                               const tensorheap::Layout& offered,
                                               const PublishOptions& options);
  [[nodiscard]] SubscribeRequest subscribe_request(std::string_view name,
                                                   const SubscribeOptions& options);

  /// The first thing that was wrong with what the draft was given.
  [[nodiscard]] const Result<>& status() const { return status_; }
  /// The same, or Code::unsupported if a daemon of `revision` would misread one of its layouts.
  [[nodiscard]] Result<> status_for(std::uint32_t revision) const;

 private:
  template <typename T>
  T& own(T value) {
    return *static_cast<T*>(parts_.emplace_back(std::make_shared<T>(std::move(value))).get());
  }
  std::vector<std::shared_ptr<void>> parts_;
  Result<> status_;
  /// The first layout that needs revision 1, in words.
  std::string newer_layout_;
  bool needs_small_pages_ = false;
};

// A null message reads as an empty one.

/// Checked, and complete.
[[nodiscard]] Result<tensorheap::Layout> read(const Layout* message);
/// Checked, but with strides and offsets only where it states them: for an expected layout.
[[nodiscard]] Result<tensorheap::Layout> read_stated(const Layout* message);
/// At its largest.
[[nodiscard]] Result<Description> read(const Buffer* message);
[[nodiscard]] tensorheap::Needs read(const Needs* message);
[[nodiscard]] tensorheap::Error read(const Error& message);

}  // namespace wire
}  // namespace tensorheap::detail
