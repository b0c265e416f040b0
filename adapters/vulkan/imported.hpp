#pragma once

#include "context.hpp"

namespace tensorheap::vulkan::detail {

[[nodiscard]] Result<Route> route_of(const Context& context, const MemoryHandle& buffer);

/// What the driver makes of a linear image of one pixel, which shows its alignments.
[[nodiscard]] Needs linear_image_needs(Context& context);

/// One buffer on one device.
class Imported final : public Attachment {
 public:
  /// The buffer's own, made on first use.
  [[nodiscard]] static Result<Imported*> of(const std::shared_ptr<Context>& context,
                                            const MemoryHandle& buffer);
  Imported(std::shared_ptr<Context> context, Route route)
      : context_(std::move(context)), route_(route) {}
  Imported(const Imported&) = delete;
  Imported& operator=(const Imported&) = delete;
  /// The memory is unmapped next, so the device must be done with it.
  ~Imported() override { context_->finish(this); }

  [[nodiscard]] Result<BufferRange> range_at(std::uint64_t offset) const;
  [[nodiscard]] Result<std::vector<PlaneImage>> images(const Image& image, VkImageUsageFlags usage);
  /// Has `submission` keep its objects, and adds barriers that hand them back.
  void add_to(Submission& submission) const;

 private:
  /// One for each fd.
  struct Part {
    std::uint64_t start = 0;
    std::uint64_t size = 0;
    /// Borrowed.
    int fd = -1;
    void* address = nullptr;
    VkDeviceMemory memory = VK_NULL_HANDLE;
    std::uint32_t type = 0;
    VkBuffer buffer = VK_NULL_HANDLE;
  };

  [[nodiscard]] VkExternalMemoryHandleTypeFlagBits handle_type() const;
  [[nodiscard]] Result<> add_parts(const MemoryHandle& buffer);
  [[nodiscard]] Result<> import(Part& part);
  /// Sets the part's memory and type. `image` is null, or the one that it is for alone.
  [[nodiscard]] Result<Context::Owner> allocate(Part& part, std::uint32_t types, VkImage image);
  [[nodiscard]] const Part* part_at(std::uint64_t offset) const;
  // images.cpp
  [[nodiscard]] Result<PlaneImage> make_image(const Image& image, const PlaneGeometry& plane,
                                              VkImageUsageFlags usage,
                                              std::vector<Context::Owner>& owners);

  const std::shared_ptr<Context> context_;
  const Route route_;
  /// Of an opaque fd, if Vulkan made it.
  std::optional<std::uint32_t> stated_type_;
  std::vector<Part> parts_;
  std::vector<Context::Owner> objects_;

  mutable std::mutex images_mutex_;
  std::pair<Image, VkImageUsageFlags> images_of_;
  std::vector<PlaneImage> images_;
  std::vector<Context::Owner> image_objects_;
};

}  // namespace tensorheap::vulkan::detail
