// The demo's two C++ stages as one call on private memory, for ctypes.
#include "error/fail.hpp"
#include "stages.hpp"

namespace {

using namespace tensorheap;

Result<> run_stages(const char* path, const Image& nv12, std::span<const char* const> words,
                    std::byte* tensor) {
  TH_ASSIGN(const Layout layout, complete(nv12));
  TH_ASSIGN(const demo::Converter converter, demo::Converter::parse(words));
  std::vector<std::byte> frame(byte_size(layout));
  TH_TRY(demo::load_picture(path, std::get<Image>(layout), frame.data()));
  return converter.convert(std::get<Image>(layout), frame.data(), tensor);
}

}  // namespace

extern "C" int picture_to_tensor(const char* path, std::uint32_t width, std::uint32_t height,
                                 const char* const* words, int count, std::byte* tensor) {
  return demo::report("one process",
                      run_stages(path, {"NV12", width, height}, {words, words + count}, tensor));
}
