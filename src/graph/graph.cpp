#include "stoker/graph.h"

#include <algorithm>

#include "stoker/error.h"

namespace stoker {
namespace {

template <class Named>
std::string names_of(const std::vector<Named>& items) {
  std::string names;
  for (const Named& item : items) names += (names.empty() ? "" : ", ") + item.name;
  return items.empty() ? "none" : names;
}

}  // namespace

const Attribute& Graph::Set::operator[](std::string_view name) const {
  const auto found = std::ranges::find(attributes, name, &Attribute::name);
  if (found != attributes.end()) return *found;
  throw InputError(
      concat("there is no attribute '", name, "'; the set has ", names_of(attributes)));
}

const std::string& Graph::Set::name_of(std::string_view role) const {
  const auto count = std::ranges::count(attributes, role, &Attribute::role);
  if (count == 1) return std::ranges::find(attributes, role, &Attribute::role)->name;
  throw InputError(concat(count, " attributes have the role '", role, "'; choose by name from ",
                          names_of(attributes)));
}

std::vector<int64_t> Graph::Set::split(std::string_view role) const {
  const Attribute& mask = (*this)[name_of(role)];
  if (mask.type != ScalarType::of<bool>() || mask.table.width != 1) {
    throw InputError(concat(mask.name, " is ", mask.type.name(), " with ",
                            mask.table.bytes_per_row(), " bytes a row, but a mask is one bool"));
  }
  std::vector<int64_t> ids;
  for (int64_t id = 0; id < mask.table.num_rows; ++id) {
    if (mask.table.data[id * mask.table.stride] != std::byte{0}) ids.push_back(id);
  }
  return ids;
}

std::string Graph::Nodes::original_id(int64_t node) const {
  if (!in_range(node, num_nodes)) {
    throw InputError(concat("the node is ", node, ", but the set has ", num_nodes,
                            " nodes (ids 0 to ", num_nodes - 1, ")"));
  }
  if (id_offsets.empty()) return std::to_string(id_numbers.empty() ? node : id_numbers[node]);
  const int64_t begin = id_offsets[node];
  const int64_t end = id_offsets[node + 1];
  if (begin < 0 || begin > end || end > std::ssize(id_text)) {
    throw InputError("the nodes' ids are damaged; `stoker info --verify` checks a store");
  }
  return std::string(id_text.substr(begin, end - begin));
}

int Graph::node_type(std::string_view name) const {
  const auto found = std::ranges::find(node_sets, name, &Nodes::name);
  if (found != node_sets.end()) return static_cast<int>(found - node_sets.begin());
  throw InputError(
      concat("there is no node type '", name, "'; the graph has ", names_of(node_sets)));
}

int Graph::edge_type(std::string_view source, std::string_view relation,
                     std::string_view destination) const {
  std::string types;
  for (int index = 0; index < std::ssize(edge_sets); ++index) {
    const Edges& edges = edge_sets[index];
    const std::string& from = node_sets[edges.source].name;
    const std::string& to = node_sets[edges.destination].name;
    if (from == source && edges.relation == relation && to == destination) return index;
    types += concat(" (", from, ", ", edges.relation, ", ", to, ")");
  }
  throw InputError(concat("there is no edge type (", source, ", ", relation, ", ", destination,
                          "); the graph has", types.empty() ? " none" : types));
}

const Graph::Nodes& Graph::nodes() const {
  if (node_sets.size() == 1) return node_sets.front();
  throw InputError(concat("the graph has ", node_sets.size(),
                          " node types; choose one with node_sets[graph.node_type(name)]"));
}

const Graph::Edges& Graph::edges() const {
  if (edge_sets.size() == 1) return edge_sets.front();
  throw InputError(concat("the graph has ", edge_sets.size(),
                          " edge types; choose one with edge_sets[graph.edge_type(...)]"));
}

}  // namespace stoker
