#include "system/vm/drivers.hpp"

#include <fcntl.h>
#include <linux/dma-buf.h>
#include <linux/videodev2.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/syscall.h>

#include <cstdarg>
#include <filesystem>
#include <mutex>

#include <libdrm/drm.h>

#include "unit/heaps/helpers.hpp"

namespace {

std::mutex syncs_mutex;
std::vector<std::uint64_t> syncs;

}  // namespace

// Takes the place of libc's for the client library, which is linked into this program.
extern "C" int ioctl(int fd, unsigned long request, ...) noexcept {
  std::va_list rest;
  va_start(rest, request);
  void* argument = va_arg(rest, void*);
  va_end(rest);
  const auto result = static_cast<int>(syscall(SYS_ioctl, fd, request, argument));
  if (request == DMA_BUF_IOCTL_SYNC && result == 0) {
    const std::lock_guard lock(syncs_mutex);
    syncs.push_back(static_cast<dma_buf_sync*>(argument)->flags);
  }
  return result;
}

namespace tensorheap::testing {
namespace {

// From the kernel's vgem_drm.h, which Debian does not ship.
struct VgemFenceAttach {
  std::uint32_t handle, flags, out_fence, pad;
};
struct VgemFenceSignal {
  std::uint32_t fence, flags;
};
constexpr std::uint32_t vgem_fence_write = 1;
constexpr unsigned long vgem_fence_attach = DRM_IOWR(DRM_COMMAND_BASE + 1, VgemFenceAttach);
constexpr unsigned long vgem_fence_signal = DRM_IOW(DRM_COMMAND_BASE + 2, VgemFenceSignal);

std::string kernel_flavour() {
  const char* flavour = std::getenv("TENSORHEAP_VM");
  return flavour == nullptr ? "" : flavour;
}

void succeed_or_throw(bool succeeded, const std::string& what) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), what);
}

}  // namespace

void InVm::SetUp() {
  if (kernel_flavour().empty()) GTEST_SKIP() << "run this with ./dev vm-test";
  take_syncs();
}

void InVm::TearDown() {
  if (kernel_flavour().empty() || HasFailure()) return;
  EXPECT_TRUE(eventually([] { return dma_bufs_in_kernel() == 0; }));
}

void OnFullKernel::SetUp() {
  if (kernel_flavour() != "full") GTEST_SKIP() << "run this with ./dev vm-test --kernel full";
  InVm::SetUp();
}

const Daemon& common_daemon() {
  static const Daemon daemon("devices.npu.stride_alignment = 256");
  return daemon;
}

int must_ioctl(int fd, unsigned long request, const void* argument) {
  const int result = ioctl(fd, request, argument);
  succeed_or_throw(result >= 0, concat("ioctl number ", _IOC_NR(request)));
  return result;
}

std::vector<std::uint64_t> take_syncs() {
  const std::lock_guard lock(syncs_mutex);
  return std::exchange(syncs, {});
}

int dma_bufs_in_kernel() {
  const std::string text = read_file("/sys/kernel/debug/dma_buf/bufinfo");
  const std::string label = "\nTotal ";
  return std::stoi(text.substr(text.rfind(label) + label.size()));
}

std::string exporter_of(const MemoryHandle& buffer) {
  const std::string text = fdinfo(must(buffer.fd()));
  std::string name;
  std::istringstream(text.substr(text.find("exp_name:"))) >> name >> name;
  return name;
}

std::string find_video_node(std::string_view driver, std::uint32_t capability) {
  for (int number = 0; number < 16; ++number) {
    std::string path = concat("/dev/video", number);
    const UniqueFd node(open(path.c_str(), O_RDWR | O_CLOEXEC));
    v4l2_capability about{};
    if (ioctl(node.get(), VIDIOC_QUERYCAP, &about) == 0 && (about.device_caps & capability) != 0 &&
        driver == reinterpret_cast<const char*>(about.driver)) {
      return path;
    }
  }
  throw std::runtime_error(concat("the guest has no such node of ", driver));
}

HeapNames::HeapNames(const std::vector<std::string>& names) {
  struct stat system{};
  succeed_or_throw(stat("/dev/dma_heap/system", &system) == 0, "stat");
  succeed_or_throw(mount("tmpfs", "/dev/dma_heap", "tmpfs", 0, "mode=755") == 0, "mount");
  for (const std::string& name : names) {
    succeed_or_throw(mknod(("/dev/dma_heap/" + name).c_str(), S_IFCHR | 0600, system.st_rdev) == 0,
                     name);
  }
}

HeapNames::~HeapNames() { umount2("/dev/dma_heap", MNT_DETACH); }

Fence::Fence() : card_(open("/dev/dri/card0", O_RDWR | O_CLOEXEC)) {
  drm_mode_create_dumb dumb{.height = 1, .width = 1, .bpp = 32};
  must_ioctl(card_.get(), DRM_IOCTL_MODE_CREATE_DUMB, &dumb);
  drm_prime_handle prime{.handle = dumb.handle, .flags = DRM_CLOEXEC};
  must_ioctl(card_.get(), DRM_IOCTL_PRIME_HANDLE_TO_FD, &prime);
  const UniqueFd dma_buf(prime.fd);
  VgemFenceAttach attach{dumb.handle, vgem_fence_write};
  must_ioctl(card_.get(), vgem_fence_attach, &attach);
  id_ = attach.out_fence;
  dma_buf_export_sync_file exported{.flags = DMA_BUF_SYNC_READ};
  must_ioctl(dma_buf.get(), DMA_BUF_IOCTL_EXPORT_SYNC_FILE, &exported);
  sync_file_.reset(exported.fd);
}

void Fence::signal() const {
  const VgemFenceSignal which{id_};
  must_ioctl(card_.get(), vgem_fence_signal, &which);
}

Cli::Cli(const Daemon& daemon, const std::vector<std::string>& arguments)
    : output_(memfd_create("output", MFD_CLOEXEC)), process_([&] {
        std::vector<std::string> words = arguments;
        words.insert(
            words.begin(),
            std::filesystem::read_symlink("/proc/self/exe").replace_filename("tensorheap"));
        std::vector<char*> pointers(words.size() + 1);
        for (std::size_t i = 0; i < words.size(); ++i) pointers[i] = words[i].data();
        setenv("TENSORHEAP_DIR", daemon.dir().c_str(), 1);
        dup2(output_.get(), STDOUT_FILENO);
        dup2(output_.get(), STDERR_FILENO);
        succeed_or_throw(execv(pointers[0], pointers.data()) == 0, words[0]);
      }) {}

std::string Cli::output() const { return read_file(concat("/proc/self/fd/", output_.get())); }

}  // namespace tensorheap::testing
