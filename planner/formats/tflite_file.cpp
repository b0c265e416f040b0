#include "formats/tflite_file.hpp"

#include <algorithm>

#include "error/fail.hpp"
#include "layout/checked.hpp"
#include "tensorheap/model.hpp"

namespace tensorheap::planner {
namespace {

Result<> check_extent(std::uint64_t offset, std::uint64_t size, std::string_view file) {
  if (!is_file_offset(offset) || saturating_add(offset, size) <= file.size()) return {};
  return fail(Code::bad_file, "the .tflite file is truncated: it has ", file.size(),
              " bytes, but holds data up to byte ", saturating_add(offset, size));
}

}  // namespace

bool is_tflite(std::string_view file) { return file.size() >= 8 && file.substr(4, 4) == "TFL3"; }

Result<const tflite::Model*> verify_tflite(std::string_view file) {
  constexpr std::uint32_t known_version = 3;
  constexpr flatbuffers::uoffset_t max_depth = 64;
  constexpr flatbuffers::uoffset_t max_tables = 8 * max_requests;
  if (!is_tflite(file)) {
    return fail(Code::bad_file, "not a .tflite model: it does not have \"TFL3\" at byte 4");
  }
  // A larger file keeps its weights after the flatbuffer.
  const auto size = std::min<std::size_t>(file.size(), FLATBUFFERS_MAX_BUFFER_SIZE - 1);
  flatbuffers::Verifier verifier(reinterpret_cast<const std::uint8_t*>(file.data()), size,
                                 max_depth, max_tables);
  if (!tflite::VerifyModelBuffer(verifier)) {
    return fail(Code::bad_file,
                "the .tflite file is truncated or damaged: it fails FlatBuffers verification");
  }
  const tflite::Model* root = tflite::GetModel(file.data());
  if (root->version() != known_version) {
    return fail(Code::bad_file, "the .tflite file has schema version ", root->version(),
                "; only version ", known_version, " is known");
  }
  if (or_empty(root->subgraphs()).size() == 0) {
    return fail(Code::bad_file, "the .tflite model has no subgraph");
  }
  for (const tflite::Buffer* buffer : or_empty(root->buffers())) {
    TH_TRY(check_extent(buffer->offset(), buffer->size(), file));
  }
  for (const tflite::Subgraph* subgraph : *root->subgraphs()) {
    for (const tflite::Operator* op : or_empty(subgraph->operators())) {
      TH_TRY(
          check_extent(op->large_custom_options_offset(), op->large_custom_options_size(), file));
    }
  }
  return root;
}

}  // namespace tensorheap::planner
