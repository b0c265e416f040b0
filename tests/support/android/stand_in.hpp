// For tests that run on the stand-ins of this folder.
#pragma once

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <stdexcept>

namespace tensorheap::testing {

/// Calls one of the functions with which a stand-in reports on itself.
template <typename... Arguments>
long ask_stand_in(const char* library, const char* function, Arguments... arguments) {
  void* loaded = dlopen(library, RTLD_NOW);
  if (loaded == nullptr) throw std::runtime_error(dlerror());
  return reinterpret_cast<long (*)(Arguments...)>(dlsym(loaded, function))(arguments...);
}

inline long live_hardware_buffers() {
  return ask_stand_in("libnativewindow.so", "stand_in_buffers");
}
inline long hardware_buffer_locks() { return ask_stand_in("libnativewindow.so", "stand_in_locks"); }

/// Lets the daemons that are started from now on find the stand-ins.
inline void offer_stand_ins_to_daemons() {
  const auto build = std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
  setenv("LD_LIBRARY_PATH", (build / "android").c_str(), 1);
}

}  // namespace tensorheap::testing
