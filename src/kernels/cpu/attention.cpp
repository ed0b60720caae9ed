#include "kernels/common/attention.h"

#include <algorithm>
#include <cmath>

#include "kernels/cpu/ranges.h"

namespace stoker::layers {
namespace {

constexpr int64_t kEdgesAhead = 16;

// e^x for x up to 0, to within two units in the last place. The library's takes a call per value.
template <class Lanes>
Lanes exponential(Lanes x) {
  using Words = decltype(x < 0);
  constexpr float kRounder = 0x1.8p23F;  // Adding it leaves the nearest integer in the low bits.
  const Lanes shifted = x * 1.44269504F + kRounder, twos = shifted - kRounder;
  const Lanes rest = x - twos * 0.693359375F + twos * 2.12194440e-4F;
  Lanes series = Lanes{} + 1.0F / 5040;
  for (const float term : {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    series = series * rest + term;
  }
  const Words exponent = ((std::bit_cast<Words>(shifted) & 0xff) + 127) & 0xff;
  return x < -87.0F ? Lanes{} : series * std::bit_cast<Lanes>(exponent << 23);
}

// The sums and gains of `Scores`, for several heads of one target.
template <class Vector>
struct Heads {
  using Lanes = typename Vector::Lanes;

  Scores scores;
  int64_t target;
  int64_t head;

  int64_t at(int64_t edge) const { return edge * scores.heads + head; }

  Lanes sum(int64_t edge) const {
    if (edge + kEdgesAhead < scores.edges.num_edges && scores.has(edge + kEdgesAhead)) {
      __builtin_prefetch(scores.of_nodes + scores.at_source(edge + kEdgesAhead));
    }
    const Lanes ends = Vector::load(scores.of_nodes + scores.at_source(edge) + head).lanes +
                       Vector::load(scores.of_nodes + scores.at_target(target) + head).lanes;
    return scores.of_edges == nullptr ? ends
                                      : ends + Vector::load(scores.of_edges + at(edge)).lanes;
  }

  Lanes gain(Lanes score) const { return score > 0 ? Lanes{} + 1 : Lanes{} + scores.slope; }
};

template <class Vector>
void compute(const Attention& op, const Heads<Vector> heads) {
  using Lanes = typename Vector::Lanes;
  const int64_t begin = op.scores.edges.begin(heads.target),
                end = op.scores.edges.end(heads.target);
  const auto place = [&](int64_t edge) { return op.coefficients + heads.at(edge); };
  Lanes largest = Lanes{} - INFINITY, total{};
  for (int64_t edge = begin; edge < end; ++edge) {
    if (!op.scores.has(edge)) continue;
    const Lanes score = heads.sum(edge), logit = score * heads.gain(score);
    Vector{logit}.store(place(edge));
    largest = logit > largest ? logit : largest;
  }
  for (int64_t edge = begin; edge < end; ++edge) {
    Vector value{};
    if (op.scores.has(edge)) value.lanes = exponential(Vector::load(place(edge)).lanes - largest);
    value.store(place(edge));
    total += value.lanes;
  }
  const Lanes scale = total == 0 ? Lanes{} : 1 / total;
  for (int64_t edge = begin; edge < end; ++edge) {
    Vector{Vector::load(place(edge)).lanes * scale}.store(place(edge));
  }
}

// All but the sources' gradient, to which many targets add.
template <class Vector>
void compute(const AttentionGradient& op, const Heads<Vector> heads) {
  const int64_t begin = op.scores.edges.begin(heads.target),
                end = op.scores.edges.end(heads.target);
  const auto of = [&](const float* values, int64_t edge) {
    return Vector::load(values + heads.at(edge)).lanes;
  };
  typename Vector::Lanes expected{}, total{};
  for (int64_t edge = begin; edge < end; ++edge) {
    expected += of(op.coefficients, edge) * of(op.grad, edge);
  }
  for (int64_t edge = begin; edge < end; ++edge) {
    Vector value{};
    if (op.scores.has(edge)) {
      value.lanes =
          of(op.coefficients, edge) * (of(op.grad, edge) - expected) * heads.gain(heads.sum(edge));
    }
    value.store(op.grad_edges + heads.at(edge));
    total += value.lanes;
  }
  Vector{total}.store(op.grad_nodes + op.scores.at_target(heads.target) + heads.head);
}

// `of_edges` has a row per edge. Those of no target become 0.
template <class Op>
void for_each_target_and_head(const Op& op, float* of_edges) {
  constexpr int64_t kPasses = 3;
  const SortedEdges& edges = op.scores.edges;
  const int64_t heads = op.scores.heads;
  std::fill(of_edges, of_edges + edges.begin(0) * heads, 0.0F);
  std::fill(of_edges + edges.begin(edges.num_targets) * heads, of_edges + edges.num_edges * heads,
            0.0F);
  for_ranges(edges.num_targets, edges.num_edges * heads * kPasses,
             [&](int64_t first, int64_t last) {
               const Op local = op;
               for (int64_t target = first; target < last; ++target) {
                 for_columns<simd::Vector<4>>(
                     heads, [&]<class Vector>(std::type_identity<Vector>, int64_t head) {
                       compute(local, Heads<Vector>{local.scores, target, head});
                     });
               }
             });
}

}  // namespace

void attention(const Attention& op) {
  for_each_target_and_head(op, op.coefficients);
}

void attention_backward(const AttentionGradient& op) {
  const Scores scores = op.scores;
  const int64_t values = 2 * scores.num_nodes * scores.heads;
  for_ranges(values, values, [&](int64_t begin, int64_t end) {
    std::fill(op.grad_nodes + begin, op.grad_nodes + end, 0.0F);
  });
  for_each_target_and_head(op, op.grad_edges);
  if (!op.to_sources) return;
  // One thread keeps the order of the sums fixed, and is quicker than sorting the edges by source.
  for (int64_t edge = 0; edge < scores.edges.num_edges; ++edge) {
    if (edge + kEdgesAhead < scores.edges.num_edges && scores.has(edge + kEdgesAhead)) {
      __builtin_prefetch(op.grad_nodes + scores.at_source(edge + kEdgesAhead));
    }
    if (!scores.has(edge)) continue;
    for_columns<simd::Vector<4>>(
        scores.heads, [&]<class Vector>(std::type_identity<Vector>, int64_t head) {
          float* const sums = op.grad_nodes + scores.at_source(edge) + head;
          const Vector term = Vector::load(op.grad_edges + edge * scores.heads + head);
          Vector{Vector::load(sums).lanes + term.lanes}.store(sums);
        });
  }
}

}  // namespace stoker::layers
