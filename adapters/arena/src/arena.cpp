#include "tensorheap/arena.hpp"

#include <algorithm>
#include <bit>

#include "arena_memory.hpp"
#include "contents.hpp"
#include "error/fail.hpp"
#include "layout/checked.hpp"

namespace tensorheap {
namespace {

using Kind = detail::ArenaContents::Kind;

Failure arena_is_moved() { return fail(Code::closed, "the arena was moved from"); }

}  // namespace

std::string to_string(const ArenaUsage& usage) {
  return concat("head        ", usage.head_bytes, " bytes",
                usage.optimal ? ", optimal" : concat(", lower bound ", usage.lower_bound),
                "\n  activations ", usage.activation_bytes, " bytes before sharing",
                "\n  scratch     ", usage.scratch_bytes, " bytes before sharing", "\ntail        ",
                usage.total_bytes - usage.head_bytes, " bytes", "\n  persistent  ",
                usage.persistent_bytes, " bytes", "\n  variables   ", usage.variable_bytes,
                " bytes", "\ntotal       ", usage.total_bytes, " bytes",
                usage.available_bytes == 0 ? "" : concat(" of ", usage.available_bytes), '\n');
}

Arena::Arena(const ArenaOptions& options)
    : options_(options), contents_(std::make_unique<detail::ArenaContents>(options.alignment)) {}
Arena::Arena(Arena&& other) noexcept = default;
Arena& Arena::operator=(Arena&& other) noexcept = default;
Arena::~Arena() = default;

Result<Arena> Arena::open(Client& client, std::string_view token) {
  TH_ASSIGN(Buffer buffer, client.open(token));
  TH_ASSIGN(auto regions, buffer.regions());
  if (regions.empty()) {
    return fail(Code::layout_mismatch, "buffer ", buffer.id(), " is no arena: it names no tensors");
  }
  Arena arena;
  for (Region& region : regions) {
    if (saturating_add(region.offset, byte_size(region.layout)) > buffer.size()) {
      return fail(Code::protocol, "tensor ", quote(region.name), " lies outside buffer ",
                  buffer.id());
    }
    arena.contents_->add_opened(std::move(region));
  }
  arena.memory_ =
      std::make_unique<detail::ArenaMemory>(std::make_shared<Buffer>(std::move(buffer)), 1);
  arena.was_opened_ = true;
  return arena;
}

Result<> Arena::check_can_add(bool to_head) const {
  if (!contents_) return arena_is_moved();
  if (was_opened_) {
    return fail(Code::unsupported,
                "the arena was opened by token, and only its maker has its plan");
  }
  if (!std::has_single_bit(options_.alignment) || options_.alignment > max_arena_alignment) {
    return fail(Code::invalid_argument, "an arena's alignment is a power of two up to ",
                human_size(max_arena_alignment), ", not ", options_.alignment);
  }
  if (to_head && memory_) return fail(Code::busy, "the arena has its memory; deallocate it first");
  return {};
}

Result<> Arena::check_has_memory() const {
  if (memory_) return {};
  return fail(Code::closed, "the arena has no memory; allocate or place it first");
}

Result<> Arena::add_tensor(std::string_view name, const Layout& layout, const TensorUse& use) {
  TH_TRY(check_can_add(true));
  return contents_->add_to_head(name, layout, Kind::activation, use);
}

Result<> Arena::add_model(const planner::Model& model, const AddModelOptions& options) {
  TH_TRY(check_can_add(true));
  return contents_->add_model(model, options);
}

Result<std::string> Arena::request_scratch(std::int64_t operator_index, std::uint64_t size,
                                           std::string_view model) {
  TH_TRY(check_can_add(true));
  if (operator_index == INT64_MAX)
    return fail(Code::too_large, "the operator's index is too large");
  std::string name = contents_->unused_scratch_name();
  TH_TRY(contents_->add_to_head(name, Blob{size}, Kind::scratch,
                                {operator_index, operator_index + 1, std::string(model)}));
  return name;
}

Result<> Arena::add_persistent(std::string_view name, const Layout& layout) {
  return add_to_tail(name, layout, false);
}

Result<> Arena::add_variable(std::string_view name, const Layout& layout) {
  return add_to_tail(name, layout, true);
}

Result<> Arena::add_to_tail(std::string_view name, const Layout& layout, bool is_variable) {
  TH_TRY(check_can_add(false));
  TH_TRY(contents_->add_to_tail(name, layout, is_variable ? Kind::variable : Kind::persistent));
  if (!memory_) return {};
  const auto settle = [&]() -> Result<> {
    TH_ASSIGN(const ArenaUsage needed, usage());
    TH_TRY(memory_->check_room(needed));
    TH_ASSIGN(const Region added, region(name));
    if (is_variable) TH_TRY(memory_->reset({&added, 1}));
    return memory_->buffer() ? memory_->publish(*regions()) : Result<>();
  };
  Result<> settled = settle();
  if (!settled) contents_->remove_last_of_tail();
  return settled;
}

Result<ArenaUsage> Arena::usage() {
  TH_TRY(check_can_add(false));
  TH_ASSIGN(ArenaUsage usage, contents_->plan(options_.search));
  if (memory_) usage.available_bytes = memory_->bounds().end - memory_->bounds().begin;
  return usage;
}

Result<> Arena::allocate(Client& client, const AllocateOptions& options) {
  TH_TRY(check_can_add(true));
  TH_TRY(align_to(options.needs.address_alignment));
  TH_ASSIGN(const ArenaUsage needed, usage());
  const std::uint64_t size =
      round_up(saturating_add(needed.total_bytes, options_.spare_bytes), options_.alignment);
  if (size == 0) return fail(Code::invalid_argument, "the arena is empty; add its tensors first");
  AllocateOptions aligned = options;
  aligned.needs.address_alignment =
      std::max(aligned.needs.address_alignment, static_cast<std::uint32_t>(options_.alignment));
  // As a tensor, it gets the padding that kernels which read past the last one rely on.
  TH_ASSIGN(Buffer buffer, client.allocate(Tensor{{size}, DType::uint8}, aligned));
  if (buffer.address_alignment() <= options_.alignment) {
    return place(std::make_shared<Buffer>(std::move(buffer)));
  }
  // Only now are the needs of the configuration's devices known, and they take more room.
  aligned.needs.address_alignment = buffer.address_alignment();
  std::ignore = buffer.fd();  // Keeps it out of the cache.
  buffer.release();
  return allocate(client, aligned);
}

Result<> Arena::align_to(std::uint64_t alignment) {
  // An alignment that cannot be right is left for the allocation to refuse.
  if (alignment <= options_.alignment || !std::has_single_bit(alignment)) return {};
  if (alignment > max_arena_alignment) {
    return fail(Code::conflict, "the needs ask for an alignment of ", human_size(alignment),
                ", and an arena's is at most ", human_size(max_arena_alignment));
  }
  TH_TRY(contents_->raise_alignment(alignment));
  options_.alignment = alignment;
  return {};
}

Result<> Arena::place(std::shared_ptr<Buffer> buffer) {
  TH_TRY(check_can_add(true));
  if (!buffer || !*buffer) return fail(Code::closed, "the buffer for the arena was released");
  if (!buffer->writable()) {
    return fail(Code::read_only, "buffer ", buffer->id(),
                " is read-only, so it cannot be an arena");
  }
  TH_TRY(align_to(buffer->address_alignment()));
  return move_into(std::make_unique<detail::ArenaMemory>(std::move(buffer), options_.alignment));
}

Result<> Arena::place(ExternalMemory memory) {
  TH_TRY(check_can_add(true));
  return move_into(std::make_unique<detail::ArenaMemory>(std::move(memory), options_.alignment));
}

Result<> Arena::move_into(std::unique_ptr<detail::ArenaMemory> memory) {
  TH_ASSIGN(const ArenaUsage needed, usage());
  TH_TRY(memory->check_room(needed));
  memory_ = std::move(memory);
  Result<> settled = memory_->publish(*regions());
  if (settled) settled = reset_variables();
  if (!settled) deallocate();
  return settled;
}

void Arena::deallocate() { memory_.reset(); }

bool Arena::has_memory() const { return memory_ != nullptr; }

bool Arena::contains(std::string_view name) const {
  return contents_ && contents_->find(name) != nullptr;
}

Result<Region> Arena::region(std::string_view name) const {
  if (!contains(name)) return fail(Code::not_found, "the arena has no tensor named ", quote(name));
  TH_TRY(check_has_memory());
  return contents_->region_of(*contents_->find(name), memory_->bounds());
}

Result<ArenaPlacement> Arena::find(std::string_view name) const {
  TH_ASSIGN(Region found, region(name));
  return memory_->resolve(std::move(found));
}

Result<std::vector<Region>> Arena::regions() const {
  TH_TRY(check_has_memory());
  std::vector<Region> all;
  for (const auto& entry : contents_->entries()) {
    all.push_back(contents_->region_of(entry, memory_->bounds()));
  }
  return all;
}

Result<> Arena::reset_variables() {
  TH_TRY(check_can_add(false));
  TH_TRY(check_has_memory());
  std::vector<Region> variables;
  for (const auto& entry : contents_->entries()) {
    if (entry.kind != Kind::variable) continue;
    variables.push_back(contents_->region_of(entry, memory_->bounds()));
  }
  return memory_->reset(variables);
}

Result<std::string> Arena::share(const ShareOptions& options) const {
  TH_TRY(check_has_memory());
  if (memory_->buffer()) return memory_->buffer()->share(options);
  return fail(Code::unsupported,
              "the arena is in the caller's memory, which the daemon cannot "
              "share. Allocate it, or place it in an imported buffer");
}

std::shared_ptr<Buffer> Arena::buffer() const { return memory_ ? memory_->buffer() : nullptr; }

const ExternalMemory* Arena::external_memory() const {
  return memory_ ? memory_->external() : nullptr;
}

}  // namespace tensorheap
