// Prints all that C++ sees of a store and an epoch, for test_from_cpp.py to compare with Python:
// `print_batches STORE SEED EPOCH [OPTION VALUE]...`, with fanouts 3, 2 and batches of 7.
#include <stoker/loader.h>

#include <cstdio>
#include <iostream>

namespace {

void print(const std::string& name, const stoker::Tensor& tensor) {
  std::cout << name << ' ' << tensor.type().name();
  for (const int64_t size : tensor.shape()) std::cout << ' ' << size;
  std::cout << " =";
  for (const std::byte byte : tensor.bytes()) std::printf("%02x", static_cast<int>(byte));
  std::cout << '\n';
}

void print(const char* name, const std::vector<int64_t>& counts) {
  std::cout << name;
  for (const int64_t count : counts) std::cout << ' ' << count;
  std::cout << '\n';
}

void print_roles(const stoker::Graph::Set& set) {
  for (const stoker::Attribute& column : set.attributes) {
    if (column.role.empty()) continue;
    std::cout << column.name << ' ' << column.role << ' ' << column.kind << '\n';
  }
}

void run(const std::vector<std::string>& words) {
  const stoker::Graph graph = stoker::open(words[0]);
  stoker::LoaderOptions options{
      .num_neighbors = {3, 2}, .batch_size = 7, .seed = std::stoull(words[1])};
  for (size_t i = 3; i < words.size(); i += 2) {
    const std::string& value = words[i + 1];
    if (words[i] == "type") options.input_type = value;
    if (words[i] == "split") options.input_nodes = graph.nodes().split(value);
    if (words[i] == "all_of") options.num_neighbors_by_type[std::stoi(value)] = {-1, -1};
    options.shuffle |= words[i] == "shuffle";
    options.drop_last |= words[i] == "drop_last";
    options.replace |= words[i] == "replace";
    options.disjoint |= words[i] == "disjoint";
  }
  for (const stoker::Graph::Nodes& nodes : graph.node_sets) {
    print_roles(nodes);
    std::cout << nodes.original_id(nodes.num_nodes - 1) << '\n';
    for (const std::string& name : nodes.class_names) std::cout << name << '\n';
  }
  for (const stoker::Graph::Edges& edges : graph.edge_sets) print_roles(edges);

  const stoker::NeighborLoader loader(graph, options);
  print("batches", {loader.size()});
  for (const stoker::Subgraph& batch : loader.epoch(std::stoull(words[2]))) {
    print("batch_size", {batch.batch_size});
    for (const stoker::Subgraph::Nodes& nodes : batch.node_sets) {
      print("n_id", nodes.n_id);
      if (options.disjoint) print("batch", nodes.batch);
      for (const auto& [name, rows] : nodes.attributes) print(name, rows);
      print("hops", nodes.num_sampled_nodes);
    }
    for (const stoker::Subgraph::Edges& edges : batch.edge_sets) {
      print("edge_index", edges.edge_index);
      print("e_id", edges.e_id);
      for (const auto& [name, rows] : edges.attributes) print(name, rows);
      print("hops", edges.num_sampled_edges);
    }
  }
}

}  // namespace

int main(int argc, char** argv) try {
  run({argv + 1, argv + argc});
} catch (const stoker::InputError& error) {
  std::cerr << error.what();
  return 2;
}
