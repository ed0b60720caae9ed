// Applies a horizon to many nodes at once on the CPU.
#pragma once

#include <span>

#include "kernels/common/horizon.h"
#include "kernels/common/node_keys.h"

namespace stoker {

// What `Horizon::cut` gives for each of the neighbourhoods, whose nodes have these keys.
void cut_by_time(const Horizon& horizon, NodeKeys form, std::span<const int64_t> keys,
                 std::span<Neighborhood> neighborhoods);

}  // namespace stoker
