#include "exchange/exchange.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "engine/parts.h"

namespace stoker::bindings {
namespace {

using HostIds = HostArray<const int64_t>;
using Owners = HostArray<const uint8_t>;

// A `stoker.runtime.lanes.Lane`. It takes the GIL to exchange, and must have it to die.
class LanePeers final : public Peers {
 public:
  explicit LanePeers(const nb::object& lane)
      : Peers(nb::cast<int>(lane.attr("rank")), nb::cast<int>(lane.attr("size")),
              nb::cast<BufferPool&>(lane.attr("pool")).shared_from_this()),
        exchange_(lane.attr("exchange")) {}

  Messages exchange(Buffer sent, std::span<const int64_t> sizes) override {
    const nb::gil_scoped_acquire locked;
    received_ = {};
    auto [bytes, counts] = nb::cast<std::pair<HostArray<const uint8_t>, std::vector<size_t>>>(
        exchange_(bytes_of(std::move(sent)), std::vector(sizes.begin(), sizes.end())));
    received_ = std::move(bytes);
    Messages messages;
    auto rest = std::as_bytes(span_of(received_));
    for (const size_t count : counts) {
      STOKER_ASSERT(count <= rest.size());
      messages.push_back(std::exchange(rest, rest.subspan(count)).first(count));
    }
    return messages;
  }

 private:
  nb::object exchange_;
  HostArray<const uint8_t> received_;
};

nb::list gather_over(const std::vector<PartedGather>& gathers, const nb::object& lane,
                     BufferPool& pool) {
  LanePeers peers(lane);
  std::vector<Buffer> gathered;
  {
    const nb::gil_scoped_release unlocked;
    gathered = gather_parted(gathers, peers, pool);
  }
  nb::list rows;
  for (Buffer& buffer : gathered) rows.append(bytes_of(std::move(buffer)));
  return rows;
}

}  // namespace
}  // namespace stoker::bindings

void stoker::bindings::bind_exchange(nb::module_& m) {
  using namespace nb::literals;

  // Each object keeps alive what it was made from, and so the memory that it points to.
  nb::class_<HeldNodes>(m, "HeldNodes")
      .def(
          "__init__",
          [](HeldNodes* self, const Owners& owners, const HostIds& index) {
            STOKER_ASSERT(index.size() == (owners.size() + 31) / 32);
            new (self) HeldNodes{span_of(owners), reinterpret_cast<const CacheWord*>(index.data())};
          },
          "owners"_a.noconvert(), "index"_a.noconvert(), nb::keep_alive<1, 2>(),
          nb::keep_alive<1, 3>());
  nb::class_<HeldLists>(m, "HeldLists")
      .def(
          "__init__",
          [](HeldLists* self, const Owners& owners, int64_t num_edges, const HostIds& whole,
             const HostIds& held) {
            STOKER_ASSERT(whole.size() == owners.size() + 1 && held.size() == whole.size());
            new (self) HeldLists{span_of(owners), num_edges, whole.data(), held.data()};
          },
          "owners"_a.noconvert(), "num_edges"_a, "whole_offsets"_a.noconvert(),
          "held_offsets"_a.noconvert(), nb::keep_alive<1, 2>(), nb::keep_alive<1, 4>(),
          nb::keep_alive<1, 5>());
  nb::class_<PartedGather>(m, "PartedGather")
      .def(
          "__init__",
          [](PartedGather* self, const TableView& held, std::variant<HeldNodes, HeldLists> holding,
             Encoding encoding, const HostIds& ids, const std::optional<HostIds>& destinations,
             bool repeats) {
            new (self)
                PartedGather{held, holding, encoding, span_of(ids), span_of(destinations), repeats};
          },
          "held"_a, "holding"_a, "encoding"_a, "ids"_a.noconvert(),
          "destinations"_a.noconvert().none(), "repeats"_a, nb::keep_alive<1, 2>(),
          nb::keep_alive<1, 3>(), nb::keep_alive<1, 5>(), nb::keep_alive<1, 6>());

  m.def(
      "parted_plan",
      [](const SamplingPlan& held, std::vector<HeldLists> lists, const nb::object& lane) {
        return parted_plan(held, std::move(lists), std::make_shared<LanePeers>(lane));
      },
      "held"_a, "lists"_a, "lane"_a, nb::keep_alive<0, 1>(), nb::keep_alive<0, 2>());
  m.def("gather_parted", &gather_over, "gathers"_a, "lane"_a, "pool"_a);
}
