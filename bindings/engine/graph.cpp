#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>

#include "arrays.h"
#include "engine/parts.h"
#include "graph/neighbor_sums.h"
#include "stoker/edges.h"

namespace stoker::bindings {
namespace {

auto build(const AnyArray& sources, const AnyArray& destinations, int64_t num_sources,
           int64_t num_destinations, int threads) {
  STOKER_ASSERT(sources.size() == destinations.size());
  Csc csc;
  {
    const nb::gil_scoped_release unlocked;
    csc = build_csc(ids_of(sources), ids_of(destinations), static_cast<int64_t>(sources.size()),
                    num_sources, num_destinations, threads);
  }
  std::optional<Bytes> edge_ids;
  if (csc.edge_ids.size() > 0) edge_ids = bytes_of(std::move(csc.edge_ids));
  return std::tuple(bytes_of(std::move(csc.offsets)), bytes_of(std::move(csc.neighbors)), edge_ids);
}

void view(CscView* self, int64_t num_sources, const Array<const int64_t>& offsets,
          const AnyArray& neighbors, const std::optional<AnyArray>& edge_ids) {
  STOKER_ASSERT(offsets.size() > 0 && (!edge_ids || edge_ids->size() == neighbors.size()));
  new (self) CscView{num_sources,
                     static_cast<int64_t>(offsets.size()) - 1,
                     static_cast<int64_t>(neighbors.size()),
                     offsets.data(),
                     ids_of(neighbors),
                     edge_ids ? ids_of(*edge_ids) : Ids()};
}

using OptionalTimes = std::optional<HostArray<const int64_t>>;

Times times_of(const CscView& csc, const OptionalTimes& edges, const OptionalTimes& sources) {
  STOKER_ASSERT(!edges || std::ssize(span_of(edges)) == csc.num_edges);
  STOKER_ASSERT(!sources || std::ssize(span_of(sources)) == csc.num_sources);
  return {span_of(edges).data(), span_of(sources).data()};
}

void add(const CscView& csc, const HostArray<const float>& x, int64_t first_source,
         const std::optional<HostArray<const float>>& scales, bool one_loop,
         const HostArray<float>& out, int64_t first_destination, int threads) {
  STOKER_ASSERT(x.ndim() == 2 && out.ndim() == 2 && x.shape(1) == out.shape(1));
  STOKER_ASSERT(static_cast<int64_t>(out.shape(0)) == csc.num_destinations);
  const auto count = static_cast<int64_t>(x.shape(0)), width = static_cast<int64_t>(x.shape(1));
  STOKER_ASSERT(!scales || static_cast<int64_t>(scales->size()) == csc.num_sources);
  add_neighbors({csc,
                 {x.data(), Dtype::kFloat32, count, 1, width, width},
                 first_source,
                 scales ? scales->data() : nullptr,
                 one_loop,
                 out.data(),
                 first_destination},
                threads);
}

}  // namespace
}  // namespace stoker::bindings

void stoker::bindings::bind_graph(nb::module_& m) {
  using namespace nb::literals;
  const auto unlocked = nb::call_guard<nb::gil_scoped_release>();
  m.def("needs_wide_ids", &needs_wide_ids, "count"_a);
  m.def("build_csc", &build, "sources"_a, "destinations"_a, "num_sources"_a, "num_destinations"_a,
        "threads"_a);
  nb::class_<CscView>(m, "CscView")
      .def("__init__", &view, "num_sources"_a, "offsets"_a.noconvert(), "neighbors"_a.noconvert(),
           "edge_ids"_a.noconvert().none(), nb::keep_alive<1, 3>(), nb::keep_alive<1, 4>(),
           nb::keep_alive<1, 5>());
  m.def(
      "weigh_edges",
      [](const CscView& csc, const HostArray<const double>& weights,
         const HostArray<int64_t>& cumulative, int threads) {
        return weigh_edges(csc, span_of(weights),
                           {reinterpret_cast<uint64_t*>(cumulative.data()), cumulative.size()},
                           threads);
      },
      "csc"_a, "weights"_a, "cumulative"_a.noconvert(), "threads"_a, unlocked);
  m.def(
      "is_in_time_order",
      [](const CscView& csc, const OptionalTimes& edges, const OptionalTimes& sources,
         int threads) { return is_in_time_order(csc, times_of(csc, edges, sources), threads); },
      "csc"_a, "of_edges"_a.none(), "of_sources"_a.none(), "threads"_a, unlocked);
  m.def(
      "order_by_time",
      [](const CscView& csc, const OptionalTimes& edges, const OptionalTimes& sources,
         const HostArray<int64_t>& times, const HostArray<int64_t>& positions, int threads) {
        order_by_time(csc, times_of(csc, edges, sources), span_of(times), span_of(positions),
                      threads);
      },
      "csc"_a, "of_edges"_a.none(), "of_sources"_a.none(), "times"_a.noconvert(),
      "positions"_a.noconvert(), "threads"_a, unlocked);
  m.def("add_neighbors", &add, "csc"_a, "x"_a.noconvert(), "first_source"_a, "scales"_a.none(),
        "one_loop"_a, "out"_a.noconvert(), "first_destination"_a, "threads"_a, unlocked);
  m.def(
      "mark_repeats",
      [](const CscView& csc, const HostArray<int32_t>& repeats, int threads) {
        return mark_repeats(csc, {reinterpret_cast<uint32_t*>(repeats.data()), repeats.size()},
                            threads);
      },
      "csc"_a, "repeats"_a.noconvert(), "threads"_a, unlocked);
  m.def(
      "count_degrees",
      [](const CscView& csc, const HostArray<float>& others, const HostArray<float>& loops,
         int threads, int64_t first_node) {
        count_degrees(csc, span_of(others), span_of(loops), threads, first_node);
      },
      "csc"_a, "others"_a.noconvert(), "loops"_a.noconvert(), "threads"_a, "first_node"_a,
      unlocked);
}
