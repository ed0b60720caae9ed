// A team takes one head of one target, and its members share out the edges: a small group as a
// rule, and a block for a hub. Each member reads back only what it wrote itself.
#include "kernels/common/attention.h"
#include "kernels/cuda/targets.cuh"

namespace stoker::layers {
namespace {

// The same at any degree, so that a target's sums do not depend on the rest of its batch. With four
// heads, a warp reads eight edges' consecutive values.
constexpr Lanes kLanes = Lanes::covering(8);

// Calls `body(edge, index of its value)` for a member's share of the edges that are present.
template <class Team, class Body>
STOKER_HOST_DEVICE void share_of(const Scores& scores, const Team& team, int member, Target target,
                                 int head, const Body& body) {
  STOKER_NO_UNROLL
  for (int64_t edge = target.begin + member; edge < target.end; edge += team.size()) {
    if (scores.has(edge)) body(edge, edge * scores.heads + head);
  }
}

struct Softmax {
  Attention op;

  template <class Team>
  STOKER_HOST_DEVICE void run(const Team& team, Target target, int head) const {
    const Scores& scores = op.scores;
    const float largest = team.max([&](int member) {
      float most = -INFINITY;
      share_of(scores, team, member, target, head, [&](int64_t edge, int64_t at) {
        const float score = scores.sum(edge, target.index, head);
        most = fmaxf(most, op.coefficients[at] = score * scores.gain(score));
      });
      return most;
    });
    const float total = team.sum([&](int member) {
      float sum = 0;
      share_of(scores, team, member, target, head, [&](int64_t /*edge*/, int64_t at) {
        sum += op.coefficients[at] = expf(op.coefficients[at] - largest);
      });
      return sum;
    });
    const float scale = total == 0 ? 0 : 1 / total;
    team.each([&](int member) {
      share_of(scores, team, member, target, head,
               [&](int64_t /*edge*/, int64_t at) { op.coefficients[at] *= scale; });
    });
  }
};

struct SoftmaxGradient {
  AttentionGradient op;

  template <class Team>
  STOKER_HOST_DEVICE void run(const Team& team, Target target, int head) const {
    const Scores& scores = op.scores;
    const float expected = team.sum([&](int member) {
      float sum = 0;
      share_of(scores, team, member, target, head,
               [&](int64_t /*edge*/, int64_t at) { sum += op.coefficients[at] * op.grad[at]; });
      return sum;
    });
    const float total = team.sum([&](int member) {
      float sum = 0;
      share_of(scores, team, member, target, head, [&](int64_t edge, int64_t at) {
        const float gain = scores.gain(scores.sum(edge, target.index, head));
        const float grad = op.coefficients[at] * (op.grad[at] - expected) * gain;
        sum += grad;
        if (op.grad_edges != nullptr) op.grad_edges[at] = grad;
        if (op.to_sources) atomic_add(op.grad_nodes + scores.at_source(edge) + head, grad);
      });
      return sum;
    });
    team.each([&](int member) {
      if (member == 0) op.grad_nodes[scores.at_target(target.index) + head] = total;
    });
  }
};

template <class Step>
struct ByHead : Step {
  using Shared = NothingShared;

  STOKER_HOST_DEVICE void operator()(const Group& group, Target target, int head) const {
    this->run(group, target, head);
  }
  STOKER_HOST_DEVICE void operator()(const Block& block, Shared& /*shared*/, Target hub,
                                     int head) const {
    this->run(block, hub, head);
  }
};

template <class Step>
void for_each_head(const Stream& stream, const Step& step) {
  const Scores& scores = step.op.scores;
  for_each_target(stream, scores.edges, {kLanes, scores.heads, scores.heads}, ByHead<Step>{step});
}

}  // namespace

void attention(const Stream& stream, const Attention& op) {
  const Launch launch(stream, "stoker::attention");
  fill_zeros(stream, op.coefficients, op.scores.edges.num_edges * op.scores.heads);
  for_each_head(stream, Softmax{op});
}

void attention_backward(const Stream& stream, const AttentionGradient& op) {
  const Launch launch(stream, "stoker::attention_backward");
  const Scores& scores = op.scores;
  if (op.grad_edges != nullptr) {
    fill_zeros(stream, op.grad_edges, scores.edges.num_edges * scores.heads);
  }
  fill_zeros(stream, op.grad_nodes, 2 * scores.num_nodes * scores.heads);
  for_each_head(stream, SoftmaxGradient{op});
}

}  // namespace stoker::layers
