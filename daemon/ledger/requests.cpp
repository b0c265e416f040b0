#include "ledger/requests.hpp"

#include "error/fail.hpp"
#include "proto/convert.hpp"

namespace tensorheap::daemon {

Result<> check_name(const std::string& name, std::string_view what) {
  if (name.size() > max_name_bytes) {
    return fail(Code::too_large, what, " has ", name.size(), " bytes; the limit is ",
                max_name_bytes);
  }
  if (name.find('\0') != std::string::npos) {
    return fail(Code::invalid_argument, what, " cannot contain a zero byte");
  }
  return {};
}

Result<> check_public_name(const std::string& name, std::string_view what) {
  TH_TRY(check_name(name, what));
  if (name.empty()) return fail(Code::invalid_argument, what, " cannot be empty");
  if (name.find_first_not_of("0123456789.") == std::string::npos) {
    return fail(Code::invalid_argument, what, " cannot look like a buffer's id, as ", quote(name),
                " does. Put a letter in it");
  }
  return {};
}

Result<std::vector<Party>> parties_of(const Ledger& ledger, const std::string& who,
                                      const v1::Requirements& requirements) {
  constexpr int max_devices = 32;
  if (requirements.devices_size() > max_devices) {
    return fail(Code::too_large, "a request can name at most ", max_devices, " devices");
  }
  std::vector<Party> parties = {{who, from_proto(requirements.needs())}};
  TH_TRY(check_needs(parties[0].needs));
  for (const std::string& name : parties[0].needs.heaps) {
    if (ledger.find_heap(name) != nullptr) continue;
    std::vector<std::string> known;
    known.reserve(ledger.heaps.size());
    for (const auto& heap : ledger.heaps) known.push_back(heap->info().name);
    // Where several heaps will do, the list may well be written for other machines too.
    if (std::ranges::find_first_of(parties[0].needs.heaps, known) != parties[0].needs.heaps.end()) {
      break;
    }
    return fail(Code::unknown_heap, "there is no heap ", quote(name),
                ". This machine has: ", join(known), ". See `tensorheap heaps`");
  }
  for (const std::string& name : requirements.devices()) {
    TH_TRY(check_name(name, "a device's name"));
    const auto found = ledger.config.devices.find(name);
    if (found == ledger.config.devices.end()) {
      std::vector<std::string> known;
      known.reserve(ledger.config.devices.size());
      for (const auto& device : ledger.config.devices) known.push_back(quote(device.first));
      return fail(Code::unknown_device, "the daemon's configuration has no device ", quote(name),
                  ". It has ", known.empty() ? "none" : join(known),
                  "; add a [devices.NAME] table");
    }
    parties.push_back({concat("device ", quote(name)), found->second});
  }
  return parties;
}

}  // namespace tensorheap::daemon
