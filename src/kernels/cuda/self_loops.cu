#include "kernels/common/self_loops.h"
#include "kernels/cuda/steps.cuh"

namespace stoker::layers {

void replace_self_loops(const Stream& stream, const SelfLoops& op) {
  const Launch launch(stream, "stoker::replace_self_loops");
  for_each(stream, op.steps(), op);
}

}  // namespace stoker::layers
