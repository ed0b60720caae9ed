#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>

#include <optional>

#include "arrays.h"
#include "kernels/common/update_rows.h"
#include "layers/parts.h"

namespace stoker::bindings {
namespace {

using Rows = nb::ndarray<float, nb::ndim<2>, nb::c_contig>;

void update(const Rows& weights, const Array<const int64_t>& rows,
            const Array<const int64_t>& order, const Array<const float>& gradients, Where where,
            UpdateRule rule, float rate, float weight_decay, float epsilon, float mean_gain,
            float square_gain, const std::optional<Rows>& squares,
            const std::optional<Rows>& means) {
  const auto state = [&](const std::optional<Rows>& array, bool needed) {
    STOKER_ASSERT(array.has_value() == needed && (!array || array->size() == weights.size()));
    return array ? array->data() : nullptr;
  };
  STOKER_ASSERT(rows.size() == order.size() && gradients.size() == rows.size() * weights.shape(1));
  const RowUpdate op{.rule = rule,
                     .rate = rate,
                     .weight_decay = weight_decay,
                     .epsilon = epsilon,
                     .mean_gain = mean_gain,
                     .square_gain = square_gain,
                     .num_rows = static_cast<int64_t>(weights.shape(0)),
                     .width = static_cast<int64_t>(weights.shape(1)),
                     .weights = weights.data(),
                     .squares = state(squares, rule != UpdateRule::kSgd),
                     .means = state(means, rule == UpdateRule::kAdam),
                     .count = static_cast<int64_t>(rows.size()),
                     .rows = rows.data(),
                     .order = order.data(),
                     .gradients = gradients.data()};
  where ? update_rows(stream_of(where->first, where->second), op) : update_rows(op);
}

}  // namespace
}  // namespace stoker::bindings

void stoker::bindings::bind_optim(nb::module_& m) {
  using namespace nb::literals;
  nb::enum_<UpdateRule>(m, "Rule")
      .value("sgd", UpdateRule::kSgd)
      .value("adagrad", UpdateRule::kAdagrad)
      .value("rmsprop", UpdateRule::kRmsProp)
      .value("adam", UpdateRule::kAdam);
  m.def("update_rows", &update, "weights"_a.noconvert(), "rows"_a, "order"_a, "gradients"_a,
        "where"_a.none(), "rule"_a, "rate"_a, "weight_decay"_a, "epsilon"_a = 0.0F,
        "mean_gain"_a = 0.0F, "square_gain"_a = 0.0F, "squares"_a.noconvert() = nb::none(),
        "means"_a.noconvert() = nb::none(), nb::call_guard<nb::gil_scoped_release>());
}
