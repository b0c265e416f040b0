#include "send_arguments.hpp"

#include "convert.hpp"
#include "frames.hpp"
#include "tasks.hpp"

namespace tensorheap::python {

void SendAttributes::update(const SendKeywords& keywords) {
  if (!keywords.used.is_none()) used = to_unsigned(keywords.used, "used");
  if (!keywords.timestamp.is_none()) {
    std::int64_t nanoseconds = 0;
    if (!nb::try_cast(keywords.timestamp, nanoseconds)) {
      throw nb::type_error("a timestamp must be nanoseconds, as an integer of at most 64 bits");
    }
    timestamp = nanoseconds;
  }
  if (!keywords.metadata.is_none()) {
    nb::object bytes = nb::steal(PyBytes_FromObject(keywords.metadata.ptr()));
    if (!bytes) throw nb::python_error();
    metadata = std::move(bytes);
  }
}

SendArguments::SendArguments(const SendKeywords& keywords, SendAttributes attributes) {
  attributes.update(keywords);
  options_.used = attributes.used;
  options_.timestamp = attributes.timestamp;
  if (attributes.metadata) {
    metadata_ = std::move(attributes.metadata);
    const auto bytes = nb::borrow<nb::bytes>(metadata_);
    options_.metadata = {static_cast<const std::byte*>(bytes.data()), bytes.size()};
  }
  if (!keywords.fence.is_none()) options_.fence = to_fd(keywords.fence);
  // By value, so that a frame can be a cause after its release, or during it in another thread.
  if (!keywords.cause.is_none()) {
    if (!nb::isinstance<PyFrame>(keywords.cause)) {
      wrong_type(keywords.cause, "a cause", "a received Frame");
    }
    const auto& cause = nb::cast<const PyFrame&>(keywords.cause);
    options_.origin = cause.origin;
    if (!options_.timestamp) options_.timestamp = cause.timestamp;
  }
  if (!keywords.origin.is_none()) options_.origin = to_origin(keywords.origin);
}

nb::object start_sending(nb::handle start, nb::handle self, nb::handle given,
                         const SendKeywords& keywords, nb::handle timeout) {
  nb::dict options;
  options["used"] = keywords.used;
  options["timestamp"] = keywords.timestamp;
  options["metadata"] = keywords.metadata;
  options["fence"] = keywords.fence;
  options["cause"] = keywords.cause;
  options["origin"] = keywords.origin;
  return start(self, given, options, checked_seconds(timeout));
}

}  // namespace tensorheap::python
