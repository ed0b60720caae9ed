// Epochs of batches from a graph. They are the batches that Python's `stoker.NeighborLoader` gives
// for the same store, arguments, seed and epoch, and names follow it.
#pragma once

#include <cstdint>
#include <iterator>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "stoker/graph.h"
#include "stoker/sampling.h"
#include "stoker/tensor.h"

namespace stoker {

// One batch. It owns its arrays, so it may outlive its loader and its graph.
struct Subgraph {
  struct Set {
    std::map<std::string, Tensor, std::less<>> attributes;  // A row per sampled node, or edge.

    // Throws `InputError` for an attribute that was not gathered.
    const Tensor& operator[](std::string_view name) const;
  };

  struct Nodes : Set {
    Tensor n_id;   // The graph's ids: the seeds, then new nodes in the order first seen.
    Tensor batch;  // If disjoint: the seed that each node grew from.
    std::vector<int64_t> num_sampled_nodes;  // The seeds, then the new nodes per hop.
  };

  struct Edges : Set {
    Tensor edge_index;  // [2, edges] positions in `n_id`: sources, then ascending destinations.
    Tensor e_id;        // The graph's ids.
    std::vector<int64_t> num_sampled_edges;  // Per hop.
  };

  std::vector<Nodes> node_sets;  // In the graph's order.
  std::vector<Edges> edge_sets;
  int input_type = 0;      // The node set of the seeds.
  int64_t batch_size = 0;  // How many of its first nodes they are.

  const Nodes& nodes() const { return node_sets[input_type]; }
  // Throws `InputError` unless there is one edge set.
  const Edges& edges() const;
};

struct LoaderOptions {
  std::vector<int64_t> num_neighbors;  // A fanout per hop, or `kAllNeighbors`.
  // In its place for some edge sets, by `Graph::edge_type`.
  std::map<int, std::vector<int64_t>> num_neighbors_by_type;
  std::optional<std::string> input_type;            // Needed if there are several node sets.
  std::optional<std::vector<int64_t>> input_nodes;  // All of that set, unless given.
  int64_t batch_size = 1;
  bool shuffle = false;
  bool drop_last = false;
  bool replace = false;
  bool disjoint = false;
  bool labor = false;
  uint64_t seed = 0;

  // These change no sample.
  std::optional<std::vector<std::string>>
      attributes;    // To gather, in every set; all, unless given.
  int threads = 0;   // 0 takes the cores that this process may use.
  int prefetch = 0;  // The most batches under way at once; 0 takes two more than the threads.
};

// One pass over the inputs, for one thread to read. Its background work starts when it is made, and
// stops when it dies.
class Epoch {
 public:
  class Iterator {
   public:
    using value_type = Subgraph;
    using difference_type = std::ptrdiff_t;

    explicit Iterator(Epoch& epoch) : epoch_(&epoch) { ++*this; }
    Subgraph& operator*() const { return *epoch_->current_; }
    Iterator& operator++();
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return !epoch_->current_; }

   private:
    Epoch* epoch_;
  };

  Epoch(Epoch&&) noexcept;
  Epoch& operator=(Epoch&&) noexcept;
  ~Epoch();

  // Waits for the next batch; nothing after the last. Rethrows what was thrown in making it, such
  // as `InputError` for damaged edges, and that ends the pass.
  std::optional<Subgraph> next();

  Iterator begin() { return Iterator(*this); }
  static std::default_sentinel_t end() { return {}; }

 private:
  friend class NeighborLoader;
  class State;
  explicit Epoch(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
  std::optional<Subgraph> current_;
};

// It never changes, so any number of threads may start epochs at once, and an epoch may outlive it.
class NeighborLoader {
 public:
  // Throws `InputError` for options that do not fit the graph.
  NeighborLoader(Graph graph, LoaderOptions options);

  // Batches in an epoch.
  int64_t size() const;

  Epoch epoch(uint64_t number) const;

 private:
  friend class Epoch;
  struct Recipe;
  std::shared_ptr<const Recipe> recipe_;
};

}  // namespace stoker
