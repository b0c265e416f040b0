// NumPy arrays over a view's memory. Each array owns the view, so none can outlive its pages.
#pragma once

#include <variant>

#include "direct.hpp"
#include "tensorheap/tensorheap.hpp"

namespace tensorheap::python {

using AnyView = std::variant<ReadView, WriteView>;

/// What `with buffer.read() as array` enters and leaves.
class ArrayScope {
 public:
  /// Shows all of `view`, or only `region` of it.
  explicit ArrayScope(AnyView view, const Region* region = nullptr);

  /// One array, a tuple of planes, or for a record a dictionary of those.
  [[nodiscard]] const nb::object& arrays() const;
  /// `arrays` as users get them, who must not change that dictionary.
  [[nodiscard]] static nb::object shown(const nb::object& arrays);
  /// Ends CPU access and lets go of the arrays, which stay as they are.
  nb::object end();
  /// As end(), and makes the arrays read-only.
  void leave();
  /// Implements __dlpack__. CPU access lasts as long as the consumer's tensor.
  [[nodiscard]] nb::object to_dlpack(const nb::kwargs& options) const;

  /// For DLPack, which needs no ml_dtypes: bfloat16 and 8-bit floats show as integers.
  static ArrayScope of_bits(AnyView view);

 private:
  ArrayScope(AnyView view, const Region* region, bool bits);

  nb::object arrays_;
  AnyView* view_ = nullptr;  // Owned by the arrays.
  /// What the elements really are, after of_bits().
  DType bits_of_{};
};

/// Makes each of a scope's arrays read-only.
void freeze(nb::handle arrays);

void bind_scope(nb::module_& module);

}  // namespace tensorheap::python

template <>
struct nanobind::detail::type_caster<tensorheap::python::ArrayScope> {
  static constexpr auto Name = const_name("Scope");  // NOLINT(readability-identifier-naming)
  static handle from_cpp(tensorheap::python::ArrayScope scope, rv_policy /*policy*/,
                         cleanup_list* /*cleanup*/) noexcept {
    using namespace tensorheap::python;
    return for_python([&] { return Box<ArrayScope>::make(std::move(scope)); });
  }
};
