#include <algorithm>
#include <numeric>
#include <utility>

#include "core/cores.h"
#include "loader/plan.h"
#include "stoker/edges.h"
#include "stoker/error.h"
#include "stoker/loader.h"
#include "stoker/pipeline.h"

namespace stoker {
namespace {

void check_sizes(const LoaderOptions& options) {
  if (options.batch_size < 1) {
    throw InputError(concat("batch_size is ", options.batch_size, ", but must be 1 or more"));
  }
  if (options.threads < 0 || options.prefetch < 0) {
    throw InputError(concat("threads is ", options.threads, " and prefetch is ", options.prefetch,
                            ", but each must be 1 or more, or 0 for the default"));
  }
}

SamplingPlan plan_of(const Graph& graph, const LoaderOptions& options) {
  const auto& by_type = options.num_neighbors_by_type;
  SamplingPlan plan{.hops = static_cast<int>(options.num_neighbors.size()),
                    .replace = options.replace,
                    .disjoint = options.disjoint,
                    .labor = options.labor};
  for (const Graph::Nodes& nodes : graph.node_sets) plan.num_nodes.push_back(nodes.num_nodes);
  for (const Graph::Edges& edges : graph.edge_sets) {
    plan.edge_sets.push_back({edges.source, edges.destination, edges.csc, options.num_neighbors});
  }
  for (const auto& [type, fanouts] : by_type) {
    if (!in_range(type, std::ssize(graph.edge_sets))) {
      throw InputError(concat("num_neighbors_by_type has the key ", type, ", but the graph has ",
                              graph.edge_sets.size(), " edge sets; Graph::edge_type gives keys"));
    }
    plan.edge_sets[type].fanouts = fanouts;
    plan.hops = static_cast<int>(fanouts.size());
  }
  check_plan(plan);
  return plan;
}

int input_type_of(const Graph& graph, const LoaderOptions& options) {
  if (options.input_type) return graph.node_type(*options.input_type);
  if (graph.node_sets.size() == 1) return 0;
  throw InputError(concat("the graph has ", graph.node_sets.size(),
                          " node types; name that of the seeds with input_type"));
}

void check_inputs(std::span<const int64_t> inputs, int64_t num_nodes) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!in_range(inputs[i], num_nodes)) {
      throw InputError(concat("input_nodes[", i, "] is ", inputs[i], ", but the graph has ",
                              num_nodes, " nodes (ids 0 to ", num_nodes - 1, ")"));
    }
  }
}

Tensor ids_of(Buffer ids) {
  const int64_t count = std::ssize(ids.as<int64_t>());
  return {std::move(ids), ScalarType::of<int64_t>(), {count}};
}

}  // namespace

// What every epoch of a loader has in common.
struct NeighborLoader::Recipe {
  Recipe(Graph given_graph, LoaderOptions given_options)
      : graph(std::move(given_graph)),
        options(std::move(given_options)),
        plan(plan_of(graph, options)),
        input_type(input_type_of(graph, options)),
        num_inputs(options.input_nodes ? std::ssize(*options.input_nodes)
                                       : plan.num_nodes[input_type]) {
    check_sizes(options);
    if (options.input_nodes) check_inputs(*options.input_nodes, plan.num_nodes[input_type]);
    if (options.threads == 0) options.threads = usable_cores();
    if (options.labor) find_repeats();
    for (size_t i = 0; i < graph.node_sets.size(); ++i) add_columns(graph.node_sets[i], false, i);
    for (size_t i = 0; i < graph.edge_sets.size(); ++i) add_columns(graph.edge_sets[i], true, i);
    for (const std::string& name : options.attributes.value_or(std::vector<std::string>())) {
      if (std::ranges::find(attributes, name, &Attribute::name) == attributes.end()) {
        throw InputError(concat("attributes names '", name, "', which no set of the graph has"));
      }
    }
  }

  void find_repeats() {
    for (EdgeSet& set : plan.edge_sets) {
      std::vector<uint32_t> bits(ceil_div(set.csc.num_edges, 32));
      if (mark_repeats(set.csc, bits, options.threads))
        set.repeats = repeats.emplace_back(std::move(bits)).data();
    }
  }

  void add_columns(const Graph::Set& set, bool per_edge, size_t index) {
    for (const Attribute& attribute : set.attributes) {
      if (options.attributes && std::ranges::count(*options.attributes, attribute.name) == 0) {
        continue;
      }
      columns.push_back({attribute.table, attribute.gathered, per_edge, index});
      attributes.push_back(&attribute);
    }
  }

  int64_t num_batches() const {
    const bool short_one = num_inputs % options.batch_size != 0 && !options.drop_last;
    return num_inputs / options.batch_size + short_one;
  }

  // Every seed of an epoch, in its order.
  std::vector<int64_t> seeds(uint64_t epoch) const {
    std::vector<int64_t> order(num_inputs);
    if (options.shuffle) {
      shuffle_epoch(options.seed, epoch, order);
    } else {
      std::iota(order.begin(), order.end(), 0);
    }
    if (options.input_nodes) {
      for (int64_t& position : order) position = (*options.input_nodes)[position];
    }
    return order;
  }

  Subgraph subgraph_of(Batch batch) const {
    Sample& sample = batch.sample;
    Subgraph out{.input_type = input_type, .batch_size = sample.sizes.nodes[input_type].front()};
    for (size_t set = 0; set < sample.nodes.size(); ++set) {
      Subgraph::Nodes& nodes = out.node_sets.emplace_back();
      nodes.n_id = ids_of(std::move(sample.nodes[set].ids));
      nodes.batch = ids_of(std::move(sample.nodes[set].groups));
      nodes.num_sampled_nodes = std::move(sample.sizes.nodes[set]);
    }
    for (size_t set = 0; set < sample.edges.size(); ++set) {
      Subgraph::Edges& edges = out.edge_sets.emplace_back();
      edges.e_id = ids_of(std::move(sample.edges[set].ids));
      edges.edge_index = {
          std::move(sample.edges[set].index), edges.e_id.type(), {2, edges.e_id.shape().front()}};
      edges.num_sampled_edges = std::move(sample.sizes.edges[set]);
    }
    for (size_t i = 0; i < columns.size(); ++i) {
      const auto add = [&](Subgraph::Set& set, const Tensor& ids) {
        const Attribute& attribute = *attributes[i];
        std::vector<int64_t> shape = ids.shape();
        shape.insert(shape.end(), attribute.row_shape.begin(), attribute.row_shape.end());
        set.attributes.try_emplace(attribute.name, std::move(batch.columns[i]), attribute.type,
                                   std::move(shape));
      };
      if (const size_t set = columns[i].set; columns[i].per_edge) {
        add(out.edge_sets[set], out.edge_sets[set].e_id);
      } else {
        add(out.node_sets[set], out.node_sets[set].n_id);
      }
    }
    return out;
  }

  const Graph graph;
  LoaderOptions options;
  SamplingPlan plan;
  const int input_type;
  const int64_t num_inputs;
  std::vector<std::vector<uint32_t>> repeats;  // The plan points into these.
  std::vector<Column> columns;
  std::vector<const Attribute*> attributes;  // By column.
  const std::shared_ptr<BufferPool> pool = BufferPool::create();
};

class Epoch::State {
 public:
  State(std::shared_ptr<const NeighborLoader::Recipe> recipe, uint64_t number)
      : recipe_(std::move(recipe)),
        number_(number),
        seeds_(recipe_->seeds(number)),
        pipeline_(recipe_->plan, recipe_->columns, recipe_->options.threads, recipe_->pool) {
    top_up();
  }

  std::optional<Subgraph> next() {
    if (taken_ == submitted_) return {};
    std::optional<Batch> batch;
    while (!batch) batch = pipeline_.take();
    ++taken_;
    top_up();
    return recipe_->subgraph_of(std::move(*batch));
  }

 private:
  void top_up() {
    const LoaderOptions& options = recipe_->options;
    const int64_t depth = options.prefetch > 0 ? options.prefetch : int64_t{options.threads} + 2;
    for (; submitted_ < std::min(recipe_->num_batches(), taken_ + depth); ++submitted_) {
      const auto rest = std::span(seeds_).subspan(submitted_ * options.batch_size);
      Request request{.key = batch_key(options.seed, number_, submitted_)};
      request.seeds.resize(recipe_->plan.num_nodes.size());
      request.seeds[recipe_->input_type] =
          rest.first(std::min(std::ssize(rest), options.batch_size));
      pipeline_.submit(request);
    }
  }

  const std::shared_ptr<const NeighborLoader::Recipe> recipe_;
  const uint64_t number_;
  const std::vector<int64_t> seeds_;
  int64_t submitted_ = 0;
  int64_t taken_ = 0;
  Pipeline pipeline_;  // Last, so that its threads stop before the graph can go.
};

Epoch::Epoch(std::unique_ptr<State> state) : state_(std::move(state)) {}
Epoch::Epoch(Epoch&&) noexcept = default;
Epoch& Epoch::operator=(Epoch&&) noexcept = default;
Epoch::~Epoch() = default;

std::optional<Subgraph> Epoch::next() {
  // The state comes back only with a batch, so an error ends the pass as its last batch does.
  std::unique_ptr<State> state = std::move(state_);
  std::optional<Subgraph> batch = state ? state->next() : std::nullopt;
  if (batch) state_ = std::move(state);
  return batch;
}

Epoch::Iterator& Epoch::Iterator::operator++() {
  epoch_->current_.reset();  // Its memory can serve the batch that is asked for next.
  epoch_->current_ = epoch_->next();
  return *this;
}

NeighborLoader::NeighborLoader(Graph graph, LoaderOptions options)
    : recipe_(std::make_shared<Recipe>(std::move(graph), std::move(options))) {}

int64_t NeighborLoader::size() const {
  return recipe_->num_batches();
}

Epoch NeighborLoader::epoch(uint64_t number) const {
  return Epoch(std::make_unique<Epoch::State>(recipe_, number));
}

const Tensor& Subgraph::Set::operator[](std::string_view name) const {
  const auto found = attributes.find(name);
  if (found != attributes.end()) return found->second;
  throw InputError(concat("the batch has no attribute '", name,
                          "' in this set; the graph lacks it, or the option attributes does"));
}

const Subgraph::Edges& Subgraph::edges() const {
  if (edge_sets.size() == 1) return edge_sets.front();
  throw InputError(concat("the batch has ", edge_sets.size(),
                          " edge types; choose one with edge_sets[graph.edge_type(...)]"));
}

}  // namespace stoker
