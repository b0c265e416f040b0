#include "base/hardware_buffer.hpp"

#include "base/fail.hpp"

namespace tensorheap {

HardwareBuffer::~HardwareBuffer() { handle_ = nullptr; }
Result<UniqueFd> HardwareBuffer::pack() const { return fail(Code::unsupported, "no ahwb"); }
Result<HardwareBuffer> HardwareBuffer::unpack(int /*parcel*/) {
  return fail(Code::unsupported, "no ahwb");
}
std::uint64_t HardwareBuffer::size() const { return 0; }
Result<std::byte*> HardwareBuffer::lock(bool /*write*/) const {
  return fail(Code::unsupported, "no ahwb");
}
void HardwareBuffer::unlock() const {}

}  // namespace tensorheap
