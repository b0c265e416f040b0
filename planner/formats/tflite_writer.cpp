// A flatbuffer's offsets are relative and point forward. So a new root can be put in front of the
// old file and share all of its tables, and nothing is lost, whether we know of it or not.
#include <limits>
#include <set>

#include "error/fail.hpp"
#include "formats/tflite_file.hpp"
#include "layout/checked.hpp"
#include "tensorheap/model.hpp"

namespace tensorheap::planner {
namespace {

using flatbuffers::Offset;

/// The old file moves by a multiple of this, so that its weights keep their alignment.
constexpr std::size_t kept_alignment = 64;

Result<std::vector<std::int32_t>> plan_words(const tflite::Model& root,
                                             const ModelRequests& requests, const Plan& plan) {
  TH_TRY(check(requests.requests, plan.offsets, plan.arena_bytes));
  if (plan.arena_bytes > std::numeric_limits<std::int32_t>::max()) {
    return fail(Code::too_large, "the plan takes ", human_size(plan.arena_bytes), ", but ",
                offline_plan_name, " cannot hold offsets of 2 GiB or more");
  }
  std::size_t tensors = 0;
  for (const auto* subgraph : *root.subgraphs()) tensors += or_empty(subgraph->tensors()).size();
  if (tensors != requests.request_of.size()) {
    return fail(Code::invalid_argument, "the plan is for ", requests.request_of.size(),
                " tensors, but the model has ", tensors);
  }
  std::vector<std::int32_t> words{0, static_cast<std::int32_t>(root.subgraphs()->size()),
                                  static_cast<std::int32_t>(tensors)};
  for (const auto& request : requests.request_of) {
    if (request &&
        (*request >= plan.offsets.size() || plan.offsets[*request] % default_alignment != 0)) {
      return fail(Code::invalid_argument, "TFLite Micro needs every offset to be a multiple of ",
                  default_alignment);
    }
    words.push_back(request ? static_cast<std::int32_t>(plan.offsets[*request])
                            : planned_at_run_time);
  }
  return words;
}

const flatbuffers::Table& as_table(const void* table) {
  return *static_cast<const flatbuffers::Table*>(table);
}

Result<> check_root_is_known(const tflite::Model& root) {
  const flatbuffers::Table& table = as_table(&root);
  const auto vtable_size = flatbuffers::ReadScalar<flatbuffers::voffset_t>(table.GetVTable());
  for (int field = tflite::Model::VT_EXTERNAL_BUFFERS + 2; field < vtable_size; field += 2) {
    if (table.CheckField(static_cast<flatbuffers::voffset_t>(field))) {
      return fail(Code::unsupported,
                  "the model has a field that is newer than this version of "
                  "tensorheap, and that writing a plan would lose");
    }
  }
  return {};
}

/// Where in `file` there are offsets that count from its start.
std::set<std::size_t> absolute_offset_fields(const tflite::Model& root, std::string_view file) {
  std::set<std::size_t> positions;
  const auto note = [&](const void* table, flatbuffers::voffset_t field, std::uint64_t value) {
    if (!is_file_offset(value)) return;
    positions.insert(reinterpret_cast<const char*>(as_table(table).GetAddressOf(field)) -
                     file.data());
  };
  for (const tflite::Buffer* buffer : or_empty(root.buffers())) {
    note(buffer, tflite::Buffer::VT_OFFSET, buffer->offset());
  }
  for (const tflite::Subgraph* subgraph : *root.subgraphs()) {
    for (const tflite::Operator* op : or_empty(subgraph->operators())) {
      note(op, tflite::Operator::VT_LARGE_CUSTOM_OPTIONS_OFFSET, op->large_custom_options_offset());
    }
  }
  return positions;
}

/// What goes in front of `file`.
std::string new_root(const tflite::Model& root, std::string_view file,
                     const std::vector<std::int32_t>& words) {
  // The builder works from the back, and counts from there.
  const auto padded = static_cast<std::size_t>(round_up(file.size(), kept_alignment));
  flatbuffers::FlatBufferBuilder builder(padded + kept_alignment);
  builder.Pad(padded);
  const auto old = [&]<typename T>(const T* object) {
    if (object == nullptr) return Offset<T>();
    const auto position = reinterpret_cast<const char*>(object) - file.data();
    return Offset<T>(static_cast<flatbuffers::uoffset_t>(padded - position));
  };

  std::vector<Offset<tflite::Buffer>> buffers;
  for (const tflite::Buffer* buffer : or_empty(root.buffers())) buffers.push_back(old(buffer));
  // Buffer 0 is the one that tensors without data name.
  if (buffers.empty()) buffers.push_back(tflite::CreateBuffer(builder));
  std::vector<std::uint8_t> bytes(4 * words.size());
  for (std::size_t index = 0; index < words.size(); ++index) {
    flatbuffers::WriteScalar(&bytes[4 * index], words[index]);
  }
  builder.ForceVectorAlignment(bytes.size(), 1, default_alignment);
  buffers.push_back(tflite::CreateBuffer(builder, builder.CreateVector(bytes)));

  std::vector<Offset<tflite::Metadata>> metadata;
  for (const tflite::Metadata* entry : or_empty(root.metadata())) {
    if (or_empty(entry->name()) != offline_plan_name) metadata.push_back(old(entry));
  }
  const auto name = builder.CreateString(offline_plan_name.data(), offline_plan_name.size());
  metadata.push_back(
      tflite::CreateMetadata(builder, name, static_cast<std::uint32_t>(buffers.size() - 1)));

  const auto buffer_list = builder.CreateVector(buffers);
  const auto metadata_list = builder.CreateVector(metadata);
  const auto model = tflite::CreateModel(
      builder, root.version(), old(root.operator_codes()), old(root.subgraphs()),
      old(root.description()), buffer_list, old(root.metadata_buffer()), metadata_list,
      old(root.signature_defs()), old(root.external_buffer_groups()), old(root.external_buffers()));
  builder.TrackMinAlign(kept_alignment);
  tflite::FinishModelBuffer(builder, model);
  return {reinterpret_cast<const char*>(builder.GetBufferPointer()), builder.GetSize() - padded};
}

}  // namespace

Result<std::string> write_tflite(std::string_view file, const ModelRequests& requests,
                                 const Plan& plan) {
  // Leaves room below FlatBuffers' 2 GiB for the largest root that a verified file can need.
  constexpr std::size_t largest_file = std::size_t{1900} << 20;
  if (file.size() > largest_file) {
    return fail(Code::too_large, "cannot write a plan into a file of more than ",
                human_size(largest_file));
  }
  std::string result(file);
  TH_ASSIGN(const tflite::Model* root, verify_tflite(result));
  TH_TRY(check_root_is_known(*root));
  TH_ASSIGN(const auto words, plan_words(*root, requests, plan));

  const std::string front = new_root(*root, result, words);
  for (const std::size_t position : absolute_offset_fields(*root, result)) {
    char* field = &result[position];
    flatbuffers::WriteScalar(field, flatbuffers::ReadScalar<std::uint64_t>(field) + front.size());
  }
  result.insert(0, front);
  TH_TRY(verify_tflite(result));
  return result;
}

}  // namespace tensorheap::planner
