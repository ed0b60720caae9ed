#include "stoker/negatives.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "engine/parts.h"

void stoker::bindings::bind_negatives(nb::module_& m) {
  using namespace nb::literals;
  using Optional = std::optional<HostArray<const int64_t>>;
  const auto unlocked = nb::call_guard<nb::gil_scoped_release>();

  nb::class_<Candidates>(m, "Candidates")
      .def(nb::init<int64_t>(), "count"_a)
      .def(
          "__init__",
          [](Candidates* self, const AnyArray& nodes, const Optional& cumulative,
             const Optional& times) {
            STOKER_ASSERT(!cumulative || cumulative->size() == nodes.size() + 1);
            STOKER_ASSERT(!times || times->size() == nodes.size());
            new (self) Candidates{static_cast<int64_t>(nodes.size()), ids_of(nodes),
                                  reinterpret_cast<const uint64_t*>(span_of(cumulative).data()),
                                  span_of(times).data()};
          },
          "nodes"_a.noconvert(), "cumulative_weights"_a.noconvert().none(),
          "times"_a.noconvert().none(), nb::keep_alive<1, 2>(), nb::keep_alive<1, 3>(),
          nb::keep_alive<1, 4>());

  nb::class_<NegativePlan>(m, "NegativePlan")
      .def(
          "__init__",
          [](NegativePlan* self, Candidates sources, Candidates destinations,
             std::vector<CscView> rejected, const Optional& pairs) {
            new (self) NegativePlan{sources, destinations, std::move(rejected), span_of(pairs)};
          },
          "sources"_a, "destinations"_a, "rejected"_a,
          "rejected_pairs"_a.noconvert().none() = nb::none(), nb::keep_alive<1, 2>(),
          nb::keep_alive<1, 3>(), nb::keep_alive<1, 4>(), nb::keep_alive<1, 5>())
      .def(
          "draw_pairs",
          [](const NegativePlan& plan, uint64_t key, const HostArray<int64_t>& sources,
             const HostArray<int64_t>& destinations, const Optional& times) {
            draw_pairs(plan, key, span_of(sources), span_of(destinations), span_of(times));
          },
          "key"_a, "sources"_a.noconvert(), "destinations"_a.noconvert(), "times"_a.none(),
          unlocked)
      .def(
          "draw_destinations",
          [](const NegativePlan& plan, uint64_t key, const HostArray<const int64_t>& sources,
             const HostArray<int64_t>& destinations, const Optional& times) {
            draw_destinations(plan, key, span_of(sources), span_of(destinations), span_of(times));
          },
          "key"_a, "sources"_a, "destinations"_a.noconvert(), "times"_a.none(), unlocked);

  m.def(
      "find_edges",
      [](const CscView& csc, const HostArray<const int64_t>& pairs, const HostArray<bool>& found) {
        STOKER_ASSERT(pairs.size() == 2 * found.size());
        const int64_t* pair = pairs.data();
        for (bool& is_edge : span_of(found)) {
          is_edge = has_edge(csc, pair[1], pair[0]);
          pair += 2;
        }
      },
      "csc"_a, "pairs"_a, "found"_a.noconvert(), unlocked);
}
