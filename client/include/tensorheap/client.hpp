#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensorheap/buffer.hpp"
#include "tensorheap/publisher.hpp"
#include "tensorheap/service.hpp"
#include "tensorheap/subscriber.hpp"

namespace tensorheap {

namespace detail {
class ClientState;
}

struct ClientOptions {
  /// Shown by the CLI. Empty: the program's name.
  std::string name;
  /// The runtime directory. Empty: $TENSORHEAP_DIR, else /run/tensorheap, else
  /// $XDG_RUNTIME_DIR/tensorheap.
  std::string dir;
  /// How long connect() waits for a daemon to appear.
  Timeout timeout = std::chrono::seconds(2);
  /// How long a call waits for a daemon that is restarting or busy.
  Timeout call_timeout = std::chrono::seconds(30);
  /// How much of what this client has allocated and freed is kept for reuse, and how much of what
  /// it has opened stays mapped in case its creator reuses it. 0 turns both off.
  std::uint64_t cache_bytes = std::uint64_t{64} << 20;
  /// Called during every wait of this client, after a signal and at least every 100 ms. Returning
  /// false ends the wait with Code::interrupted.
  std::function<bool()> keep_waiting;
};

struct AllocateOptions {
  /// Shown by the CLI and the kernel. At most 255 bytes of UTF-8.
  std::string name;
  /// Empty: the cheapest heap that suits the needs.
  std::string heap;
  /// Devices of the daemon's configuration, whose needs are merged with `needs`.
  std::vector<std::string> devices;
  Needs needs;
  /// Memory that is reused holds old bytes of this user's, unless this is set.
  bool zero = false;
  /// How long to wait for memory to come free.
  Timeout timeout = Timeout::zero();
};

struct ImportOptions {
  std::string name;
  /// The kernel does not tell these of a dma-buf, so say what you know.
  bool contiguous = false;
  bool below_4gib = false;
};

/// One connection to the daemon. What it made stays valid until it is closed or destroyed.
///
/// If the daemon starts afresh without its state, mapped memory and linked streams go on working.
/// One call then fails with Code::state_lost, and later calls go to the new daemon.
class Client {
 public:
  Client() = default;
  Client(Client&& other) noexcept = default;
  Client& operator=(Client&& other) noexcept;
  ~Client();

  /// The pages of a `host` buffer are committed by the time this returns.
  [[nodiscard]] Result<Buffer> allocate(const Layout& layout, const AllocateOptions& options = {});
  [[nodiscard]] Result<Buffer> allocate(std::uint64_t size, const AllocateOptions& options = {}) {
    return allocate(Blob{size}, options);
  }

  /// Opens what Buffer::share() gave.
  [[nodiscard]] Result<Buffer> open(std::string_view token);
  /// Opens any buffer read-only, for those who may read its contents.
  [[nodiscard]] Result<Buffer> open_id(std::string_view id);

  /// Adopts a dma-buf, or a memfd that is sealed against shrinking. `fds` are borrowed: one, or
  /// one for each plane, in which case each plane's offset counts from the start of its own fd.
  [[nodiscard]] Result<Buffer> import_fds(std::span<const int> fds, const Layout& layout,
                                          const ImportOptions& options = {});
  [[nodiscard]] Result<Buffer> import_fd(int fd, const Layout& layout,
                                         const ImportOptions& options = {}) {
    return import_fds({&fd, 1}, layout, options);
  }

  /// The kept buffer with this machine-wide name, made if there is none. If it is created(), fill
  /// it and commit() it. Meanwhile other callers wait, for up to `fill_timeout`, and if the
  /// creator dies one of them takes over. `options.name` is ignored.
  [[nodiscard]] Result<Buffer> keep(std::string_view name, const Layout& layout,
                                    const AllocateOptions& options = {},
                                    Timeout fill_timeout = forever);
  /// Opens a kept buffer, waiting up to `timeout` for it to be committed.
  [[nodiscard]] Result<Buffer> open_kept(std::string_view name, Timeout timeout = Timeout::zero());
  /// Frees a kept buffer's name, given that name or its id. The memory goes with its last holder.
  Result<> remove(std::string_view name);

  /// Releases every buffer of this client, and its cache. Their handles then fail with
  /// Code::closed; views, publishers and subscribers stay valid.
  Result<> release_all();

  [[nodiscard]] Result<Publisher> publish(std::string_view name, const Layout& layout,
                                          const PublishOptions& options = {});
  [[nodiscard]] Result<Subscriber> subscribe(std::string_view name,
                                             const SubscribeOptions& options = {});

  /// Becomes one of any number of workers, which must agree on the layout of a `reply`.
  [[nodiscard]] Result<Service> serve(std::string_view name, const Layout& reply,
                                      const ServeOptions& options = {});
  [[nodiscard]] Result<Caller> caller(std::string_view name, const CallerOptions& options = {});

  /// The runtime directory of the daemon that it found.
  [[nodiscard]] const std::string& dir() const;

  /// Releases and closes everything that this client made. It waits for no view and breaks none.
  void close();

 private:
  friend Result<Client> connect(const ClientOptions& options);
  explicit Client(std::shared_ptr<detail::ClientState> state) : state_(std::move(state)) {}
  std::shared_ptr<detail::ClientState> state_;
};

[[nodiscard]] Result<Client> connect(const ClientOptions& options = {});

/// Of this library, as "major.minor.patch".
[[nodiscard]] std::string_view version();

}  // namespace tensorheap
