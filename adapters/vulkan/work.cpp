// Fences as semaphores and back, and the barriers that move memory between its owners.
#include <linux/sync_file.h>
#include <sys/ioctl.h>

#include "imported.hpp"
#include "memory/memory.hpp"
#include "os/deadline.hpp"

namespace tensorheap::vulkan {
namespace {

constexpr auto sync_fd = VK_EXTERNAL_SEMAPHORE_HANDLE_TYPE_SYNC_FD_BIT;

bool is_pending_sync_file(int fd) {
  sync_file_info info{};
  return fd >= 0 && ioctl(fd, SYNC_IOC_FILE_INFO, &info) == 0 && info.status == 0;
}

Result<VkSemaphore> add_semaphore(detail::Context& gpu, detail::Submission& submission,
                                  bool exportable) {
  const VkExportSemaphoreCreateInfo exported{VK_STRUCTURE_TYPE_EXPORT_SEMAPHORE_CREATE_INFO,
                                             nullptr, sync_fd};
  const VkSemaphoreCreateInfo settings{VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO,
                                       exportable ? &exported : nullptr};
  VkSemaphore made = VK_NULL_HANDLE;
  TH_TRY(detail::check(gpu.vk.vkCreateSemaphore(gpu.device, &settings, nullptr, &made),
                       "make a semaphore"));
  submission.objects.push_back(
      gpu.own([&gpu, made] { gpu.vk.vkDestroySemaphore(gpu.device, made, nullptr); }));
  return made;
}

/// The barriers from `first` on, the other way round.
template <typename Barrier>
std::vector<Barrier> acquiring(const std::vector<Barrier>& releasing, std::size_t first) {
  std::vector<Barrier> barriers(releasing.begin() + static_cast<std::ptrdiff_t>(first),
                                releasing.end());
  for (Barrier& barrier : barriers) {
    std::swap(barrier.srcQueueFamilyIndex, barrier.dstQueueFamilyIndex);
    barrier.srcAccessMask = 0;
    barrier.dstAccessMask = VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT;
  }
  return barriers;
}

std::uint32_t count_of(const auto& items) { return static_cast<std::uint32_t>(items.size()); }

}  // namespace

Result<> Work::check(bool submitted) const {
  if (!submission_ || (context_->closed() && !submitted)) {
    return fail(Code::closed, "the work is empty, or its Importer is gone");
  }
  if (submission_->submitted == submitted) return {};
  return fail(Code::invalid_argument, submitted ? "the work has not been submitted"
                                                : "the work has been submitted already");
}

Result<> Work::use(const Frame& frame, Timeout timeout) {
  TH_TRY(check(false));
  detail::Context& gpu = *context_;
  if (!gpu.imports_sync_files || !is_pending_sync_file(frame.fence())) {
    TH_TRY(frame.device_scope(timeout));
    return use(static_cast<const MemoryHandle&>(frame));
  }
  TH_TRY(use(static_cast<const MemoryHandle&>(frame)));
  TH_ASSIGN(VkSemaphore semaphore, add_semaphore(gpu, *submission_, false));
  TH_ASSIGN(UniqueFd copy, duplicate(frame.fence()));
  const VkImportSemaphoreFdInfoKHR fence{VK_STRUCTURE_TYPE_IMPORT_SEMAPHORE_FD_INFO_KHR,
                                         nullptr,
                                         semaphore,
                                         VK_SEMAPHORE_IMPORT_TEMPORARY_BIT,
                                         sync_fd,
                                         copy.get()};
  TH_TRY(
      detail::check(gpu.vk.vkImportSemaphoreFdKHR(gpu.device, &fence), "import a frame's fence"));
  // The driver has taken the fd over.
  std::ignore = copy.release();
  submission_->waits.push_back(semaphore);
  return {};
}

Result<> Work::use(const MemoryHandle& buffer) {
  TH_TRY(check(false));
  TH_ASSIGN(const auto* const imported, detail::Imported::of(context_, buffer));
  detail::Submission& submission = *submission_;
  if (std::ranges::count(submission.used, imported) > 0) return {};
  const std::size_t buffers_before = submission.buffers.size();
  const std::size_t images_before = submission.images.size();
  imported->add_to(submission);
  const auto buffers = acquiring(submission.buffers, buffers_before);
  const auto images = acquiring(submission.images, images_before);
  context_->vk.vkCmdPipelineBarrier(
      commands_, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, 0, 0,
      nullptr, count_of(buffers), buffers.data(), count_of(images), images.data());
  return {};
}

Result<> Work::submit(VkQueue queue, const Semaphores& own) {
  TH_TRY(check(false));
  detail::Context& gpu = *context_;
  detail::Submission& submission = *submission_;
  // The next reader may be the CPU.
  const VkMemoryBarrier for_host{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr,
                                 VK_ACCESS_MEMORY_WRITE_BIT, VK_ACCESS_HOST_READ_BIT};
  gpu.vk.vkCmdPipelineBarrier(commands_, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT,
                              VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &for_host, 0, nullptr, 0, nullptr);
  gpu.vk.vkCmdPipelineBarrier(commands_, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT,
                              VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, 0, 0, nullptr,
                              count_of(submission.buffers), submission.buffers.data(),
                              count_of(submission.images), submission.images.data());
  TH_TRY(detail::check(gpu.vk.vkEndCommandBuffer(commands_), "end the command buffer"));

  const VkFenceCreateInfo unsignalled{VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
  TH_TRY(detail::check(gpu.vk.vkCreateFence(gpu.device, &unsignalled, nullptr, &submission.fence),
                       "make a fence"));
  submission.objects.push_back(gpu.own(
      [&gpu, made = submission.fence] { gpu.vk.vkDestroyFence(gpu.device, made, nullptr); }));
  std::vector<VkSemaphore> waits = submission.waits;
  waits.insert(waits.end(), own.waits.begin(), own.waits.end());
  std::vector<VkSemaphore> signals(own.signals.begin(), own.signals.end());
  if (gpu.exports_sync_files) {
    TH_ASSIGN(submission.signal, add_semaphore(gpu, submission, true));
    signals.push_back(submission.signal);
  }
  const std::vector<VkPipelineStageFlags> stages(waits.size(), VK_PIPELINE_STAGE_ALL_COMMANDS_BIT);
  const VkSubmitInfo batch{VK_STRUCTURE_TYPE_SUBMIT_INFO,
                           nullptr,
                           count_of(waits),
                           waits.data(),
                           stages.data(),
                           1,
                           &commands_,
                           count_of(signals),
                           signals.data()};
  TH_TRY(detail::check(gpu.vk.vkQueueSubmit(queue, 1, &batch, submission.fence), "submit work"));
  submission.submitted = true;
  gpu.track(submission_);
  return {};
}

Result<UniqueFd> Work::fence() {
  TH_TRY(check(true));
  detail::Context& gpu = *context_;
  std::optional<UniqueFd>& sync_file = submission_->sync_file;
  if (!gpu.exports_sync_files || gpu.closed()) return wait().map([] { return UniqueFd(); });
  // An export resets the semaphore, so there is only one.
  if (!sync_file) {
    const VkSemaphoreGetFdInfoKHR which{VK_STRUCTURE_TYPE_SEMAPHORE_GET_FD_INFO_KHR, nullptr,
                                        submission_->signal, sync_fd};
    int fd = -1;
    TH_TRY(detail::check(gpu.vk.vkGetSemaphoreFdKHR(gpu.device, &which, &fd), "export a fence"));
    sync_file.emplace(fd);
  }
  return *sync_file ? duplicate(sync_file->get()) : UniqueFd();
}

Result<bool> Work::done() const {
  TH_TRY(check(true));
  return context_->wait(submission_->fence, Timeout::zero());
}

Result<> Work::wait(Timeout timeout) const {
  TH_TRY(check(true));
  TH_ASSIGN(const bool finished, context_->wait(submission_->fence, timeout));
  if (finished) return {};
  return fail(Code::timeout, context_->identity.name, " has not finished the work in ",
              human_time(timeout),
              submission_->waits.empty() ? "" : ", which waits for a frame's fence");
}

}  // namespace tensorheap::vulkan
