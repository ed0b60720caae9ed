// A store's manifest.json. Every manifest that is read or written, in any language, passes through
// `parse_manifest`, which alone holds the format's rules.
//
// A reader skips the keys that it does not know, so a writer may add any key without which the rest
// still means the same. For any other change it raises the version, in the stores that need it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "stoker/error.h"
#include "stoker/table.h"
#include "stoker/tensor.h"

namespace stoker::store {

inline constexpr std::string_view kFormat = "stoker-graph";
inline constexpr int64_t kVersion = 2;  // The newest that this release reads. Only parts have it.
inline constexpr int64_t kMostParts = 256;  // A node's owner takes a byte.
inline constexpr int64_t kMostManifestBytes = int64_t{1} << 30;

// The manifest breaks a rule. The message is a clause, for the caller to say which store it is.
class ManifestError : public InputError {
 public:
  using InputError::InputError;
};

class NewerFormatError : public ManifestError {
 public:
  using ManifestError::ManifestError;
};

// Says that an array holds rows of `type` and `row_shape`, flattened and in fewer bits.
struct Narrowed {
  Encoding encoding;
  ScalarType type;
  std::vector<int64_t> row_shape;
};

// One .npy file.
struct Array {
  std::string file;
  ScalarType type;
  std::vector<int64_t> shape;
  std::optional<Narrowed> narrowed;
  bool of_order = false;  // It is an ordered copy or its positions, without which nothing is lost.

  int64_t bytes() const;
};

// An attribute. Its role and kind are the schema's, or those of its name in PyG, or empty.
struct Column {
  Array array;
  std::string role;
  std::string kind;
};

using Columns = std::map<std::string, Column>;

struct Nodes {
  std::string name;
  int64_t num_nodes = 0;
  Columns attributes;
  std::optional<Array> id_values;
  std::optional<Array> id_offsets;
  std::vector<std::string> class_names;
};

// An edge set in the order of the times that the attributes of these names give it. The last two
// are absent if no edge has moved.
struct Timeline {
  std::optional<std::string> of_edges;
  std::optional<std::string> of_sources;
  Array times;
  std::optional<Array> neighbors;
  std::optional<Array> edge_ids;
};

struct Edges {
  int source = 0;  // Node sets, by index.
  std::string relation;
  int target = 0;
  Array offsets;
  Array neighbors;
  Columns attributes;
  std::optional<Timeline> timeline;
};

// Says that a store has only some of its graph's lists and wide rows.
struct Part {
  int64_t index = 0;
  int64_t count = 0;
};

struct Manifest {
  std::optional<Part> part;
  std::vector<Nodes> node_sets;
  std::vector<Edges> edge_sets;
  std::vector<Array> arrays;  // All that it lists, those of metadata too.
};

// Throws `ManifestError`.
Manifest parse_manifest(std::string_view text);

// The dtype that a manifest calls `name`, if a store can hold it.
std::optional<ScalarType> type_named(std::string_view name);

int64_t product(std::span<const int64_t> sizes);

// A shape as Python writes a list, without the brackets.
std::string listed(std::span<const int64_t> sizes);

}  // namespace stoker::store
