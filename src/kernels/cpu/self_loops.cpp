#include "kernels/common/self_loops.h"

#include "kernels/cpu/ranges.h"

namespace stoker::layers {

void replace_self_loops(const SelfLoops& op) {
  for_ranges(op.steps(), op.steps(), [&](int64_t begin, int64_t end) {
    const SelfLoops local = op;  // So that no store can alias its fields.
    for (int64_t step = begin; step < end; ++step) local(step);
  });
}

}  // namespace stoker::layers
