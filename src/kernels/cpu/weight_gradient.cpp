// The weight's gradient is x transposed times the gradient before the activation. That gradient is
// made a tile of rows at a time, straight into the panels of the product.
#include "kernels/cpu/activate_rows.h"
#include "kernels/cpu/dense.h"
#include "kernels/cpu/product.h"
#include "kernels/cpu/ranges.h"

namespace stoker::layers {
namespace {

constexpr int64_t kSteps = 64;

// One thread's sums over its rows.
template <class T, class Vector>
class Sums {
 public:
  static constexpr int64_t kTile = kSteps * kPerWord<T>;

  explicit Sums(const WeightGradient& op)
      : op_(op),
        columns_(op.x.heads * op.out_width),
        panels_(op.x.heads, Panels<Vector>(kSteps, op.out_width)),
        vectors_(panels_.front().width() / Vector::kLanes),
        depth_(round_up(op.x.width, kBlockRows)),
        pitch_((ceil_div(op.x.stride, Vector::kLanes) | 1) * Vector::kLanes),
        words_(kSteps * pitch_),
        weight_(op.x.heads * depth_ * vectors_),
        bias_(op.x.heads * vectors_) {}

  void add_rows(int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += kTile) {
      const int64_t last = std::min(first + kTile, end);
      const bool whole = last - first == kTile;
      for (int64_t step = 0; step < kSteps; ++step)
        read_gradient(step, first + step * kPerWord<T>, last);
      // Whole tiles of floats are read where they are.
      const bool in_place = kPerWord<T> == 1 && whole;
      for (int64_t step = 0; step < kSteps && !in_place; ++step)
        read_x(step, first + step * kPerWord<T>, last);
      list_lines(last, std::min(kTile, end - last));
      const auto* const words = in_place ? reinterpret_cast<const float*>(x(first)) : words_.data();
      const int64_t step_bytes = (in_place ? op_.x.stride : pitch_) * int64_t{sizeof(float)};
      for (int64_t head = 0; head < op_.x.heads; ++head) {
        panels_[head].multiply({words + head * op_.x.width, op_.x.width, sizeof(float), step_bytes},
                               true, floats(weight_, head * depth_), vectors_ * Vector::kLanes,
                               lookahead_);
      }
    }
  }

  void add_to_result() {
    const float scale = op_.output == nullptr ? 1 : op_.dropout.scale();
    for (int64_t column = 0; column < columns_; ++column) {
      op_.grad_bias[column] +=
          scale * floats(bias_, column / op_.out_width)[column % op_.out_width];
    }
    constexpr int64_t kBlock = 32;  // Rows of the transposed sums that stay in the cache.
    for (int64_t first = 0; first < op_.x.width; first += kBlock) {
      for (int64_t column = 0; column < columns_; ++column) {
        const int64_t head = column / op_.out_width, within = column % op_.out_width;
        for (int64_t k = first; k < std::min(first + kBlock, op_.x.width); ++k) {
          op_.grad_weight[column * op_.x.width + k] +=
              scale * floats(weight_, head * depth_ + k)[within];
        }
      }
    }
  }

 private:
  float* floats(std::vector<Vector>& matrix, int64_t row) const {
    return reinterpret_cast<float*>(matrix.data() + row * vectors_);
  }

  const T* x(int64_t row) const { return static_cast<const T*>(op_.x.data) + row * op_.x.stride; }
  const T* grad(int64_t row) const { return static_cast<const T*>(op_.grad) + row * columns_; }
  const T* output(int64_t row) const { return static_cast<const T*>(op_.output) + row * columns_; }

  // Some columns of the rows of one step, as words. `read(row)` is asked only for those that exist.
  template <class Part, class Read>
  static Part words_of(int64_t row, int64_t end, const Read& read) {
    const Part first = row < end ? read(row) : Part{};
    if constexpr (kPerWord<T> == 1) {
      return first;
    } else {
      return Part::paired(first, row + 1 < end ? read(row + 1) : Part{});
    }
  }

  // Dropout's scale is left for the end, so that no value is rounded again.
  void read_gradient(int64_t step, int64_t row, int64_t end) {
    for (int64_t head = 0; head < op_.x.heads; ++head) {
      for_columns<Vector>(op_.out_width, [&]<class Part>(std::type_identity<Part>, int64_t at) {
        const int64_t column = head * op_.out_width + at;
        float* const bias = floats(bias_, head) + at;
        Part total = Part::load(bias);
        const Part words = words_of<Part>(row, end, [&](int64_t each) {
          const Part values =
              op_.output == nullptr
                  ? Part::load(grad(each) + column)
                  : passing<Part>(grad(each) + column, output(each) + column, Dropout(0));
          total.lanes += values.lanes;
          return values;
        });
        total.store(bias);
        words.store(reinterpret_cast<float*>(&panels_[head].at(step, at / Vector::kLanes)) +
                    at % Vector::kLanes);
      });
    }
  }

  void read_x(int64_t step, int64_t row, int64_t end) {
    for_columns<Vector>(op_.x.stride, [&]<class Part>(std::type_identity<Part>, int64_t at) {
      words_of<Part>(row, end, [&](int64_t each) {
        return Part::load(x(each) + at);
      }).store(&words_[step * pitch_ + at]);
    });
  }

  void list_lines(int64_t first, int64_t count) {
    lookahead_.clear();
    lookahead_.add(grad(first), count * columns_);
    if (op_.output != nullptr) lookahead_.add(output(first), count * columns_);
    lookahead_.add(x(first), count * op_.x.stride);
    lookahead_.spread_over(op_.x.heads * panels_.front().turns(op_.x.width));
  }

  const WeightGradient op_;
  const int64_t columns_;
  std::vector<Panels<Vector>> panels_;  // By head.
  const int64_t vectors_;               // Of a head.
  const int64_t depth_;
  const int64_t
      pitch_;  // Of `words_`: an odd number of vectors, so that a column uses every cache set.
  std::vector<float> words_;
  std::vector<Vector> weight_;  // [heads, depth, vectors]: transposed.
  std::vector<Vector> bias_;
  Lookahead lookahead_;
};

}  // namespace

void weight_gradient(const WeightGradient& op) {
  if (op.x.dtype == Dtype::kFloat32 && op.output != nullptr) return sparse_weight_gradient(op);
  for_parts(op.x.count, 2 * kSteps, [&](int64_t begin, int64_t end, const auto& in_turn) {
    with_products(op.x.dtype, [&]<class T, class Vector>(T, std::type_identity<Vector>) {
      Sums<T, Vector> sums(op);
      sums.add_rows(begin, end);
      in_turn([&] { sums.add_to_result(); });
    });
  });
}

}  // namespace stoker::layers
