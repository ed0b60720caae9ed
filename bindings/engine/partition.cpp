#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "engine/parts.h"
#include "graph/partition/clustering.h"
#include "graph/partition/contraction.h"
#include "graph/partition/refinement.h"
#include "graph/partition/visits.h"

namespace stoker::bindings {
namespace {

using namespace partition;

using SliceArrays = std::tuple<HostArray<const int64_t>, HostArray<const Node>,
                               std::optional<HostArray<const uint32_t>>, Node, Node>;
using OptionalNodes = std::optional<HostArray<const Node>>;

void make_window(Window* self, Node num_nodes, Node first, Node size,
                 const std::vector<SliceArrays>& arrays) {
  std::vector<Slice> slices;
  slices.reserve(arrays.size());
  for (const auto& [offsets, neighbors, weights, first_source, num_sources] : arrays) {
    slices.push_back(
        {span_of(offsets), span_of(neighbors), span_of(weights), first_source, num_sources});
  }
  new (self) Window(num_nodes, first, size, std::move(slices));
}

// From rows of a neighbour and a weight.
std::span<Edge> edges_of(const HostArray<uint32_t>& pairs) {
  return {reinterpret_cast<Edge*>(pairs.data()), pairs.size() / 2};
}

}  // namespace
}  // namespace stoker::bindings

void stoker::bindings::bind_partition(nb::module_& m) {
  using namespace nb::literals;
  const auto unlocked = nb::call_guard<nb::gil_scoped_release>();
  nb::class_<Window>(m, "Window")
      .def("__init__", &make_window, "num_nodes"_a, "first"_a, "size"_a, "slices"_a.noconvert(),
           nb::keep_alive<1, 5>())
      .def_prop_ro("first", &Window::first)
      .def_prop_ro("end", &Window::end);
  m.def("skew", &skew, "window"_a, "threads"_a, unlocked);
  m.def(
      "count_cut",
      [](const Window& window, const HostArray<const Part>& owners, int threads) {
        const Cut cut = count_cut(window, span_of(owners), threads);
        return std::pair(cut.edges, cut.loops);
      },
      "window"_a, "owners"_a, "threads"_a, unlocked);

  nb::class_<Clusters>(m, "Clusters")
      .def(
          "__init__",
          [](Clusters* self, const HostArray<const uint32_t>& sizes, const HostArray<Node>& of_node,
             const HostArray<uint32_t>& filled, uint32_t capacity) {
            new (self) Clusters{span_of(sizes), span_of(of_node), span_of(filled), capacity};
          },
          "sizes"_a.noconvert(), "of_node"_a.noconvert(), "filled"_a.noconvert(), "capacity"_a,
          nb::keep_alive<1, 2>(), nb::keep_alive<1, 3>(), nb::keep_alive<1, 4>());
  m.def(
      "propagate",
      [](const Window& window, const Clusters& clusters, uint64_t seed, int threads) {
        const Propagated result = propagate(window, clusters, Random(seed), threads);
        return std::pair(result.moved, result.crossing);
      },
      "window"_a, "clusters"_a, "seed"_a, "threads"_a, unlocked);
  m.def(
      "join_loners",
      [](const Window& window, const Clusters& clusters, const HostArray<Node>& waiting,
         uint64_t seed,
         int threads) { join_loners(window, clusters, span_of(waiting), Random(seed), threads); },
      "window"_a, "clusters"_a, "waiting"_a.noconvert(), "seed"_a, "threads"_a, unlocked);

  nb::class_<Contraction>(m, "Contraction")
      .def(
          "__init__",
          [](Contraction* self, const OptionalNodes& clusters, uint32_t divisor, uint64_t seed) {
            new (self) Contraction{span_of(clusters), divisor, Random(seed)};
          },
          "clusters"_a.noconvert().none(), "divisor"_a, "seed"_a, nb::keep_alive<1, 2>());
  m.def(
      "count_edges",
      [](const Window& window, const Contraction& contraction, const HostArray<int64_t>& lengths,
         int threads) { count_edges(window, contraction, span_of(lengths), threads); },
      "window"_a, "contraction"_a, "lengths"_a.noconvert(), "threads"_a, unlocked);
  m.def(
      "deal_edges",
      [](const Window& window, const Contraction& contraction, Node first,
         const HostArray<int64_t>& cursors, const HostArray<uint32_t>& edges, int threads) {
        deal_edges(window, contraction, first, span_of(cursors), edges_of(edges), threads);
      },
      "window"_a, "contraction"_a, "first"_a, "cursors"_a.noconvert(), "edges"_a.noconvert(),
      "threads"_a, unlocked);
  m.def(
      "merge_edges",
      [](const HostArray<int64_t>& offsets, const HostArray<uint32_t>& edges, int threads) {
        merge_edges(span_of(offsets), edges_of(edges), threads);
      },
      "offsets"_a.noconvert(), "edges"_a.noconvert(), "threads"_a, unlocked);

  m.def(
      "refine",
      [](const Window& window, const HostArray<const float>& loads, const HostArray<Part>& owners,
         const HostArray<double>& totals, const HostArray<const double>& slack, double price,
         double heaviest, uint64_t seed, int threads) {
        const Refined result =
            refine(window, span_of(loads), span_of(owners),
                   {span_of(totals), span_of(slack), price, heaviest}, Random(seed), threads);
        return std::pair(result.gain, result.cut);
      },
      "window"_a, "loads"_a, "owners"_a.noconvert(), "totals"_a.noconvert(), "slack"_a, "price"_a,
      "heaviest"_a, "seed"_a, "threads"_a, unlocked);
  m.def(
      "spread_visits",
      [](const Window& window, const HostArray<const float>& frontier, int64_t fanout,
         double quantum, const HostArray<float>& arrivals, uint64_t seed) {
        spread_visits(window, span_of(frontier), fanout, quantum, span_of(arrivals), Random(seed));
      },
      "window"_a, "frontier"_a, "fanout"_a, "quantum"_a, "arrivals"_a.noconvert(), "seed"_a,
      unlocked);
}
