#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>

#include "arrays.h"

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

}  // namespace
}  // namespace stoker::bindings

NB_MODULE(graph, m) {
  using namespace nb::literals;
  stoker::bindings::translate_errors();
  m.def("needs_wide_ids", &stoker::needs_wide_ids, "count"_a);
  m.def("build_csc", &stoker::bindings::build, "sources"_a, "destinations"_a, "num_sources"_a,
        "num_destinations"_a, "threads"_a);
}
