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
      .def(nb::init<Candidates, Candidates, std::vector<CscView>>(), "sources"_a, "destinations"_a,
           "rejected"_a, nb::keep_alive<1, 2>(), nb::keep_alive<1, 3>(), nb::keep_alive<1, 4>())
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
}
