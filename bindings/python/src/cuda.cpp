// What tensorheap/cuda.py builds on.
#include "tensorheap/cuda.hpp"

#include <nanobind/ndarray.h>

#include "convert.hpp"
#include "frames.hpp"

namespace tensorheap::python {
namespace {

/// It keeps the memory on the GPU, and a received frame on loan.
struct CudaScope {
  CudaScope(DeviceScope held, cuda::DevicePointer found) : scope(std::move(held)), pointer(found) {}
  CudaScope(CudaScope&&) noexcept = default;
  ~CudaScope() {
    brief([&] { scope = {}; });
  }

  DeviceScope scope;
  cuda::DevicePointer pointer;
};

/// Calls `use` with the handle behind a Buffer or a frame, without the GIL.
template <typename Use>
auto with_handle(nb::handle memory, const Use& use) {
  WithoutGil::from_now_on();
  if (nb::isinstance<PyFrame>(memory)) return nb::cast<PyFrame&>(memory).lend(true, use);
  if (nb::isinstance<PyOutgoingFrame>(memory))
    return nb::cast<PyOutgoingFrame&>(memory).lend(true, use);
  if (!nb::isinstance<PyBuffer>(memory)) wrong_type(memory, "the memory", "a buffer or a frame");
  const auto buffer = nb::cast<const PyBuffer&>(memory).get();
  return blocking([&] { return use(*buffer); });
}

CudaScope open_cuda_scope(nb::handle memory, nb::handle seconds) {
  const Timeout timeout = to_timeout(seconds);
  using Opened = std::pair<DeviceScope, cuda::DevicePointer>;
  auto [scope, pointer] =
      with_handle(memory, [&]<typename Handle>(const Handle& handle) -> Result<Opened> {
        TH_ASSIGN(const auto found, cuda::pointer(static_cast<const MemoryHandle&>(handle)));
        Result<DeviceScope> held;
        if constexpr (std::is_same_v<Handle, Frame>) {
          held = handle.device_scope(timeout);
        } else {
          held = handle.device_scope();
        }
        TH_TRY(held);
        return Opened(std::move(*held), found);
      });
  return {std::move(scope), pointer};
}

/// An object with __dlpack__. `strides` count elements, and `code` is DLPack's for the type.
template <typename... Access>
nb::object cuda_producer(nb::pointer_and_handle<CudaScope> scope, std::uint64_t offset,
                         nb::handle shape, nb::handle strides, std::uint8_t code,
                         std::uint8_t bits) {
  const std::vector<std::uint64_t> given = to_shape(shape);
  const std::vector<std::uint64_t> steps = to_shape(strides);
  const std::vector<std::size_t> lengths(given.begin(), given.end());
  const std::vector<std::int64_t> signed_steps(steps.begin(), steps.end());
  // NOLINTNEXTLINE(performance-no-int-to-ptr): DLPack has a device's address as a pointer.
  void* const data = reinterpret_cast<void*>(scope.p->pointer.address + offset);
  return nb::cast(nb::ndarray<nb::array_api, Access...>(
      data, lengths.size(), lengths.data(), scope.h, signed_steps.data(), {code, bits, 1},
      nb::device::cuda::value, scope.p->pointer.device));
}

}  // namespace

void bind_cuda(nb::module_& module) {
  nb::class_<CudaScope>(module, "_CudaScope")
      .def_prop_ro("address", [](const CudaScope& self) { return self.pointer.address; })
      .def_prop_ro("device", [](const CudaScope& self) { return self.pointer.device; })
      .def("writable", cuda_producer<>)
      .def("read_only", cuda_producer<nb::ro>);
  module.def("_cuda_scope", open_cuda_scope, nb::arg("memory").none(), nb::arg("timeout").none());
  module.def("_cuda_device", [](nb::handle memory) {
    return with_handle(memory, [](const MemoryHandle& handle) { return cuda::pointer(handle); })
        .device;
  });
  module.def("_cuda_pin", [](nb::handle memory, int device) {
    return with_handle(memory,
                       [&](const MemoryHandle& handle) { return cuda::pin(handle, device); })
        .address;
  });
  module.def("_plane_shapes", [](nb::handle image) {
    nb::list planes;
    for (const PlaneGeometry& plane : plane_geometry(std::get<Image>(to_layout(image)))) {
      planes.append(nb::make_tuple(plane.rows, plane.columns, plane.channels,
                                   to_python(to_string(plane.sample))));
    }
    return planes;
  });
}

}  // namespace tensorheap::python
