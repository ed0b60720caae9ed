#include "graph/synthetic.h"

#include "arrays.h"
#include "engine/parts.h"

void stoker::bindings::bind_synthetic(nb::module_& m) {
  using namespace nb::literals;
  using Unlocked = nb::call_guard<nb::gil_scoped_release>;

  const auto per_node = [](auto method) {
    return [method](const SyntheticGraph& graph, int64_t first, const HostArray<int64_t>& out) {
      (graph.*method)(first, span_of(out));
    };
  };
  const auto out = "out"_a.noconvert();

  nb::class_<SyntheticGraph>(m, "SyntheticGraph")
      .def(
          "__init__",
          [](SyntheticGraph* self, int64_t num_nodes, int64_t num_edges, int64_t median_degree,
             int64_t max_degree, int64_t num_features, int64_t num_classes, double homophily,
             double signal, uint64_t seed) {
            new (self) SyntheticGraph({num_nodes, num_edges, median_degree, max_degree,
                                       num_features, num_classes, homophily, signal},
                                      seed);
          },
          "num_nodes"_a, "num_edges"_a, "median_degree"_a, "max_degree"_a, "num_features"_a,
          "num_classes"_a, "homophily"_a, "signal"_a, "seed"_a)
      .def("degrees", per_node(&SyntheticGraph::degrees), "first"_a, out, Unlocked())
      .def("labels", per_node(&SyntheticGraph::labels), "first"_a, out, Unlocked())
      .def("places", per_node(&SyntheticGraph::places), "first"_a, out, Unlocked())
      .def(
          "neighbors",
          [](const SyntheticGraph& graph, int64_t first, const HostArray<const int64_t>& offsets,
             const HostArray<int32_t>& ids,
             int threads) { graph.neighbors(first, span_of(offsets), span_of(ids), threads); },
          "first"_a, "offsets"_a, out, "threads"_a, Unlocked())
      .def(
          "features",
          [](const SyntheticGraph& graph, int64_t first, const HostArray<float>& rows,
             int threads) { graph.features(first, span_of(rows), threads); },
          "first"_a, out, "threads"_a, Unlocked());
}
