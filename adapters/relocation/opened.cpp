// The executor's side.
#include "error/fail.hpp"
#include "wire.hpp"

namespace tensorheap {
namespace {

Result<> check_within(std::string_view direction, const std::vector<ArgumentPlacement>& placements,
                      const std::vector<Buffer>& pools) {
  for (std::size_t index = 0; index < placements.size(); ++index) {
    const ArgumentPlacement& placement = placements[index];
    if (placement.length == 0) continue;
    TH_TRY(wire::check_bounds(wire::label(direction, index, placement.name), placement,
                              pools[placement.pool]));
  }
  return {};
}

template <typename Byte>
std::vector<std::span<Byte>> spans_of(const std::vector<ArgumentPlacement>& placements,
                                      const std::vector<const std::byte*>& bases) {
  std::vector<std::span<Byte>> spans;
  spans.reserve(placements.size());
  for (const ArgumentPlacement& placement : placements) {
    const std::byte* start =
        placement.length != 0 ? bases[placement.pool] + placement.offset : nullptr;
    spans.emplace_back(const_cast<Byte*>(start), placement.length);
  }
  return spans;
}

}  // namespace

Result<OpenedRequest> open_request(Client& client, std::string_view serialized) {
  TH_ASSIGN(wire::Description description, wire::decode(serialized));
  OpenedRequest request;
  request.inputs_ = std::move(description.inputs);
  request.outputs_ = std::move(description.outputs);
  request.written_ = wire::written_pools(request.outputs_, description.tokens.size());
  for (std::size_t index = 0; index < description.tokens.size(); ++index) {
    auto pool = client.open(description.tokens[index]);
    if (!pool) {
      return fail(pool.error().code, "cannot open pool ", index,
                  " of the request: ", pool.error().message);
    }
    if (request.written_[index] && !pool->writable()) {
      return fail(Code::read_only, "pool ", index,
                  " of the request holds an output, but was shared read-only");
    }
    request.pools_.push_back(std::move(*pool));
  }
  TH_TRY(check_within("input", request.inputs_, request.pools_));
  TH_TRY(check_within("output", request.outputs_, request.pools_));
  return request;
}

Result<Execution> OpenedRequest::begin() {
  Execution execution;
  std::vector<const std::byte*> bases;
  for (std::size_t index = 0; index < pools_.size(); ++index) {
    if (written_[index]) {
      TH_ASSIGN(WriteView view, pools_[index].write());
      bases.push_back(execution.writing_.emplace_back(std::move(view)).data());
    } else {
      TH_ASSIGN(ReadView view, pools_[index].read());
      bases.push_back(execution.reading_.emplace_back(std::move(view)).data());
    }
  }
  execution.inputs = spans_of<const std::byte>(inputs_, bases);
  execution.outputs = spans_of<std::byte>(outputs_, bases);
  return execution;
}

}  // namespace tensorheap
