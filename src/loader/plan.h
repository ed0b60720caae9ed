// The order of work that both samplers follow, and the checks that both make.
#pragma once

#include "kernels/common/expansion.h"
#include "stoker/neighbor_source.h"
#include "stoker/sampling.h"

namespace stoker {

void check_plan(const SamplingPlan& plan);

// Checks a request's sizes; its contents may be on a device.
void check_request(const SamplingPlan& plan, const Request& request);

// Checks what a source is asked for, which may come from another process.
void check_hop(const SamplingPlan& plan, const Hop& hop);

[[noreturn]] void throw_too_large();

NodeKeys keys_of(const SamplingPlan& plan);

// A sample grows in rounds, each of which expands every edge set in turn: one round per hop over
// the nodes that the last one found, then, if induced, one over all nodes.
inline int num_rounds(const SamplingPlan& plan) {
  return plan.hops + (plan.induced ? 1 : 0);
}

// Without what only the request knows: its seeds' times and its exclusions.
Expansion expansion_of(const SamplingPlan& plan, uint64_t key, int round, size_t edge_set);

Expansion expansion_of(const SamplingPlan& plan, const Request& request, int round,
                       size_t edge_set);

}  // namespace stoker
