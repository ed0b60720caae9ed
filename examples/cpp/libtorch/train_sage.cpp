// Trains a two-layer GraphSAGE with libtorch on Stoker's batches: `train_sage g.stoker`.
#include <ATen/DLConvertor.h>
#include <stoker/loader.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adam.h>
#include <torch/utils.h>

#include <iostream>

namespace {

constexpr int kEpochs = 5;
constexpr int64_t kHidden = 64;

// No copy is made, and the memory goes back to the loader when torch is done with it.
torch::Tensor to_torch(const stoker::Tensor& tensor) {
  return at::fromDLPack(stoker::to_dlpack<DLManagedTensor>(tensor));
}

// Each node's own row, beside the mean of its neighbours' rows.
torch::Tensor with_neighbors(const torch::Tensor& x, const torch::Tensor& edge_index) {
  const torch::Tensor sources = edge_index[0];
  const torch::Tensor destinations = edge_index[1];
  const torch::Tensor sums =
      torch::zeros_like(x).index_add(0, destinations, x.index_select(0, sources));
  const torch::Tensor degrees = destinations.bincount({}, x.size(0)).clamp_min(1);
  return torch::cat({x, sums / degrees.unsqueeze(1)}, 1);
}

struct Sage : torch::nn::Module {
  Sage(int64_t features, int64_t classes)
      : first(register_module("first", torch::nn::Linear(2 * features, kHidden))),
        second(register_module("second", torch::nn::Linear(2 * kHidden, classes))) {}

  torch::Tensor forward(const torch::Tensor& x, const torch::Tensor& edge_index) {
    return second(with_neighbors(first(with_neighbors(x, edge_index)).relu(), edge_index));
  }

  torch::nn::Linear first;
  torch::nn::Linear second;
};

void train(const stoker::Graph& graph) {
  const stoker::Graph::Nodes& nodes = graph.nodes();
  const std::string x = nodes.name_of("features");
  const std::string y = nodes.name_of("label");
  const auto loader_for = [&](const char* split) {
    return stoker::NeighborLoader(graph, {.num_neighbors = {10, 10},
                                          .input_nodes = nodes.split(split),
                                          .batch_size = 256,
                                          .shuffle = true,
                                          .attributes = std::vector{x, y}});
  };
  const auto labels_of = [&](const stoker::Subgraph& batch) {
    return to_torch(batch.nodes()[y]).slice(0, 0, batch.batch_size);
  };

  const stoker::NeighborLoader training = loader_for("train");
  int64_t classes = 0;
  for (const stoker::Subgraph& batch : training.epoch(0)) {
    classes = std::max(classes, labels_of(batch).max().item<int64_t>() + 1);
  }

  torch::manual_seed(0);
  Sage model(nodes[x].row_shape.at(0), classes);
  torch::optim::Adam optimizer(model.parameters(), 0.01);
  const auto scores_of = [&](const stoker::Subgraph& batch) {
    const torch::Tensor rows = to_torch(batch.nodes()[x]).to(torch::kFloat);
    return model.forward(rows, to_torch(batch.edges().edge_index)).slice(0, 0, batch.batch_size);
  };

  for (int epoch = 0; epoch < kEpochs; ++epoch) {
    double total = 0;
    for (const stoker::Subgraph& batch : training.epoch(epoch)) {
      optimizer.zero_grad();
      const torch::Tensor loss = torch::cross_entropy_loss(scores_of(batch), labels_of(batch));
      loss.backward();
      optimizer.step();
      total += loss.item<double>();
    }
    std::cout << "epoch " << epoch << ": loss " << total / training.size() << '\n';
  }

  const torch::NoGradGuard no_grad;
  double right = 0;
  int64_t tested = 0;
  for (const stoker::Subgraph& batch : loader_for("test").epoch(0)) {
    right += scores_of(batch).argmax(1).eq(labels_of(batch)).sum().item<double>();
    tested += batch.batch_size;
  }
  std::cout << "test accuracy " << right / tested << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  train(stoker::open(argc > 1 ? argv[1] : "g.stoker"));
} catch (const stoker::InputError& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
