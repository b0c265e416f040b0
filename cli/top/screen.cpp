#include "top/screen.hpp"

#include <sys/ioctl.h>
#include <sys/signalfd.h>

#include <array>
#include <cstdlib>

#include "support/table.hpp"
#include "text/text.hpp"

namespace tensorheap::cli {
namespace {

constexpr std::string_view take_screen = "\x1b[?1049h\x1b[?25l\x1b[2J";
constexpr std::string_view give_screen_back = "\r\n\x1b[?25h\x1b[?1049l";
constexpr std::string_view cursor_home = "\x1b[H";
constexpr std::string_view erase_to_line_end = "\x1b[K";
constexpr std::string_view erase_below = "\x1b[J";

std::size_t dimension(std::size_t reported, const char* variable, std::size_t usual) {
  if (reported != 0) return reported;
  // A serial line does not know its size.
  const char* stated = std::getenv(variable);
  const std::size_t number = stated == nullptr ? 0 : std::strtoul(stated, nullptr, 10);
  return number == 0 ? usual : number;
}

}  // namespace

Screen::Screen(bool plain) : interactive_(!plain && smart_terminal()) {
  sigset_t handled;
  sigemptyset(&handled);
  if (interactive_) {
    for (const int number : {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGWINCH}) {
      sigaddset(&handled, number);
    }
  }
  signals_.reset(signalfd(-1, &handled, SFD_CLOEXEC));
  if (signals_) sigprocmask(SIG_BLOCK, &handled, nullptr);
  enter();
}

Screen::~Screen() { leave(); }

void Screen::enter() {
  if (!interactive_) return;
  if (termios modes{}; tcgetattr(STDIN_FILENO, &modes) == 0) {
    saved_modes_ = modes;
    modes.c_lflag &= ~static_cast<tcflag_t>(ICANON | ECHO);
    modes.c_cc[VMIN] = 1;
    tcsetattr(STDIN_FILENO, TCSANOW, &modes);
  }
  print(take_screen);
}

void Screen::leave() {
  if (!interactive_) return;
  if (saved_modes_) tcsetattr(STDIN_FILENO, TCSANOW, &*saved_modes_);
  print(give_screen_back);
}

Screen::Size Screen::size() const {
  winsize window{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) != 0) return {Table::any_width, Table::any_width};
  // Terminals differ in what they do once the last column is written, so it stays empty.
  return {dimension(window.ws_col, "COLUMNS", 80) - 1, dimension(window.ws_row, "LINES", 24)};
}

void Screen::draw(const std::vector<std::string>& lines) {
  if (interactive_) {
    print(concat(cursor_home, join(lines, concat(erase_to_line_end, "\r\n")), erase_below));
  } else {
    print(concat(std::exchange(first_page_, false) ? "" : "\n", join(lines, "\n"), '\n'));
  }
}

Screen::Wakeup Screen::wait(const Deadline& deadline) {
  while (true) {
    std::array<pollfd, 2> sources = {
        {{signals_.get(), POLLIN, 0}, {saved_modes_ ? STDIN_FILENO : -1, POLLIN, 0}}};
    if (!deadline.poll(sources)) return Wakeup::timeout;
    if (sources[0].revents != 0) return on_signal();
    if (const auto wakeup = on_key()) return *wakeup;
  }
}

Screen::Wakeup Screen::on_signal() {
  signalfd_siginfo info{};
  if (read(signals_.get(), &info, sizeof info) < 0) return Wakeup::redraw;
  if (info.ssi_signo == SIGTSTP) {
    leave();
    raise(SIGSTOP);
    enter();
    return Wakeup::refresh;
  }
  return info.ssi_signo == SIGWINCH ? Wakeup::redraw : Wakeup::quit;
}

std::optional<Screen::Wakeup> Screen::on_key() {
  char key = 0;
  if (read(STDIN_FILENO, &key, 1) != 1 || key == 'q' || key == 'Q') return Wakeup::quit;
  if (key == ' ' || key == '\n' || key == '\f') return Wakeup::refresh;
  return std::nullopt;
}

}  // namespace tensorheap::cli
