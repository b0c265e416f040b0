// Tables of the fields of a struct that exists in several forms: in C++, in C, in Python, in the
// configuration and as a protobuf message. A field has the same name in each, so code that walks a
// table converts all of them, and a form that lacks a field does not compile.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <tuple>
#include <type_traits>

#include "error/fail.hpp"

namespace tensorheap {

// The types of field.

struct FlagField {};

/// An unsigned number.
struct NumberField {
  /// The configuration takes it with a unit, such as "4 KiB".
  bool in_bytes = false;
};

/// An enum whose numbers run from 0.
struct ChoiceField {
  /// What messages call it.
  std::string_view noun;
  /// Of its values, in Python and in the configuration.
  std::span<const std::string_view> names;
};

/// One row of a table. Make it with TH_FIELD.
template <typename Type, typename Member, typename Get, typename Set>
struct FieldRow {
  static constexpr bool is_flag = std::is_base_of_v<FlagField, Type>;
  static constexpr bool is_number = std::is_base_of_v<NumberField, Type>;
  static constexpr bool is_choice = std::is_base_of_v<ChoiceField, Type>;
  static_assert(is_flag || is_number || is_choice);

  const char* name;
  Type type;
  /// `in(object)` is the member itself, of a C++ struct, a C struct or a protobuf-c message.
  Member in;
  /// `get(message)` and `set(message, value)` are for C++ protobuf, which has only accessors.
  Get get;
  Set set;
};

template <typename Type, typename Member, typename Get, typename Set>
FieldRow(const char*, Type, Member, Get, Set) -> FieldRow<Type, Member, Get, Set>;

// NOLINTBEGIN(bugprone-macro-parentheses): the first argument is a name.
#define TH_FIELD(member, ...)                                                                 \
  ::tensorheap::FieldRow {                                                                    \
    #member, __VA_ARGS__, [](auto& object) -> auto& { return object.member; },                \
        [](const auto& message) { return message.member(); }, [](auto& message, auto value) { \
          message.set_##member(static_cast<decltype(message.member())>(value));               \
        }                                                                                     \
  }
// NOLINTEND(bugprone-macro-parentheses)

/// Calls `visit` with each row of `table`.
template <typename Table, typename Visit>
void for_each_field(const Table& table, Visit visit) {
  std::apply([&](const auto&... field) { (visit(field), ...); }, table);
}

/// The same for a `visit` that can fail. It stops at the first error.
template <typename Table, typename Visit>
[[nodiscard]] Result<> try_each_field(const Table& table, Visit visit) {
  Result<> outcome;
  for_each_field(table, [&](const auto& field) {
    if (outcome) outcome = visit(field);
  });
  return outcome;
}

}  // namespace tensorheap
