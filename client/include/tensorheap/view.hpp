#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <type_traits>
#include <utility>

#include "tensorheap/layout.hpp"

namespace tensorheap {

namespace detail {
class MappedBuffer;
class Loan;

/// An image's plane; anything else is one row of bytes. Empty past the last plane.
[[nodiscard]] PlaneGeometry geometry_of(const Layout& layout, std::size_t plane);

/// What a view owns, whether it reads or writes.
class Scope {
 public:
  Scope() = default;
  Scope(Scope&& other) noexcept { swap(other); }
  Scope& operator=(Scope&& other) noexcept {
    Scope(std::move(other)).swap(*this);
    return *this;
  }
  ~Scope() {
    if (block_ != nullptr) close();
  }

  /// Ends CPU access (the closing cache sync) ahead of destruction. The memory stays mapped.
  void end();
  /// The frame's or the buffer's. If a frame is resized, this, its planes and its fields follow,
  /// while the view's bytes keep their number. All of them stay within the buffer.
  [[nodiscard]] const Layout& layout() const;

 protected:
  [[nodiscard]] std::span<std::byte> span() const { return bytes_; }
  /// An image's plane; anything else is one row of bytes. Empty past the last plane.
  [[nodiscard]] PlaneGeometry geometry(std::size_t plane) const;

 private:
  friend class MappedBuffer;
  void close();
  void swap(Scope& other) noexcept {
    std::swap(bytes_, other.bytes_);
    std::swap(block_, other.block_);
    std::swap(loan_, other.loan_);
    std::swap(ticket_, other.ticket_);
    owner_.swap(other.owner_);
  }

  std::span<std::byte> bytes_;
  MappedBuffer* block_ = nullptr;
  /// One of these two keeps `block_` alive.
  Loan* loan_ = nullptr;
  std::shared_ptr<MappedBuffer> owner_;
  /// Not 0 while a cache sync is open.
  std::uint64_t ticket_ = 0;
};
}  // namespace detail

template <typename Byte>
struct PlaneView : PlaneGeometry {
  Byte* data = nullptr;
  [[nodiscard]] std::span<Byte> row(std::size_t y) const {
    return {data + y * stride, row_bytes()};
  }
};

/// One field of a record, at its actual size. It borrows from the View that gave it.
template <typename Byte>
class FieldView {
 public:
  FieldView(const Field& field, Byte* buffer)
      : layout_(&field.layout),
        bytes_(buffer + field.offset, static_cast<std::size_t>(byte_size(field.layout))) {}

  [[nodiscard]] const Layout& layout() const { return *layout_; }
  [[nodiscard]] std::span<Byte> bytes() const { return bytes_; }
  [[nodiscard]] Byte* data() const { return bytes_.data(); }
  [[nodiscard]] std::size_t size() const { return bytes_.size(); }

  template <typename T>
  [[nodiscard]] auto as() const {
    using Element = std::conditional_t<std::is_const_v<Byte>, const T, T>;
    return std::span<Element>(reinterpret_cast<Element*>(data()), size() / sizeof(T));
  }

  [[nodiscard]] PlaneView<Byte> plane(std::size_t index) const {
    const PlaneGeometry place = detail::geometry_of(*layout_, index);
    return {place, place.rows == 0 ? nullptr : data() + place.offset};
  }

 private:
  const Layout* layout_;
  std::span<Byte> bytes_;
};

/// A read or write scope: caches are synced when it begins and ends, where the heap needs that.
/// It keeps its memory mapped, and a received frame on loan, for as long as it lives. A
/// service's request goes back when it is released, and then only the mapping stays.
template <typename Byte>
class View : public detail::Scope {
 public:
  View() = default;
  explicit View(detail::Scope scope) : Scope(std::move(scope)) {}

  /// Of an AHardwareBuffer whose planes are mapped apart, only the first. Use plane() for images.
  [[nodiscard]] std::span<Byte> bytes() const { return span(); }
  [[nodiscard]] Byte* data() const { return span().data(); }
  [[nodiscard]] std::size_t size() const { return span().size(); }

  /// The bytes as elements of type T.
  template <typename T>
  [[nodiscard]] auto as() const {
    using Element = std::conditional_t<std::is_const_v<Byte>, const T, T>;
    return std::span<Element>(reinterpret_cast<Element*>(data()), size() / sizeof(T));
  }

  [[nodiscard]] PlaneView<Byte> plane(std::size_t index) const {
    const PlaneGeometry place = geometry(index);
    // As numbers, since the plane may be in a mapping of its own.
    const auto address = reinterpret_cast<std::uintptr_t>(data()) + place.offset;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return {place, place.rows == 0 ? nullptr : reinterpret_cast<Byte*>(address)};
  }

  /// For a record.
  [[nodiscard]] Result<FieldView<Byte>> field(std::string_view name) const {
    return find_field(layout(), name).map([this](const Field* found) {
      return FieldView<Byte>(*found, data());
    });
  }
};

/// For as long as a device uses the memory. Like a view, it keeps the buffer and its attachments
/// alive, and a received frame on loan. It maps nothing and syncs no cache.
class DeviceScope {
 public:
  DeviceScope() = default;
  explicit DeviceScope(detail::Scope scope) : scope_(std::move(scope)) {}

 private:
  detail::Scope scope_;
};

using ReadView = View<const std::byte>;
using WriteView = View<std::byte>;

}  // namespace tensorheap
