#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "engine/parts.h"
#include "stoker/device_sampler.h"
#include "stoker/pipeline.h"

namespace stoker::bindings {
namespace {

using IdArrays = std::vector<Array<const int64_t>>;

using OptionalArray = std::optional<Array<const int64_t>>;

Request request_of(const IdArrays& seeds, const IdArrays& excluded, uint64_t key,
                   const OptionalArray& times) {
  Request request{.key = key, .times = span_of(times)};
  for (const auto& array : seeds) request.seeds.push_back(span_of(array));
  for (const auto& array : excluded) request.excluded.push_back(span_of(array));
  return request;
}

// Waits without the GIL, and comes up for Ctrl-C.
Batch wait_for(Pipeline& pipeline) {
  while (true) {
    {
      const nb::gil_scoped_release unlocked;
      if (auto batch = pipeline.take(std::chrono::milliseconds(100))) return std::move(*batch);
    }
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }
}

Batch sample_here(Sampler& sampler, const Request& request, const std::vector<Column>& columns,
                  BufferPool& pool) {
  const nb::gil_scoped_release unlocked;
  return gather_columns(sampler.sample(request), columns, pool);
}

nb::tuple tuple_of(Batch batch) {
  Sample& sample = batch.sample;
  nb::list nodes;
  nb::list edges;
  nb::list columns;
  for (auto& [ids, groups] : sample.nodes) {
    nodes.append(nb::make_tuple(bytes_of(std::move(ids)), bytes_of(std::move(groups))));
  }
  for (auto& [index, ids, offsets] : sample.edges) {
    edges.append(nb::make_tuple(bytes_of(std::move(index)), bytes_of(std::move(ids)),
                                bytes_of(std::move(offsets))));
  }
  for (Buffer& rows : batch.columns) columns.append(bytes_of(std::move(rows)));
  return nb::make_tuple(
      std::move(sample.sizes), nodes, edges, columns,
      nb::make_tuple(sample.sample_seconds, sample.deduplicate_seconds, batch.gather_seconds));
}

}  // namespace
}  // namespace stoker::bindings

void stoker::bindings::bind_loader(nb::module_& m) {
  using namespace nb::literals;

  m.def("batch_key", &batch_key, "seed"_a, "epoch"_a, "index"_a);
  m.def(
      "shuffle_epoch",
      [](uint64_t seed, uint64_t epoch, const HostArray<int64_t>& order) {
        shuffle_epoch(seed, epoch, span_of(order));
      },
      "seed"_a, "epoch"_a, "order"_a.noconvert(), nb::call_guard<nb::gil_scoped_release>());

  m.def(
      "deal_by_work",
      [](const HostArray<const int64_t>& work, const HostArray<const int64_t>& quotas,
         const HostArray<int64_t>& owners) {
        deal_by_work(span_of(work), span_of(quotas), span_of(owners));
      },
      "work"_a, "quotas"_a, "owners"_a.noconvert());

  // Each object below keeps alive what it was made from, and so the memory that it points to.
  nb::class_<EdgeSet>(m, "EdgeSet")
      .def(
          "__init__",
          [](EdgeSet* self, int source, int destination, const CscView& csc,
             std::vector<int64_t> fanouts, const OptionalArray& weights,
             const std::optional<Array<const int32_t>>& repeats, const OptionalArray& times,
             int64_t num_edge_ids) {
            new (self) EdgeSet{source,
                               destination,
                               csc,
                               std::move(fanouts),
                               reinterpret_cast<const uint64_t*>(span_of(weights).data()),
                               reinterpret_cast<const uint32_t*>(span_of(repeats).data()),
                               span_of(times).data(),
                               num_edge_ids};
          },
          "source"_a, "destination"_a, "csc"_a, "fanouts"_a,
          "cumulative_weights"_a.noconvert().none(), "repeats"_a.noconvert().none(),
          "times"_a.noconvert().none(), "num_edge_ids"_a, nb::keep_alive<1, 4>(),
          nb::keep_alive<1, 6>(), nb::keep_alive<1, 7>(), nb::keep_alive<1, 8>());
  nb::class_<TimeRules>(m, "TimeRules")
      .def(nb::init<bool, bool, std::optional<int64_t>>(), "strict"_a, "last"_a, "window"_a.none());
  nb::class_<SamplingPlan>(m, "SamplingPlan")
      .def(nb::init<std::vector<int64_t>, std::vector<EdgeSet>, int, bool, bool, bool, bool,
                    std::optional<TimeRules>>(),
           "num_nodes"_a, "edge_sets"_a, "hops"_a, "replace"_a, "disjoint"_a, "induced"_a,
           "labor"_a, "time"_a.none(), nb::keep_alive<1, 3>());
  nb::class_<Column>(m, "Column")
      .def(nb::init<TableView, Encoding, bool, size_t>(), "table"_a, "encoding"_a, "per_edge"_a,
           "set"_a, nb::keep_alive<1, 2>());
  nb::class_<SampleSizes>(m, "SampleSizes")
      .def_ro("nodes", &SampleSizes::nodes)
      .def_ro("edges", &SampleSizes::edges);

  nb::class_<Sampler>(m, "Sampler")
      .def(
          "__init__",
          [](Sampler* self, const SamplingPlan& plan, BufferPool& pool) {
            new (self) Sampler(plan, pool.shared_from_this());
          },
          "plan"_a, "pool"_a, nb::keep_alive<1, 2>())
      .def(
          "sample",
          [](Sampler& sampler, const IdArrays& seeds, const IdArrays& excluded, uint64_t key,
             const OptionalArray& times, const std::vector<Column>& columns, BufferPool& pool) {
            return tuple_of(
                sample_here(sampler, request_of(seeds, excluded, key, times), columns, pool));
          },
          "seeds"_a, "excluded"_a, "key"_a, "times"_a.none(), "columns"_a, "pool"_a);

  m.attr("WIDEST_WINDOW") = Pipeline::kWidestWindow;
  nb::class_<Pipeline>(m, "Pipeline")
      .def(
          "__init__",
          [](Pipeline* self, const SamplingPlan& plan, std::vector<Column> columns, int threads,
             BufferPool& pool) {
            new (self) Pipeline(plan, std::move(columns), threads, pool.shared_from_this());
          },
          "plan"_a, "columns"_a, "threads"_a, "pool"_a, nb::keep_alive<1, 2>(),
          nb::keep_alive<1, 3>())
      .def(
          "foresee",
          [](Pipeline& pipeline, const IdArrays& seeds, const IdArrays& excluded, uint64_t key,
             const OptionalArray& times) {
            pipeline.foresee(request_of(seeds, excluded, key, times));
          },
          "seeds"_a, "excluded"_a, "key"_a, "times"_a.none())
      .def("proceed", &Pipeline::proceed, "window"_a, "depth"_a)
      .def("waiting_bytes", &Pipeline::waiting_bytes)
      .def("take", [](Pipeline& pipeline) { return tuple_of(wait_for(pipeline)); })
      .def("ready", &Pipeline::ready);

  nb::class_<DeviceSampler>(m, "DeviceSampler")
      .def(
          "__init__",
          [](DeviceSampler* self, const SamplingPlan& plan, int device, uintptr_t stream) {
            new (self) DeviceSampler(plan, stream_of(device, stream));
          },
          "plan"_a, "device"_a, "stream"_a, nb::keep_alive<1, 2>())
      .def_prop_ro("capacities", &DeviceSampler::capacities)
      .def(
          "reserve",
          [](DeviceSampler& sampler, const std::vector<int64_t>& sizes) { sampler.reserve(sizes); },
          "capacities"_a)
      .def_prop_ro("tally_bytes", &DeviceSampler::tally_bytes)
      .def(
          "workspace_bytes",
          [](const DeviceSampler& sampler, const IdArrays& seeds, const OptionalArray& times) {
            return sampler.workspace_bytes(request_of(seeds, {}, 0, times));
          },
          "seeds"_a.noconvert(), "times"_a.noconvert().none())
      .def(
          "enqueue",
          [](DeviceSampler& sampler, const IdArrays& seeds, const IdArrays& excluded, uint64_t key,
             const OptionalArray& times, const Array<uint8_t>& workspace) {
            sampler.enqueue(request_of(seeds, excluded, key, times),
                            std::as_writable_bytes(span_of(workspace)));
          },
          "seeds"_a.noconvert(), "excluded"_a.noconvert(), "key"_a, "times"_a.noconvert().none(),
          "workspace"_a.noconvert())
      .def(
          "finish",
          [](DeviceSampler& sampler, const HostArray<const uint8_t>& tallies) {
            return sampler.finish(std::as_bytes(span_of(tallies)));
          },
          "tallies"_a)
      .def(
          "write_nodes",
          [](const DeviceSampler& sampler, size_t set, const Array<int64_t>& ids,
             const Array<int64_t>& groups) {
            sampler.write_nodes(set, span_of(ids), span_of(groups));
          },
          "node_set"_a, "ids"_a.noconvert(), "groups"_a.noconvert())
      .def(
          "write_edges",
          [](const DeviceSampler& sampler, size_t set, const Array<int64_t>& index,
             const Array<int64_t>& ids, const std::optional<Array<int64_t>>& offsets) {
            sampler.write_edges(set, span_of(index), span_of(ids), span_of(offsets));
          },
          "edge_set"_a, "index"_a.noconvert(), "ids"_a.noconvert(), "offsets"_a.noconvert().none());
}
