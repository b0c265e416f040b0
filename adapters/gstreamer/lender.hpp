// Passes upstream's own dma-bufs on to the subscribers, and keeps each GstBuffer until they are
// done with it.
#pragma once

#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>

#include "properties.hpp"
#include "video.hpp"

namespace tensorheap::gst {

/// A video frame as Client::import_fds() takes it.
struct DmaBufs {
  std::vector<int> fds;
  Image image;
};

/// Unset unless every plane of `buffer` is in a dma-buf, and that is not a frame of our own pool.
[[nodiscard]] std::optional<DmaBufs> find_dma_bufs(GstBuffer* buffer, const GstVideoInfo& info,
                                                   std::uint64_t modifier);

class Lender {
 public:
  /// The subscribers get at most `hold` buffers at a time.
  Lender(const Connection& connection, guint hold);
  Lender(const Lender&) = delete;
  Lender& operator=(const Lender&) = delete;
  ~Lender();

  /// After Code::timeout, call it again. After any other failure, send a copy. Code::busy says that
  /// upstream has no buffer to spare.
  Result<> lend(const std::shared_ptr<Publisher>& publisher, GstBuffer* buffer,
                const DmaBufs& memory, const SendOptions& options);
  /// Waits a second at most for what is on loan, and lets go of the dma-bufs that are back.
  void drain();
  /// Gives upstream everything back, so it must not be writing to those buffers any more.
  void forget_all();

 private:
  struct Import {
    std::vector<ino_t> inodes;
    Image image;
    /// Empty if the import failed.
    std::shared_ptr<Buffer> buffer;
    /// These two are set while it is on loan.
    Owned<GstBuffer> held;
    std::shared_ptr<Publisher> publisher;
    /// It will never be known to be back.
    bool lost = false;
  };

  // These need `mutex_`.
  /// Sets `is_new` if it had to import.
  [[nodiscard]] Result<Import*> import(const DmaBufs& memory, bool& is_new);
  /// Returns how many are still on loan. Queues give frames up until that is at most `most`.
  std::size_t collect(std::size_t most);
  /// The oldest loan that can still come back, or null.
  [[nodiscard]] const Import* awaited() const;
  void wait_for_one(std::unique_lock<std::mutex>& lock);

  const std::shared_ptr<Client> client_;
  const std::string stream_;
  const Needs needs_;
  const guint hold_;
  std::mutex mutex_;
  std::condition_variable lent_;
  /// The one that was used last is at the end.
  std::list<Import> imports_;
  bool stopping_ = false;
  /// Upstream may have no buffer for its next frame until one is back, so that cannot be waited
  /// for.
  std::thread collector_;
};

}  // namespace tensorheap::gst
