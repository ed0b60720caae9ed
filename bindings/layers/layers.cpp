// The operations are public through `torch.ops`, so shapes are checked here, before kernels trust
// them.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>

#include <optional>

#include "arrays.h"
#include "kernels/common/activation.h"
#include "kernels/common/aggregate.h"
#include "kernels/common/attention.h"
#include "kernels/common/pair_scores.h"
#include "kernels/common/scorers.h"
#include "kernels/common/self_loops.h"
#include "kernels/cpu/dense.h"
#include "kernels/cpu/sort_edges.h"
#include "layers/parts.h"

namespace stoker::bindings {
namespace {

using namespace layers;

using Ids64 = nb::ndarray<const int64_t, nb::ndim<1>, nb::c_contig>;
using Floats = nb::ndarray<const float, nb::ndim<2>, nb::c_contig>;
using MutableFloats = nb::ndarray<float, nb::ndim<2>, nb::c_contig>;
using Bias = nb::ndarray<const float, nb::ndim<1>, nb::c_contig>;
using Heads = nb::ndarray<nb::ro, nb::ndim<3>, nb::c_contig>;
using Matrix = nb::ndarray<nb::ndim<2>, nb::c_contig>;
using NodeScores = nb::ndarray<const float, nb::shape<-1, 2, -1>, nb::c_contig>;
using ScoreArrays = std::tuple<NodeScores, std::optional<Floats>, Ids64, Ids64>;
using MutableHeads = nb::ndarray<nb::ndim<3>, nb::c_contig>;
using AttentionArrays = std::tuple<Array<const float>, Array<const float>, Array<const float>>;
using PairArrays = std::tuple<Heads, Heads, Array<const float>>;
// Offsets, sources, weights, whether to take the mean, and whether there are roots.
using EdgeArrays = std::tuple<Ids64, Ids64, std::optional<Floats>, bool, bool>;
// Rows, and the id of each target's.
using KnownArrays = std::optional<std::pair<Floats, Ids64>>;

void require(bool condition, const char* rule) {
  if (!condition) throw InputError(rule);
}

template <class A, class B>
bool same_shape(const A& a, const B& b) {
  return a.shape(0) == b.shape(0) && a.shape(1) == b.shape(1);
}

template <class A>
Dtype dtype_of(const A& array) {
  using Code = nb::dlpack::dtype_code;
  const auto is = [type = array.dtype()](Code code, int bits) {
    return type.code == static_cast<uint8_t>(code) && type.bits == bits;
  };
  if (is(Code::Float, 16)) return Dtype::kFloat16;
  if (is(Code::Bfloat, 16)) return Dtype::kBFloat16;
  require(is(Code::Float, 32), "rows must be float32, float16 or bfloat16");
  return Dtype::kFloat32;
}

// From [rows, heads, width] or [rows, width].
template <class Void, class A>
RowsOf<Void> rows_of(const A& array) {
  const auto size = [&](size_t axis) { return static_cast<int64_t>(array.shape(axis)); };
  const int64_t heads = array.ndim() == 3 ? size(1) : 1;
  // The array is contiguous, but with a single row it may state any stride.
  const int64_t width = size(array.ndim() - 1);
  return {array.data(), dtype_of(array), size(0), heads, width, heads * width};
}

template <class A>
auto data_of(const std::optional<A>& array) {
  return array ? array->data() : nullptr;
}

SortedEdges edges_of(const Ids64& offsets, const Ids64& sources) {
  require(offsets.size() > 0, "offsets must have one more entry than there are targets");
  return {offsets.data(), sources.data(), static_cast<int64_t>(offsets.size()) - 1,
          static_cast<int64_t>(sources.size())};
}

Scores scores_of(const ScoreArrays& arrays, float slope) {
  const auto& [of_nodes, of_edges, offsets, sources] = arrays;
  const SortedEdges edges = edges_of(offsets, sources);
  const auto nodes = static_cast<int64_t>(of_nodes.shape(0));
  const size_t heads = of_nodes.shape(2);
  require(edges.num_targets <= nodes, "every target must have scores");
  require(!of_edges || of_edges->size() == edges.num_edges * heads,
          "edge scores must be [edges, heads]");
  return {edges, of_nodes.data(), data_of(of_edges), nodes, static_cast<int64_t>(heads), slope};
}

template <class Op>
void run(void (*on_cpu)(const Op&), void (*on_gpu)(const Stream&, const Op&), const Where& where,
         const Op& op) {
  const nb::gil_scoped_release unlocked;
  where ? on_gpu(stream_of(where->first, where->second), op) : on_cpu(op);
}

// For the operations that only a GPU has.
template <class Op>
void run(void (*on_gpu)(const Stream&, const Op&), const Where& where, const Op& op) {
  if (!where) throw InputError("this operation runs only on a GPU");
  const nb::gil_scoped_release unlocked;
  on_gpu(stream_of(where->first, where->second), op);
}

Bytes pooled_bytes(int64_t size) {
  static const auto pool = BufferPool::create();
  return bytes_of(pool->acquire(size));
}

void sort(const HostArray<const int64_t>& sources, const HostArray<const int64_t>& targets,
          const std::optional<HostArray<const bool>>& keep, int64_t num_sources,
          const HostArray<int64_t>& offsets, const HostArray<int64_t>& sorted_sources,
          const HostArray<int64_t>& sorted_targets, const HostArray<int64_t>& order) {
  require(targets.size() == sources.size() && (!keep || keep->size() == sources.size()),
          "sources, targets and keep must have one length");
  require(offsets.size() > 0, "the number of targets must not be negative");
  const nb::gil_scoped_release unlocked;
  sort_edges({span_of(sources), span_of(targets), data_of(keep), num_sources, span_of(offsets),
              span_of(sorted_sources), span_of(sorted_targets), span_of(order)});
}

bool find(const HostArray<const int64_t>& sources, const HostArray<const int64_t>& targets,
          int64_t num_sources, const HostArray<int64_t>& offsets) {
  require(targets.size() == sources.size(), "sources and targets must have one length");
  require(offsets.size() > 0, "the number of targets must not be negative");
  const nb::gil_scoped_release unlocked;
  return find_offsets(span_of(sources), span_of(targets), num_sources, span_of(offsets));
}

void loop(const Ids64& offsets, const Ids64& sources, const Ids64& targets, const Ids64& kept,
          const std::tuple<Array<int64_t>, Array<int64_t>, Array<int64_t>, Array<int64_t>>& out,
          const Where& where) {
  const auto& [new_offsets, new_sources, new_targets, order] = out;
  run(replace_self_loops, replace_self_loops, where,
      SelfLoops{edges_of(offsets, sources), targets.data(), kept.data(), new_offsets.data(),
                new_sources.data(), new_targets.data(), order.data()});
}

RowIds row_ids_of(const std::optional<Ids64>& ids) {
  return ids ? RowIds{ids->data(), static_cast<int64_t>(ids->size())} : RowIds{};
}

// Checks that `sums` could be the aggregation of `x`, and takes the roots off its heads.
template <class X, class Sums>
int64_t heads_between(const X& x, const EdgeArrays& edges, Sums& sums) {
  const auto& [offsets, sources, weights, mean, with_roots] = edges;
  const int64_t heads = weights ? static_cast<int64_t>(weights->shape(1)) : x.heads;
  require(!weights || weights->shape(0) == sources.size(), "weights must have a row per edge");
  require(!with_roots || (heads == 1 && sums.heads == 2), "roots go with a single head");
  if (with_roots) --sums.heads;
  for (const int64_t count : {x.heads, sums.heads}) {
    require(count == 1 || count == heads, "x and the result need one head, or the weights' number");
  }
  require(sums.width == x.width, "x and the result must have one width");
  require(sums.count + 1 == static_cast<int64_t>(offsets.size()),
          "there must be one offset more than targets");
  return heads;
}

Aggregation aggregation_of(const Heads& x, const std::optional<Ids64>& ids, const EdgeArrays& edges,
                           const KnownArrays& known, const MutableHeads& out) {
  const auto& [offsets, sources, weights, mean, with_roots] = edges;
  const Rows rows = rows_of<const void>(x);
  MutableRows sums = rows_of<void>(out);
  const int64_t heads = heads_between(rows, edges, sums);
  Aggregation op{
      rows,      edges_of(offsets, sources), data_of(weights), heads, mean, sums, row_ids_of(ids),
      with_roots};
  if (known) {
    const auto& [values, of_targets] = *known;
    require(heads == 1 && values.shape(1) == x.shape(2), "known rows must be as wide as x");
    op.known = {values.data(), static_cast<int64_t>(values.shape(0)), row_ids_of(of_targets)};
  }
  return op;
}

void sum(const Heads& x, const std::optional<Ids64>& ids, const EdgeArrays& edges,
         const KnownArrays& known, const MutableHeads& out, const Where& where) {
  require(!known || !where, "only the CPU takes known rows");
  run(aggregate, aggregate, where, aggregation_of(x, ids, edges, known, out));
}

void spread(const Heads& grad, const EdgeArrays& edges, const MutableHeads& out,
            const Where& where) {
  const auto& [offsets, sources, weights, mean, with_roots] = edges;
  Rows sums = rows_of<const void>(grad);
  const MutableRows rows = rows_of<void>(out);
  const int64_t heads = heads_between(rows, edges, sums);
  run(scatter, scatter, where,
      Scatter{sums, edges_of(offsets, sources), data_of(weights), heads, mean, with_roots, rows});
}

void multiply(const Heads& x, const std::optional<Ids64>& ids, const Heads& y, const Ids64& sources,
              const Ids64& targets, const MutableFloats& out, const Where& where) {
  require(x.dtype() == y.dtype() && x.shape(2) == y.shape(2), "x and y need one dtype and width");
  require(y.shape(1) == 1 || y.shape(1) == out.shape(1), "y needs one head, or as many as x");
  require(sources.size() == targets.size(), "sources and targets must have one length");
  run(edge_products, edge_products, where,
      EdgeProducts{rows_of<const void>(x), rows_of<const void>(y), sources.data(), targets.data(),
                   static_cast<int64_t>(out.shape(0)), static_cast<int64_t>(out.shape(1)),
                   out.data(), row_ids_of(ids)});
}

Pairs pairs_of(const PairArrays& arrays, float slope) {
  const auto& [x, y, att] = arrays;
  require(x.dtype() == y.dtype() && x.shape(1) == y.shape(1) && x.shape(2) == y.shape(2) &&
              att.size() == x.shape(1) * x.shape(2),
          "x and y need one dtype, and the heads and width of att");
  return {rows_of<const void>(x), rows_of<const void>(y), att.data(), slope};
}

void score(const PairArrays& arrays, float slope, const Ids64& sources, const Ids64& targets,
           const MutableFloats& out, const Where& where) {
  require(sources.size() == targets.size(), "sources and targets must have one length");
  run(pair_scores, pair_scores, where,
      PairScores{pairs_of(arrays, slope), sources.data(), targets.data(),
                 static_cast<int64_t>(sources.size()), out.data()});
}

void score_backward(const PairArrays& arrays, float slope, const Ids64& offsets,
                    const Ids64& sources, const Floats& grad, const MutableHeads& grad_y,
                    const std::optional<Array<float>>& grad_att, const Where& where) {
  const PairGradient op{pairs_of(arrays, slope), edges_of(offsets, sources), grad.data(),
                        grad_y.data(), data_of(grad_att)};
  require(op.edges.num_targets == op.pairs.y.count, "y must have a row for each target");
  require(grad.shape(0) == sources.size() && grad.shape(1) == grad_y.shape(1),
          "the scores' gradient must be [edges, heads]");
  run(pair_scores_backward, pair_scores_backward, where, op);
}

AttentionWeights weights_of(const AttentionArrays& arrays) {
  const auto& [weight, of_sources, of_targets] = arrays;
  require(weight.ndim() == 3 && of_sources.size() == weight.shape(0) * weight.shape(1) &&
              of_targets.size() == of_sources.size(),
          "the weight must be [heads, channels, width], and attention vectors [heads, channels]");
  const auto size = [&array = weight](size_t axis) {
    return static_cast<int64_t>(array.shape(axis));
  };
  return {weight.data(), of_sources.data(), of_targets.data(), size(0), size(1), size(2)};
}

void fold(const AttentionArrays& arrays, const Matrix& out, const Where& where) {
  run(scorers, where, Scorers{weights_of(arrays), dtype_of(out), out.data()});
}

void fold_backward(const AttentionArrays& arrays, const Matrix& grad,
                   const std::tuple<Array<float>, Array<float>, Array<float>>& out,
                   const Where& where) {
  const AttentionWeights in = weights_of(arrays);
  require(static_cast<int64_t>(grad.size()) == 2 * in.heads * in.width,
          "the scorers' gradient must be [2 * heads, width]");
  const auto& [of_weight, of_sources, of_targets] = out;
  run(scorers_backward, where,
      ScorersGradient{in, dtype_of(grad), grad.data(), of_weight.data(), of_sources.data(),
                      of_targets.data()});
}

void attend(const ScoreArrays& arrays, float slope, const MutableFloats& out, const Where& where) {
  run(attention, attention, where, Attention{scores_of(arrays, slope), out.data()});
}

void attend_backward(const ScoreArrays& arrays, float slope, const Floats& coefficients,
                     const Floats& grad, bool to_sources,
                     const std::tuple<Array<float>, MutableFloats>& out, const Where& where) {
  const Scores scores = scores_of(arrays, slope);
  require(same_shape(grad, coefficients) &&
              grad.size() == size_t(scores.edges.num_edges * scores.heads),
          "coefficients and their gradient must be [edges, heads]");
  const auto& [of_nodes, of_edges] = out;
  require(of_nodes.size() == std::get<0>(arrays).size() && same_shape(of_edges, grad),
          "gradients must have the shapes of their scores");
  run(attention_backward, attention_backward, where,
      AttentionGradient{scores, coefficients.data(), grad.data(), of_nodes.data(), of_edges.data(),
                        to_sources});
}

Activation activation_of(const Matrix& x, const std::optional<Bias>& bias, bool relu,
                         double dropout, const std::optional<Ids64>& seed, int64_t first_row,
                         const Matrix& out) {
  require(!bias || bias->size() == x.shape(1), "the bias must have a value per column");
  require(dropout >= 0 && dropout <= 1, "dropout must be from 0 to 1");
  require(seed ? seed->size() == 1 : dropout == 0, "dropout needs one seed");
  return {rows_of<const void>(x), data_of(bias), relu,      Dropout(dropout),
          data_of(seed),          first_row,     out.data()};
}

void rectify(const Matrix& x, const std::optional<Bias>& bias, bool relu, double dropout,
             const std::optional<Ids64>& seed, int64_t first_row, const Matrix& out,
             const Where& where) {
  run(activate, activate, where, activation_of(x, bias, relu, dropout, seed, first_row, out));
}

void rectify_backward(const Matrix& grad, const Matrix& output, double dropout, const Matrix& out,
                      const Where& where) {
  require(same_shape(grad, output) && grad.dtype() == output.dtype(),
          "a gradient must have its output's shape and dtype");
  run(activate_backward, activate_backward, where,
      ActivationGradient{rows_of<const void>(grad), output.data(), Dropout(dropout), out.data()});
}

template <class First, class... Others>
void require_products(const First& first, const Others&... others) {
  require(has_products(dtype_of(first)) && ((others.dtype() == first.dtype()) && ...),
          "a layer's matrices need one type, which this CPU's kernels multiply");
}

// `products` is a layer's output, or its gradient.
template <class X, class Weight>
void require_layer(const X& x, const Weight& weight, const Matrix& products) {
  require(weight.ndim() == 3 && weight.size() > 0 && weight.shape(0) == x.shape(1) &&
              weight.shape(2) == x.shape(2) && products.shape(0) == x.shape(0) &&
              products.shape(1) == weight.shape(0) * weight.shape(1),
          "a layer's input, weight, output and gradient must fit each other");
}

void fuse(const Heads& x, const std::optional<Ids64>& ids, const EdgeArrays& edges,
          const KnownArrays& known, const MutableHeads& rows, const Matrix& weight,
          const std::optional<Bias>& bias, bool relu, double dropout,
          const std::optional<Ids64>& seed, const Matrix& out) {
  require_products(rows, weight, out);
  require(weight.shape(1) == rows.shape(1) * rows.shape(2),
          "the weight must have a column for each of the rows'");
  const FirstLayer op{aggregation_of(x, ids, edges, known, rows), weight.data(),
                      activation_of(out, bias, relu, dropout, seed, 0, out)};
  const nb::gil_scoped_release unlocked;
  first_layer(op);
}

void project(const Heads& x, const Heads& weight, const std::optional<Bias>& bias, bool relu,
             double dropout, const std::optional<Ids64>& seed, const Matrix& out) {
  require_layer(x, weight, out);
  require_products(x, weight, out);
  const Linear op{rows_of<const void>(x), weight.data(),
                  activation_of(out, bias, relu, dropout, seed, 0, out)};
  const nb::gil_scoped_release unlocked;
  linear(op);
}

void project_backward(const Heads& weight, const std::optional<Matrix>& output, const Matrix& grad,
                      double dropout, const MutableHeads& out) {
  require_layer(out, weight, grad);
  require_products(out, weight, grad, output.value_or(grad));
  require(!output || same_shape(grad, *output), "a gradient must have its output's shape");
  const InputGradient op{{rows_of<const void>(grad), data_of(output), Dropout(dropout), nullptr},
                         weight.data(),
                         rows_of<void>(out)};
  const nb::gil_scoped_release unlocked;
  input_gradient(op);
}

void sum_weight_gradient(const Heads& x, const std::optional<Matrix>& output, const Matrix& grad,
                         double dropout, const HostArray<float>& grad_weight,
                         const HostArray<float>& grad_bias) {
  require_layer(x, grad_weight, grad);
  require_products(x, grad, output.value_or(grad));
  require(!output || same_shape(grad, *output), "a gradient must have its output's shape");
  const WeightGradient op{rows_of<const void>(x),
                          data_of(output),
                          grad.data(),
                          static_cast<int64_t>(grad_weight.shape(1)),
                          Dropout(dropout),
                          grad_weight.data(),
                          grad_bias.data()};
  const nb::gil_scoped_release unlocked;
  weight_gradient(op);
}

}  // namespace
}  // namespace stoker::bindings

void stoker::bindings::bind_layers(nb::module_& m) {
  m.def("pooled_bytes", &pooled_bytes);
  m.def("sort_edges", &sort);
  m.def("find_offsets", &find);
  m.def("replace_self_loops", &loop);
  m.def("aggregate", &sum);
  m.def("scatter", &spread);
  m.def("edge_products", &multiply);
  m.def("pair_scores", &score);
  m.def("pair_scores_backward", &score_backward);
  m.def("scorers", &fold);
  m.def("scorers_backward", &fold_backward);
  m.def("attention", &attend);
  m.def("attention_backward", &attend_backward);
  m.def("activate", &rectify);
  m.def("activate_backward", &rectify_backward);
  m.def("first_layer", &fuse);
  m.def("multiplies_bfloat16", [] { return has_products(Dtype::kBFloat16); });
  m.def("multiplies_float32", [] { return has_products(Dtype::kFloat32); });
  m.def("linear", &project);
  m.def("input_gradient", &project_backward);
  m.def("weight_gradient", &sum_weight_gradient);
}
