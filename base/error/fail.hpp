#pragma once

#include <cerrno>
#include <string>
#include <utility>

#include "tensorheap/result.hpp"
#include "text/text.hpp"

namespace tensorheap {

using Failure = tl::unexpected<Error>;

/// An error whose message is `parts`, joined as by concat().
template <typename... Parts>
[[nodiscard, gnu::cold, gnu::noinline]] Failure fail(Code code, const Parts&... parts) {
  return Failure(Error{code, concat(parts...)});
}

/// Out of line, so that passing an error up costs its caller little code.
[[nodiscard, gnu::cold, gnu::noinline]] inline Failure pass_on(const Error& error) {
  return Failure(error);
}

[[nodiscard]] Failure fail_with_errno(int number, const std::string& what);

/// The error for a system call that has just set errno: "<parts>: <reason>".
template <typename... Parts>
[[nodiscard, gnu::cold, gnu::noinline]] Failure fail_errno(const Parts&... parts) {
  const int number = errno;
  return fail_with_errno(number, concat(parts...));
}

}  // namespace tensorheap

/// Returns the error of `expression`, if it has one.
#define TH_TRY(expression)                              \
  do {                                                  \
    if (auto&& th_outcome = (expression); !th_outcome)  \
      return ::tensorheap::pass_on(th_outcome.error()); \
  } while (false)

#define TH_JOIN_EXPANDED(a, b) a##b
#define TH_JOIN(a, b) TH_JOIN_EXPANDED(a, b)

/// `TH_ASSIGN(auto x, f())`: assigns the value of `expression`, or returns its error.
// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define TH_ASSIGN(target, expression)                                    \
  auto TH_JOIN(th_result_, __LINE__) = (expression);                     \
  if (!TH_JOIN(th_result_, __LINE__))                                    \
    return ::tensorheap::pass_on(TH_JOIN(th_result_, __LINE__).error()); \
  target = std::move(*TH_JOIN(th_result_, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)
