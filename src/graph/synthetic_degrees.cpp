#include "graph/synthetic_degrees.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "stoker/error.h"

namespace stoker {
namespace {

constexpr double kHubShare = 1e-3;  // The power law decides at most this share of the degrees.

// Entry d counts the nodes whose degree exceeds d, so the entries sum to the number of edges.
std::vector<int64_t> count_above(int64_t num_nodes, double median, int64_t max_degree,
                                 double sigma) {
  std::vector<int64_t> above(max_degree, num_nodes);
  for (int64_t d = 1; d < max_degree; ++d) {
    const double body = std::erfc(std::log((d + 0.5) / median) / (sigma * std::numbers::sqrt2)) / 2;
    const double hubs = std::min(std::pow(max_degree / (d + 1.0), 2), 1 + kHubShare * num_nodes);
    above[d] = static_cast<int64_t>(std::max(body * num_nodes, hubs));
  }
  return above;
}

int64_t sum(const std::vector<int64_t>& values) {
  return std::accumulate(values.begin(), values.end(), int64_t{0});
}

}  // namespace

std::vector<DegreeRun> heavy_tailed_degrees(int64_t num_nodes, int64_t num_edges,
                                            int64_t median_degree, int64_t max_degree) {
  const auto with_sigma = [&](double sigma) {
    return count_above(num_nodes, static_cast<double>(median_degree), max_degree, sigma);
  };
  double low = 0.01;
  double high = 3;
  if (sum(with_sigma(low)) > num_edges || sum(with_sigma(high)) < num_edges) {
    throw InputError(concat(num_nodes, " nodes of median degree ", median_degree,
                            " and maximum degree ", max_degree, " cannot have ", num_edges,
                            " edges"));
  }
  for (int step = 0; step < 40; ++step) {
    const double middle = std::midpoint(low, high);
    (sum(with_sigma(middle)) <= num_edges ? low : high) = middle;
  }

  // Rounding leaves a few edges over. They go to the nodes of lowest degree.
  std::vector<int64_t> above = with_sigma(low);
  int64_t missing = num_edges - sum(above);
  for (int64_t& count : above) {
    const int64_t raised = std::min(missing, num_nodes - count);
    count += raised;
    missing -= raised;
  }

  std::vector<DegreeRun> runs;
  int64_t rank = 0;
  for (int64_t degree = max_degree; degree > 0; --degree) {
    if (above[degree - 1] > rank) runs.push_back({rank, degree});
    rank = above[degree - 1];
  }
  runs.push_back({num_nodes, 0});
  return runs;
}

}  // namespace stoker
