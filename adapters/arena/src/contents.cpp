#include "contents.hpp"

#include <algorithm>

#include "error/fail.hpp"
#include "layout/checked.hpp"

namespace tensorheap::detail {
namespace {

constexpr std::size_t longest_tensor_name = 255;

bool is_tensor_name(std::string_view name) {
  return !name.empty() && name.size() <= longest_tensor_name && is_utf8(name) &&
         name.find('\0') == std::string_view::npos;
}

/// For each tensor, its name if that tells it from all others, and else its id.
std::vector<std::string> tensor_names(const planner::Model& model, const std::string& prefix) {
  std::map<std::string_view, int> claims;
  for (const planner::ModelTensor& tensor : model.tensors) {
    ++claims[tensor.name];
    if (tensor.id != tensor.name) ++claims[tensor.id];
  }
  std::vector<std::string> names;
  for (const planner::ModelTensor& tensor : model.tensors) {
    const bool will_do =
        !tensor.name.empty() && claims[tensor.name] == 1 && is_tensor_name(prefix + tensor.name);
    names.push_back(prefix + (will_do ? tensor.name : tensor.id));
  }
  return names;
}

}  // namespace

Result<ArenaContents::Entry> ArenaContents::make_entry(std::string_view name, const Layout& layout,
                                                       Kind kind) const {
  if (!is_tensor_name(name)) {
    return fail(Code::invalid_argument, "a tensor's name is 1 to ", longest_tensor_name,
                " bytes of UTF-8, which ", quote(name.substr(0, longest_tensor_name)), " is not");
  }
  if (find(name) != nullptr) {
    return fail(Code::conflict, "the arena already has a tensor named ", quote(name));
  }
  if (std::holds_alternative<Image>(layout)) {
    return fail(Code::invalid_argument, quote(name),
                " is an image, but an arena holds tensors and blobs");
  }
  if (varies(layout) || !fields_of(layout).empty()) {
    return fail(Code::invalid_argument, quote(name), " is ", to_string(layout),
                ", but an arena plans single arrays of a fixed size. Add each one at its largest");
  }
  auto completed = complete(layout);
  if (!completed) return fail(completed.error().code, quote(name), ": ", completed.error().message);
  if (byte_size(*completed) == 0) {
    return fail(Code::invalid_argument, quote(name), ": size 0: an arena has no place for ",
                to_string(layout));
  }
  return Entry{std::string(name), std::move(*completed), kind};
}

std::uint64_t ArenaContents::rounded_size(const Entry& entry) const {
  return round_up(byte_size(entry.layout), alignment_);
}

void ArenaContents::insert(Entry entry) {
  const auto count = [&](std::uint64_t& sum) { sum = saturating_add(sum, rounded_size(entry)); };
  if (entry.kind == Kind::activation) count(sums_.activation_bytes);
  if (entry.kind == Kind::scratch) count(sums_.scratch_bytes);
  if (entry.kind == Kind::persistent || entry.kind == Kind::variable) {
    count(entry.kind == Kind::variable ? sums_.variable_bytes : sums_.persistent_bytes);
    entry.offset = saturating_add(sums_.variable_bytes, sums_.persistent_bytes);
  }
  entry_by_name_.emplace(entry.name, entries_.size());
  entries_.push_back(std::move(entry));
}

std::size_t ArenaContents::edit_model(std::string_view name) {
  const std::size_t index = std::ranges::find(models_, name, &Model::name) - models_.begin();
  if (index == models_.size()) models_.push_back({std::string(name)});
  models_[index].plan.reset();
  return index;
}

Result<> ArenaContents::add_to_head(std::string_view name, const Layout& layout, Kind kind,
                                    const TensorUse& use) {
  TH_ASSIGN(Entry entry, make_entry(name, layout, kind));
  planner::Request request{entry.name,          use.lower,  use.upper,
                           rounded_size(entry), alignment_, use.offset};
  TH_TRY(planner::validate({&request, 1}));
  if (use.offset.value_or(0) % alignment_ != 0) {
    return fail(Code::invalid_argument, quote(name), " is fixed at offset ", *use.offset,
                ", which is not a multiple of the arena's alignment, ", alignment_);
  }
  entry.model = edit_model(use.model);
  entry.request = models_[entry.model].requests.size();
  models_[entry.model].requests.push_back(std::move(request));
  insert(std::move(entry));
  return {};
}

Result<> ArenaContents::add_to_tail(std::string_view name, const Layout& layout, Kind kind) {
  TH_ASSIGN(Entry entry, make_entry(name, layout, kind));
  insert(std::move(entry));
  return {};
}

void ArenaContents::remove_last_of_tail() {
  const Entry& last = entries_.back();
  (last.kind == Kind::variable ? sums_.variable_bytes : sums_.persistent_bytes) -=
      rounded_size(last);
  entry_by_name_.erase(last.name);
  entries_.pop_back();
}

Result<> ArenaContents::add_model(const planner::Model& model, const AddModelOptions& options) {
  const auto names = tensor_names(model, options.name.empty() ? "" : options.name + '/');
  const bool keeps_plan = model.embedded_is_binding && model.embedded_bytes;
  planner::Model rest = model;
  for (planner::ModelTensor& tensor : rest.tensors) {
    if (keeps_plan && tensor.embedded_offset) tensor.kind = planner::TensorKind::empty;
  }
  auto [requests, request_of] =
      planner::requests_of(rest, {alignment_, options.in_place && !keeps_plan});
  if (keeps_plan) {
    requests.push_back({"the model's own plan", 0, std::ssize(model.operators),
                        round_up(*model.embedded_bytes, alignment_), alignment_, 0});
  }

  // Nothing changes until all is known to be valid.
  std::vector<Entry> added;
  for (std::size_t index = 0; index < model.tensors.size(); ++index) {
    const planner::ModelTensor& tensor = model.tensors[index];
    const bool is_variable = tensor.kind == planner::TensorKind::variable;
    if (!is_variable && tensor.kind != planner::TensorKind::activation) continue;
    TH_ASSIGN(Entry entry, make_entry(names[index], tensor.layout,
                                      is_variable ? Kind::variable : Kind::activation));
    entry.request = request_of[index].value_or(requests.size() - 1);
    entry.offset = keeps_plan ? tensor.embedded_offset.value_or(0) : 0;
    if (entry.offset % alignment_ != 0) {
      return fail(Code::conflict, "the model's own plan has ", quote(entry.name), " at offset ",
                  entry.offset, ", which is not a multiple of the arena's alignment, ", alignment_);
    }
    added.push_back(std::move(entry));
  }
  TH_TRY(planner::validate(requests));

  const std::size_t number = edit_model(options.name);
  auto& all_requests = models_[number].requests;
  for (Entry& entry : added) {
    entry.model = number;
    entry.request += all_requests.size();
    insert(std::move(entry));
  }
  all_requests.insert(all_requests.end(), requests.begin(), requests.end());
  return {};
}

Result<> ArenaContents::raise_alignment(std::uint64_t alignment) {
  for (const Entry& entry : entries_) {
    if (entry.kind != Kind::activation && entry.kind != Kind::scratch) continue;
    const planner::Request& request = models_[entry.model].requests[entry.request];
    if (const auto fixed = request.offset.value_or(0) + entry.offset; fixed % alignment != 0) {
      return fail(Code::conflict, quote(entry.name), " is fixed at offset ", fixed,
                  ", and the arena's memory is for a device that needs multiples of ", alignment);
    }
  }
  alignment_ = alignment;
  for (Model& model : models_) {
    model.plan.reset();
    for (planner::Request& request : model.requests) {
      request.size = round_up(request.size, alignment);
      request.alignment = alignment;
    }
  }
  sums_ = {};
  entry_by_name_.clear();
  for (Entry& entry : std::exchange(entries_, {})) insert(std::move(entry));
  return {};
}

void ArenaContents::add_opened(Region region) {
  insert({.name = std::move(region.name),
          .layout = std::move(region.layout),
          .kind = Kind::opened,
          .offset = region.offset});
}

std::string ArenaContents::unused_scratch_name() {
  while (find(concat("scratch/", scratch_names_)) != nullptr) ++scratch_names_;
  return concat("scratch/", scratch_names_);
}

Result<ArenaUsage> ArenaContents::plan(const planner::Options& options) {
  ArenaUsage usage = sums_;
  std::uint64_t proved_bound = 0;
  for (Model& model : models_) {
    if (!model.plan) {
      TH_ASSIGN(model.plan, planner::plan(model.requests, options));
    }
    const planner::Plan& plan = *model.plan;
    usage.head_bytes = std::max(usage.head_bytes, plan.arena_bytes);
    usage.lower_bound = std::max(usage.lower_bound, plan.lower_bound);
    proved_bound = std::max(proved_bound, plan.optimal ? plan.arena_bytes : plan.lower_bound);
  }
  usage.optimal = usage.head_bytes == proved_bound;
  usage.total_bytes = saturating_add(usage.head_bytes,
                                     saturating_add(usage.persistent_bytes, usage.variable_bytes));
  return usage;
}

const ArenaContents::Entry* ArenaContents::find(std::string_view name) const {
  const auto found = entry_by_name_.find(name);
  return found == entry_by_name_.end() ? nullptr : &entries_[found->second];
}

Region ArenaContents::region_of(const Entry& entry, Bounds bounds) const {
  std::uint64_t offset = entry.offset;
  if (entry.kind == Kind::persistent || entry.kind == Kind::variable) {
    offset = bounds.end - entry.offset;
  } else if (entry.kind != Kind::opened) {
    offset += bounds.begin + models_[entry.model].plan->offsets[entry.request];
  }
  return {entry.name, offset, entry.layout};
}

}  // namespace tensorheap::detail
