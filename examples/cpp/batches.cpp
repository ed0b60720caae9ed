// From a store to batches with features: `batches g.stoker`.
#include <stoker/loader.h>

#include <iostream>

int main(int argc, char** argv) {
  const stoker::Graph graph = stoker::open(argc > 1 ? argv[1] : "g.stoker");
  const stoker::NeighborLoader loader(graph, {.num_neighbors = {15, 10},
                                              .input_nodes = graph.nodes().split("train"),
                                              .batch_size = 1024,
                                              .shuffle = true,
                                              .seed = 7});
  for (const stoker::Subgraph& batch : loader.epoch(0)) {
    const stoker::Tensor& x = batch.nodes()["x"];  // A row per sampled node, the seeds first.
    std::cout << batch.batch_size << " seeds, " << x.shape()[0] << " nodes, "
              << batch.edges().edge_index.shape()[1] << " edges, x[0][0] = " << x.as<float>()[0]
              << '\n';
  }
}
