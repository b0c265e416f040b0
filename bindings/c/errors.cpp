#include "handles.hpp"

namespace tensorheap::c {

Failure fail_null(const char* argument) {
  return fail(Code::invalid_argument, "the argument `", argument, "` is NULL");
}

tensorheap_error* out_of_memory() {
  // Short enough that std::string keeps it in place.
  static tensorheap_error error{{Code::system, "out of memory"}};
  return &error;
}

}  // namespace tensorheap::c

const char* tensorheap_version() { return TENSORHEAP_VERSION; }

uint32_t tensorheap_error_code(const tensorheap_error* error) {
  return error != nullptr ? static_cast<uint32_t>(error->value.code) : 0;
}

const char* tensorheap_error_name(const tensorheap_error* error) {
  // The names are string literals, so they end in a zero.
  return to_string(static_cast<tensorheap::Code>(tensorheap_error_code(error))).data();
}

const char* tensorheap_error_message(const tensorheap_error* error) {
  return error != nullptr ? error->value.message.c_str() : "";
}

void tensorheap_error_free(tensorheap_error* error) {
  if (error != tensorheap::c::out_of_memory()) delete error;
}
