#pragma once

#include <termios.h>

#include <csignal>
#include <optional>
#include <string>
#include <vector>

#include "os/deadline.hpp"
#include "tensorheap/unique_fd.hpp"

namespace tensorheap::cli {

/// The whole terminal, which it gives back as it found it. On a dumb terminal or a pipe, pages are
/// printed one after another, with no escape sequences.
class Screen {
 public:
  struct Size {
    std::size_t columns = 0;
    std::size_t rows = 0;
  };
  enum class Wakeup { timeout, redraw, refresh, quit };

  /// `plain` treats any terminal as a dumb one.
  explicit Screen(bool plain);
  Screen(const Screen&) = delete;
  Screen& operator=(const Screen&) = delete;
  ~Screen();

  [[nodiscard]] bool interactive() const { return interactive_; }
  [[nodiscard]] Size size() const;
  /// No line may be wider than size() says.
  void draw(const std::vector<std::string>& lines);
  [[nodiscard]] Wakeup wait(const Deadline& deadline);

 private:
  void enter();
  void leave();
  Wakeup on_signal();
  std::optional<Wakeup> on_key();

  bool interactive_;
  bool first_page_ = true;
  std::optional<termios> saved_modes_;
  UniqueFd signals_;
};

}  // namespace tensorheap::cli
