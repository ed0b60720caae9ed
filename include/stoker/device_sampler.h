// Multi-hop neighbour sampling on a GPU, giving the very samples that `Sampler` gives.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "stoker/sampling.h"
#include "stoker/stream.h"

namespace stoker {

// It allocates no device memory and never waits for the device. Steps are launched over capacities
// and masked by counts that stay on the device, so the host looks once per sample:
//
//   do {
//     sampler.enqueue(request, a workspace of sampler.workspace_bytes(request));
//     copy the first sampler.tally_bytes() of the workspace to the host, and wait for that;
//   } while (!(sizes = sampler.finish(that copy)));
//   sampler.write_nodes(...); sampler.write_edges(...);
//
// Capacities grow to fit, so the loop repeats only for the first samples and for outliers. One
// sample is under way at a time, and calls must not overlap.
class DeviceSampler {
 public:
  // All arrays of the plan and of requests must be readable from the stream's device.
  DeviceSampler(SamplingPlan plan, Stream stream);
  ~DeviceSampler();

  // What it has learnt of the samples' sizes, to give another sampler of the same plan a head
  // start.
  std::vector<int64_t> capacities() const;
  void reserve(std::span<const int64_t> capacities);

  int64_t workspace_bytes(const Request& request) const;
  int64_t tally_bytes() const;

  // The workspace is aligned to 256 bytes, and in use until the last `write_` step has run.
  void enqueue(const Request& request, std::span<std::byte> workspace);

  // Nothing if a capacity was too small. Throws `InputError` as `Sampler::sample` does.
  std::optional<SampleSizes> finish(std::span<const std::byte> tallies);

  // Enqueue copies into arrays of the exact sizes, laid out as in `Sample`. `offsets` may be empty.
  void write_nodes(size_t node_set, std::span<int64_t> ids, std::span<int64_t> groups) const;
  void write_edges(size_t edge_set, std::span<int64_t> index, std::span<int64_t> ids,
                   std::span<int64_t> offsets = {}) const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace stoker
