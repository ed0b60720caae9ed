// Samples batches from a ring graph on two threads, and gathers a feature for each node.
#include <stoker/pipeline.h>

#include <iostream>
#include <vector>

int main() {
  constexpr int64_t kNodes = 1000;
  std::vector<int64_t> sources;
  std::vector<int64_t> destinations;
  std::vector<float> features;
  for (int64_t node = 0; node < kNodes; ++node) {
    sources.insert(sources.end(), {(node + 1) % kNodes, (node + kNodes - 1) % kNodes});
    destinations.insert(destinations.end(), {node, node});
    features.push_back(static_cast<float>(node) / 2);
  }
  const stoker::Csc csc = stoker::build_csc(sources.data(), destinations.data(),
                                            std::ssize(sources), kNodes, kNodes, 2);

  const stoker::SamplingPlan plan{
      .num_nodes = {kNodes}, .edge_sets = {{.csc = csc.view(), .fanouts = {2, 2}}}, .hops = 2};
  const stoker::TableView table{.num_rows = kNodes,
                                .width = 1,
                                .encoding = stoker::Encoding::kFloat32,
                                .stride = sizeof(float),
                                .data = reinterpret_cast<const std::byte*>(features.data())};
  stoker::Pipeline pipeline(plan, {{table, table.encoding}}, 2);

  const std::vector<std::vector<int64_t>> batches{{10}, {0, 500}};
  for (size_t index = 0; index < batches.size(); ++index) {
    pipeline.submit({.seeds = {batches[index]}, .key = stoker::batch_key(0, 0, index)});
  }
  for (size_t index = 0; index < batches.size(); ++index) {
    const stoker::Batch batch = pipeline.take().value();
    std::cout << "batch " << index << ":";
    for (const float feature : batch.columns[0].as<float>()) std::cout << ' ' << feature;
    std::cout << '\n';
  }
}
