// A store, open: views of its edges and of its attributes' rows.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "stoker/csc.h"
#include "stoker/table.h"
#include "stoker/tensor.h"

namespace stoker {

// A row for each node, or for each edge, of one set.
struct Attribute {
  std::string name;
  std::string role;  // "features", "label", "weight", "train", "val", "test", a later word, or "".
  std::string kind;  // "number", "class", "mask", a later word, or "".
  TableView table;
  // What a gather makes of a row. Narrow rows are widened, to float32 at most.
  Encoding gathered = Encoding::kBytes;
  ScalarType type;
  std::vector<int64_t> row_shape;
};

// Copies share the arrays, which stay mapped for as long as any copy or loader lives. Nothing
// writes to them, so any number of threads may read at once. A look-up that fails throws
// `InputError`.
struct Graph {
  struct Set {
    std::vector<Attribute> attributes;  // In the order of their names.

    const Attribute& operator[](std::string_view name) const;
    // The name of the one attribute that has this role.
    const std::string& name_of(std::string_view role) const;
    // The ids that the mask in the role "train", "val" or "test" marks, in ascending order.
    std::vector<int64_t> split(std::string_view role) const;
  };

  struct Nodes : Set {
    std::string name;
    int64_t num_nodes = 0;
    std::vector<std::string> class_names;  // Empty if each label stands for itself.
    // The user's own ids, if there were any: numbers, or UTF-8 that `id_offsets` cuts.
    std::span<const int64_t> id_numbers;
    std::string_view id_text;
    std::span<const int64_t> id_offsets;

    // The node's id in the files that it came from, or else its position.
    std::string original_id(int64_t node) const;
  };

  struct Edges : Set {
    int source = 0;  // Node sets, by index.
    std::string relation;
    int destination = 0;
    CscView csc;
    // For an `EdgeSet` with time, if the store keeps an order by time; otherwise `times` is null.
    CscView by_time;
    const int64_t* times = nullptr;
  };

  std::vector<Nodes> node_sets;
  std::vector<Edges> edge_sets;
  std::shared_ptr<const void> owner;  // Of the arrays.

  // Indices into the sets, here and in a batch.
  int node_type(std::string_view name) const;
  int edge_type(std::string_view source, std::string_view relation,
                std::string_view destination) const;

  // The sets of a graph that has only one.
  const Nodes& nodes() const;
  const Edges& edges() const;
};

// Maps a store, which may be larger than memory, after the checks that Python's `stoker.open`
// makes. Throws `InputError` for one that is missing, damaged or of a newer format, and
// `std::system_error` if the system refuses to read or map it.
Graph open(const std::filesystem::path& path);

}  // namespace stoker
