// What send(array), reply(array) and fill(array) are given, checked against a layout.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "calls.hpp"
#include "tensorheap/tensorheap.hpp"

namespace tensorheap::python {

/// The library copies bytes and checks sizes. Types, ranks and channels are checked here.
class SourceArrays {
 public:
  /// `bounds` must outlive it.
  SourceArrays(nb::handle given, const Layout& bounds);

  [[nodiscard]] std::span<const Array> arrays() const { return arrays_; }
  /// Copying them takes long enough to let other threads run.
  [[nodiscard]] bool large() const;

 private:
  void add(nb::handle given, const Layout& bounds, std::string_view field);

  std::vector<Array> arrays_;
  std::vector<nb::object> owners_;
};

}  // namespace tensorheap::python
