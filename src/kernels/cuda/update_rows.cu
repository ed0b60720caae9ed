#include "kernels/common/update_rows.h"
#include "kernels/cuda/divisor.h"
#include "kernels/cuda/steps.cuh"

namespace stoker {
namespace {

// A thread takes one column of one entry. A row's first entry does its work, so no atomics are
// needed.
template <UpdateRule kRule>
struct UpdateColumn {
  RowUpdate op;
  Divisor width;

  STOKER_HOST_DEVICE void operator()(int64_t index) const {
    const auto [entry, column] = width.divide(index);
    if (!op.opens_row(entry)) return;
    float sum = op.gradient(entry)[column];
    for (int64_t repeat = entry + 1; op.continues_row(repeat); ++repeat) {
      sum += op.gradient(repeat)[column];
    }
    op.apply<kRule>(op.rows[entry] * op.width + column, sum);
  }
};

}  // namespace

void update_rows(const Stream& stream, const RowUpdate& op) {
  const Launch launch(stream, "stoker::update_rows");
  dispatch(op.rule, [&](auto rule) {
    for_each(stream, op.count * op.width,
             UpdateColumn<decltype(rule)::value>{op, Divisor(op.width)});
  });
}

}  // namespace stoker
