// Clients, buffers, memory and views.
#include <cstring>

#include "convert.hpp"
#include "tensorheap/cuda.hpp"

using namespace tensorheap;
using namespace tensorheap::c;

namespace {

const MemoryHandle& handle_of(const tensorheap_memory* memory) {
  if (memory == nullptr) return value_of<tensorheap_frame>(nullptr);
  return *reinterpret_cast<const MemoryHandle*>(memory);
}

template <typename Byte>
tensorheap_plane plane_to_c(const PlaneView<Byte>& plane) {
  if (plane.data == nullptr) return {};
  return {.data = const_cast<std::byte*>(plane.data),
          .stride = plane.stride,
          .rows = plane.rows,
          .columns = plane.columns,
          .channels = plane.channels,
          .dtype = static_cast<uint32_t>(plane.sample)};
}

struct AttachmentOfC final : Attachment {
  AttachmentOfC(void* made, const tensorheap_attachment_type& given) : value(made), type(given) {}
  AttachmentOfC(const AttachmentOfC&) = delete;
  AttachmentOfC& operator=(const AttachmentOfC&) = delete;
  ~AttachmentOfC() override {
    if (type.destroy != nullptr) type.destroy(value, type.context);
  }

  void* value;
  tensorheap_attachment_type type;
};

}  // namespace

tensorheap_error* tensorheap_connect(const tensorheap_client_options* options,
                                     tensorheap_client** out) {
  return make(out, [&] { return from_c(options).and_then(tensorheap::connect); });
}

void tensorheap_client_free(tensorheap_client* client) { delete client; }

tensorheap_error* tensorheap_release_all(tensorheap_client* client) {
  return run([&]() -> Result<> {
    TH_REQUIRE(client);
    return client->value.release_all();
  });
}

tensorheap_error* tensorheap_allocate(tensorheap_client* client, const tensorheap_layout* layout,
                                      const tensorheap_allocate_options* options,
                                      tensorheap_buffer** out) {
  return make(out, [&]() -> Result<Buffer> {
    TH_REQUIRE(client);
    TH_ASSIGN(const auto wanted, from_c(layout));
    TH_ASSIGN(const auto how, from_c(options));
    return client->value.allocate(wanted, how);
  });
}

tensorheap_error* tensorheap_open(tensorheap_client* client, const char* token,
                                  tensorheap_buffer** out) {
  return make(out, [&]() -> Result<Buffer> {
    TH_REQUIRE(client);
    TH_REQUIRE(token);
    return client->value.open(token);
  });
}

tensorheap_error* tensorheap_import(tensorheap_client* client, const int* fds, size_t fd_count,
                                    const tensorheap_layout* layout,
                                    const tensorheap_import_options* options,
                                    tensorheap_buffer** out) {
  return make(out, [&]() -> Result<Buffer> {
    TH_REQUIRE(client);
    TH_REQUIRE(fds);
    TH_ASSIGN(const auto stated, from_c(layout));
    TH_ASSIGN(const auto how, from_c(options));
    return client->value.import_fds({fds, fd_count}, stated, how);
  });
}

tensorheap_error* tensorheap_keep(tensorheap_client* client, const char* name,
                                  const tensorheap_layout* layout,
                                  const tensorheap_allocate_options* options, int64_t fill_timeout,
                                  tensorheap_buffer** out) {
  return make(out, [&]() -> Result<Buffer> {
    TH_REQUIRE(client);
    TH_REQUIRE(name);
    TH_ASSIGN(const auto wanted, from_c(layout));
    TH_ASSIGN(const auto how, from_c(options));
    return client->value.keep(name, wanted, how, Timeout(fill_timeout));
  });
}

tensorheap_error* tensorheap_open_kept(tensorheap_client* client, const char* name, int64_t timeout,
                                       tensorheap_buffer** out) {
  return make(out, [&]() -> Result<Buffer> {
    TH_REQUIRE(client);
    TH_REQUIRE(name);
    return client->value.open_kept(name, Timeout(timeout));
  });
}

tensorheap_error* tensorheap_remove(tensorheap_client* client, const char* name) {
  return run([&]() -> Result<> {
    TH_REQUIRE(client);
    TH_REQUIRE(name);
    return client->value.remove(name);
  });
}

const tensorheap_memory* tensorheap_buffer_memory(const tensorheap_buffer* buffer) {
  return memory_of(buffer);
}

tensorheap_error* tensorheap_buffer_read(const tensorheap_buffer* buffer, tensorheap_view** out) {
  return make(out, [&]() -> Result<ReadView> {
    TH_REQUIRE(buffer);
    return buffer->value.read();
  });
}

tensorheap_error* tensorheap_buffer_write(tensorheap_buffer* buffer, tensorheap_view** out) {
  return make(out, [&]() -> Result<WriteView> {
    TH_REQUIRE(buffer);
    return buffer->value.write();
  });
}

tensorheap_error* tensorheap_buffer_share(const tensorheap_buffer* buffer,
                                          const tensorheap_share_options* options, char** out) {
  if (out != nullptr) *out = nullptr;
  return run_into(out, [&]() -> Result<char*> {
    TH_REQUIRE(buffer);
    TH_ASSIGN(const auto how, from_c(options));
    TH_ASSIGN(const std::string token, buffer->value.share(how));
    char* copy = new char[token.size() + 1];
    std::memcpy(copy, token.c_str(), token.size() + 1);
    return copy;
  });
}

void tensorheap_token_free(char* token) { delete[] token; }

uint64_t tensorheap_buffer_used(const tensorheap_buffer* buffer) { return value_of(buffer).used(); }

tensorheap_error* tensorheap_buffer_set_used(tensorheap_buffer* buffer, uint64_t bytes) {
  return run([&]() -> Result<> {
    TH_REQUIRE(buffer);
    return buffer->value.set_used(bytes);
  });
}

bool tensorheap_buffer_created(const tensorheap_buffer* buffer) {
  return value_of(buffer).created();
}

tensorheap_error* tensorheap_buffer_commit(tensorheap_buffer* buffer, bool seal) {
  return run([&]() -> Result<> {
    TH_REQUIRE(buffer);
    return buffer->value.commit({.seal = seal});
  });
}

void tensorheap_buffer_free(tensorheap_buffer* buffer) { delete buffer; }

const char* tensorheap_memory_id(const tensorheap_memory* memory) {
  return handle_of(memory).id().c_str();
}

const char* tensorheap_memory_name(const tensorheap_memory* memory) {
  return handle_of(memory).name().c_str();
}

const char* tensorheap_memory_heap(const tensorheap_memory* memory) {
  return handle_of(memory).heap().c_str();
}

uint64_t tensorheap_memory_size(const tensorheap_memory* memory) {
  return handle_of(memory).size();
}

uint64_t tensorheap_memory_capacity(const tensorheap_memory* memory) {
  return handle_of(memory).capacity();
}

bool tensorheap_memory_writable(const tensorheap_memory* memory) {
  return handle_of(memory).writable();
}

tensorheap_layout tensorheap_memory_layout(const tensorheap_memory* memory) {
  return to_c(handle_of(memory).layout());
}

tensorheap_layout tensorheap_memory_bounds(const tensorheap_memory* memory) {
  return to_c(handle_of(memory).bounds());
}

tensorheap_traits tensorheap_memory_traits(const tensorheap_memory* memory) {
  if (memory == nullptr) return {};
  const Traits& traits = handle_of(memory).traits();
  return {static_cast<uint32_t>(traits.kind), traits.contiguous, traits.below_4gib, traits.cached,
          traits.needs_sync};
}

tensorheap_error* tensorheap_memory_fd(const tensorheap_memory* memory, uint64_t offset, int* fd,
                                       uint64_t* fd_offset) {
  return run([&]() -> Result<> {
    TH_REQUIRE(memory);
    TH_REQUIRE(fd);
    TH_ASSIGN(const FdLocation location, handle_of(memory).locate(offset));
    *fd = location.fd;
    if (fd_offset != nullptr) *fd_offset = location.offset;
    return {};
  });
}

void* tensorheap_memory_hardware_buffer(const tensorheap_memory* memory) {
  return handle_of(memory).hardware_buffer();
}

tensorheap_error* tensorheap_memory_map(const tensorheap_memory* memory, void** out) {
  return run_into(out, [&]() -> Result<void*> {
    TH_REQUIRE(memory);
    TH_ASSIGN(const auto bytes, handle_of(memory).map());
    return bytes.data();
  });
}

tensorheap_error* tensorheap_memory_attachment(const tensorheap_memory* memory, const void* key,
                                               const tensorheap_attachment_type* type, void** out) {
  const auto attach = [&]() -> Result<std::unique_ptr<Attachment>> {
    void* made = nullptr;
    if (const int status = type->make(memory, type->context, &made); status != 0) {
      return fail(Code::system, "making an attachment for buffer ", handle_of(memory).id(),
                  " failed with ", status);
    }
    return std::make_unique<AttachmentOfC>(made, *type);
  };
  if (out != nullptr) *out = nullptr;
  return run_into(out, [&]() -> Result<void*> {
    TH_REQUIRE(memory);
    TH_REQUIRE(key);
    TH_REQUIRE(type);
    TH_REQUIRE(type->make);
    TH_ASSIGN(Attachment* const found, handle_of(memory).attachment(key, attach));
    if (const auto* own = dynamic_cast<const AttachmentOfC*>(found)) return own->value;
    return fail(Code::invalid_argument, "that key belongs to an attachment of the C++ API");
  });
}

const uint8_t* tensorheap_memory_device_uuid(const tensorheap_memory* memory) {
  return handle_of(memory).traits().device_uuid.data();
}

tensorheap_error* tensorheap_cuda_pointer(const tensorheap_memory* memory, uint64_t* address,
                                          int* device) {
  return run_into(address, [&]() -> Result<uint64_t> {
    TH_REQUIRE(memory);
    TH_ASSIGN(const auto found, cuda::pointer(handle_of(memory)));
    if (device != nullptr) *device = found.device;
    return found.address;
  });
}

tensorheap_error* tensorheap_cuda_pin(const tensorheap_memory* memory, int device,
                                      uint64_t* address) {
  return run([&]() -> Result<> {
    TH_REQUIRE(memory);
    TH_ASSIGN(const auto found, cuda::pin(handle_of(memory), device));
    if (address != nullptr) *address = found.address;
    return {};
  });
}

const void* tensorheap_view_data(const tensorheap_view* view) {
  return std::visit([](const auto& scope) -> const void* { return scope.data(); }, value_of(view));
}

void* tensorheap_view_mutable_data(tensorheap_view* view) {
  const auto* scope = std::get_if<WriteView>(&value_of(view));
  return scope != nullptr ? scope->data() : nullptr;
}

size_t tensorheap_view_size(const tensorheap_view* view) {
  return std::visit([](const auto& scope) { return scope.size(); }, value_of(view));
}

tensorheap_plane tensorheap_view_plane(const tensorheap_view* view, size_t index) {
  if (view == nullptr) return {};
  return std::visit([&](const auto& scope) { return plane_to_c(scope.plane(index)); }, view->value);
}

tensorheap_error* tensorheap_view_field(const tensorheap_view* view, const char* name,
                                        tensorheap_field_view* out) {
  const auto describe = [&](const auto& scope) -> Result<tensorheap_field_view> {
    TH_ASSIGN(const auto field, scope.field(name));
    tensorheap_field_view found{const_cast<std::byte*>(field.data()), field.size(),
                                to_c(field.layout())};
    for (size_t index = 0; index < max_planes; ++index) {
      found.planes[index] = plane_to_c(field.plane(index));
    }
    return found;
  };
  return run_into(out, [&]() -> Result<tensorheap_field_view> {
    TH_REQUIRE(view);
    TH_REQUIRE(name);
    return std::visit(describe, view->value);
  });
}

void tensorheap_view_free(tensorheap_view* view) { delete view; }
