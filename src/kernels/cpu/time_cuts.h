// Applies a horizon to many nodes at once on the CPU.
#pragma once

#include <span>

#include "kernels/common/horizon.h"

namespace stoker {

// What `Horizon::cut` gives for each of the neighbourhoods, taking its index for its group.
void cut_by_time(const Horizon& horizon, std::span<Neighborhood> neighborhoods);

}  // namespace stoker
