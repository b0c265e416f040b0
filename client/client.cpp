#include "tensorheap/client.hpp"

#include "buffer/buffer_table.hpp"
#include "service/caller_state.hpp"
#include "service/service_state.hpp"

namespace tensorheap {
namespace detail {

/// A client outlives its sessions: when the daemon has lost one, the next call opens another.
class ClientState {
 public:
  ClientState(ClientOptions options, const std::shared_ptr<Session>& session)
      : options_(std::move(options)),
        table_(std::make_shared<BufferTable>(session, options_.cache_bytes)) {
    options_.dir = session->dir();
  }

  const ForkGuard fork_guard;
  [[nodiscard]] const ClientOptions& options() const { return options_; }

  /// Runs `work` on the current session's buffer table. If memory is short, the cache goes first.
  template <typename Work>
  auto with_table(Work work) -> decltype(work(std::declval<BufferTable&>())) {
    TH_ASSIGN(const auto table, current());
    auto outcome = work(*table);
    if (!outcome && is_shortage(outcome.error().code) && table->empty_cache()) {
      outcome = work(*table);
    }
    if (!outcome && outcome.error().code == Code::state_lost) {
      const std::lock_guard lock(mutex_);
      if (table_ == table) past_tables_.emplace_back(std::exchange(table_, nullptr));
      table->empty_cache();
    }
    return outcome;
  }

  void adopt(const std::shared_ptr<Endpoint>& endpoint) {
    std::unique_lock lock(mutex_);
    std::erase_if(endpoints_, [](const auto& one) { return one.expired(); });
    endpoints_.push_back(endpoint);
    if (!closed_) return;
    lock.unlock();
    endpoint->close();
  }

  void close() {
    std::unique_lock lock(mutex_);
    closed_ = true;
    const auto endpoints = std::exchange(endpoints_, {});
    auto tables = std::exchange(past_tables_, {});
    if (table_) tables.push_back(std::exchange(table_, nullptr));
    lock.unlock();
    for (const auto& endpoint : endpoints) close_handle(endpoint.lock());
    for (const auto& table : tables) table->close();
  }

 private:
  Result<std::shared_ptr<BufferTable>> current() {
    std::unique_lock lock(mutex_);
    if (!table_ && !closed_) {
      lock.unlock();
      TH_ASSIGN(const auto session, Session::open(options_));
      lock.lock();
      if (!table_ && !closed_) {
        table_ = std::make_shared<BufferTable>(session, options_.cache_bytes);
      }
    }
    if (closed_) return fail(Code::closed, "the client is closed");
    return table_;
  }

  ClientOptions options_;
  std::mutex mutex_;
  /// Null between a session that was lost and the next.
  std::shared_ptr<BufferTable> table_;
  std::vector<std::shared_ptr<BufferTable>> past_tables_;
  std::vector<std::weak_ptr<Endpoint>> endpoints_;
  bool closed_ = false;
};

}  // namespace detail

namespace {

using detail::BufferTable;
using detail::ClientState;

/// How long each kind of failure is worth waiting out.
struct RetryTimeouts {
  Timeout for_room = Timeout::zero();
  /// For a kept buffer that is being filled, and with `for_absent` one that is not there yet.
  Timeout for_filler = Timeout::zero();
  bool for_absent = false;

  [[nodiscard]] Timeout with(Code code) const {
    if (detail::is_shortage(code)) return for_room;
    if (code == Code::busy || (for_absent && code == Code::not_found)) return for_filler;
    return Timeout::zero();
  }
};

/// Repeats `attempt` whenever the daemon says that it may succeed now.
Result<Buffer> persist(const std::shared_ptr<ClientState>& state, const RetryTimeouts& timeouts,
                       const std::function<Result<Buffer>(BufferTable&)>& attempt) {
  TH_TRY(detail::check_handle(state.get(), "the client"));
  const std::int64_t started_ns = monotonic_ns();
  while (true) {
    std::shared_ptr<detail::Session> session;
    std::uint64_t retries = 0;
    auto buffer = state->with_table([&](BufferTable& table) -> Result<Buffer> {
      TH_ASSIGN(session, table.session());
      retries = session->retries();
      return attempt(table);
    });
    const Timeout timeout = buffer ? Timeout::zero() : timeouts.with(buffer.error().code);
    if (timeout <= Timeout::zero() || !session) return buffer;
    const Timeout left =
        timeout == forever ? forever : timeout - Timeout(monotonic_ns() - started_ns);
    const auto waited = session->await_retry(retries, session->deadline(left));
    if (waited ? left <= Timeout::zero() : waited.error().code == Code::timeout) {
      return fail(Code::timeout, "after waiting ", human_time(timeout), ", ",
                  buffer.error().message);
    }
    if (!waited && waited.error().code != Code::state_lost) return Failure(waited.error());
  }
}

using OpenKey = decltype(detail::wire::OpenRequest::key_case);

Result<Buffer> open_by(const std::shared_ptr<ClientState>& state, OpenKey kind,
                       std::string_view key, Timeout timeout = Timeout::zero()) {
  return persist(state, {.for_filler = timeout, .for_absent = true}, [&](BufferTable& table) {
    detail::wire::Draft draft;
    auto request = detail::wire::blank<detail::wire::OpenRequest>();
    request.key_case = kind;
    // The three keys share one place.
    request.token = draft.text(key);
    request.notify = timeout > Timeout::zero();
    return table.open(draft, request);
  });
}

}  // namespace

Result<Client> connect(const ClientOptions& options) {
  constexpr std::size_t max_name_bytes = 255;
  if (options.name.size() > max_name_bytes) {
    return fail(Code::too_large, "a client's name has ", options.name.size(),
                " bytes; the limit is ", max_name_bytes);
  }
  TH_ASSIGN(const auto session, detail::Session::open(options));
  return Client(std::make_shared<ClientState>(options, session));
}

Client& Client::operator=(Client&& other) noexcept {
  if (this != &other) detail::drop_handle(state_);
  state_.swap(other.state_);
  return *this;
}

Client::~Client() { detail::drop_handle(state_); }

void Client::close() { detail::close_handle(state_); }

const std::string& Client::dir() const {
  static const std::string none;
  return state_ ? state_->options().dir : none;
}

Result<Buffer> Client::allocate(const Layout& layout, const AllocateOptions& options) {
  TH_TRY(detail::check_handle(state_.get(), "the client"));
  if (options.zero && options.heap.starts_with("cuda:")) {
    return fail(Code::unsupported, "the daemon has no CUDA context, so it cannot zero memory of ",
                printable(options.heap), ". Leave `zero` out, and clear the buffer on the GPU");
  }
  auto cached = state_->with_table([&](BufferTable& all) { return all.reuse(layout, options); });
  if (!cached || *cached) return cached;
  return persist(state_, {.for_room = options.timeout}, [&](BufferTable& table) {
    return table.allocate(layout, options, false, options.timeout > Timeout::zero());
  });
}

Result<Buffer> Client::keep(std::string_view name, const Layout& layout,
                            const AllocateOptions& options, Timeout fill_timeout) {
  AllocateOptions named = options;
  named.name = name;
  return persist(state_, {.for_room = options.timeout, .for_filler = fill_timeout},
                 [&](BufferTable& table) { return table.allocate(layout, named, true, true); });
}

Result<Buffer> Client::open(std::string_view token) {
  return open_by(state_, TENSORHEAP__V1__OPEN_REQUEST__KEY_TOKEN, token);
}

Result<Buffer> Client::open_id(std::string_view id) {
  return open_by(state_, TENSORHEAP__V1__OPEN_REQUEST__KEY_ID, id);
}

Result<Buffer> Client::open_kept(std::string_view name, Timeout timeout) {
  return open_by(state_, TENSORHEAP__V1__OPEN_REQUEST__KEY_NAME, name, timeout);
}

Result<Buffer> Client::import_fds(std::span<const int> fds, const Layout& layout,
                                  const ImportOptions& options) {
  return persist(state_, {},
                 [&](BufferTable& table) { return table.import_fds(fds, layout, options); });
}

Result<> Client::remove(std::string_view name) {
  TH_TRY(detail::check_handle(state_.get(), "the client"));
  return state_->with_table([&](BufferTable& table) -> Result<> {
    TH_ASSIGN(const auto session, table.session());
    detail::wire::Draft draft;
    auto request = detail::wire::blank<detail::wire::RemoveRequest>();
    request.name = draft.text(name);
    TH_TRY(session->call({.method = "Remove"}, draft, request));
    return {};
  });
}

Result<> Client::release_all() {
  TH_TRY(detail::check_handle(state_.get(), "the client"));
  return state_->with_table([](BufferTable& table) -> Result<> {
    table.release_all();
    return {};
  });
}

Result<Publisher> Client::publish(std::string_view name, const Layout& layout,
                                  const PublishOptions& options) {
  TH_TRY(detail::check_handle(state_.get(), "the client"));
  return state_->with_table([&](BufferTable& table) -> Result<Publisher> {
    TH_ASSIGN(const auto session, table.session());
    std::vector<std::string> pool;
    for (const Buffer* buffer : options.pool) {
      detail::MappedBuffer* mapped = buffer != nullptr ? table.block_of(*buffer) : nullptr;
      if (mapped == nullptr) {
        return fail(Code::invalid_argument, "buffer ", pool.size(),
                    " of the pool is empty, or is another client's");
      }
      mapped->exposed = true;
      pool.push_back(buffer->id());
    }
    TH_ASSIGN(auto publisher, detail::PublisherState::open(session, name, layout, options, pool));
    state_->adopt(publisher);
    return Publisher(std::move(publisher));
  });
}

Result<Subscriber> Client::subscribe(std::string_view name, const SubscribeOptions& options) {
  TH_TRY(detail::check_handle(state_.get(), "the client"));
  return state_->with_table([&](BufferTable& table) -> Result<Subscriber> {
    TH_ASSIGN(const auto session, table.session());
    TH_ASSIGN(auto subscriber, detail::SubscriberState::open(session, name, options));
    state_->adopt(subscriber);
    return Subscriber(std::move(subscriber));
  });
}

Result<Service> Client::serve(std::string_view name, const Layout& reply,
                              const ServeOptions& options) {
  TH_TRY(detail::check_handle(state_.get(), "the client"));
  return state_->with_table([&](BufferTable& table) -> Result<Service> {
    TH_ASSIGN(const auto session, table.session());
    TH_ASSIGN(auto service, detail::ServiceState::open(session, name, reply, options));
    state_->adopt(service);
    return Service(std::move(service));
  });
}

Result<Caller> Client::caller(std::string_view name, const CallerOptions& options) {
  TH_TRY(detail::check_handle(state_.get(), "the client"));
  return state_->with_table([&](BufferTable& table) -> Result<Caller> {
    TH_ASSIGN(const auto session, table.session());
    TH_ASSIGN(auto caller, detail::CallerState::open(session, name, options));
    state_->adopt(caller);
    return Caller(std::move(caller));
  });
}

}  // namespace tensorheap
