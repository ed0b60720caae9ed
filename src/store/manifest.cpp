#include "store/manifest.h"

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>
#include <set>
#include <tuple>

#include "store/checksum.h"
#include "store/json.h"

namespace stoker::store {
namespace {

constexpr size_t kMostDimensions = 32;
constexpr int64_t kMostValues =
    (int64_t{1} << 58) - 1;  // So that any array's bytes can be counted.
constexpr ScalarType kInt64 = ScalarType::of<int64_t>();
constexpr ScalarType kByte = ScalarType::of<uint8_t>();

// PyG's names for what a store holds in other ways.
constexpr std::array<std::string_view, 4> kReserved{"num_nodes", "edge_index", "adj", "adj_t"};

// An attribute has its role by PyG's name, where the schema gives that role to no other.
struct Usual {
  const char* role;
  const char* kind;
  const char* for_nodes;
  const char* for_edges;
};
constexpr std::array<Usual, 6> kUsual{{{"features", "number", "x", "edge_attr"},
                                       {"label", "class", "y", nullptr},
                                       {"weight", "number", nullptr, "edge_weight"},
                                       {"train", "mask", "train_mask", "train_mask"},
                                       {"val", "mask", "val_mask", "val_mask"},
                                       {"test", "mask", "test_mask", "test_mask"}}};

template <class... Parts>
void require(bool rule, const Parts&... complaint) {
  if (!rule) throw ManifestError(concat(complaint...));
}

// Such as 12-edge_weight.npy, which cannot lead out of the store's folder.
bool is_array_file(std::string_view name) {
  constexpr std::string_view kWord =
      "0123456789_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  const size_t dash = name.find_first_not_of(kWord.substr(0, 10));
  if (dash == 0 || dash == name.npos || name[dash] != '-') return false;
  const size_t dot = name.find_first_not_of(kWord, dash + 1);
  return dot != dash + 1 && dot != name.npos && name.substr(dot) == ".npy";
}

// If it is possible in an array that has `before` dimensions more.
std::optional<std::vector<int64_t>> shape_of(const Json& entry, size_t before) {
  std::vector<int64_t> shape;
  int64_t room = kMostValues;
  for (const Json& size : entry.items()) {
    room /= std::max<int64_t>(shape.emplace_back(size.count()), 1);
  }
  if (room == 0 || before + shape.size() > kMostDimensions) return {};
  return shape;
}

Narrowed narrowed_of(const Json& entry, const Array& array) {
  const auto row_shape = shape_of(entry["row_shape"], 1);
  require(row_shape.has_value(), array.file, " has the impossible row shape ",
          entry["row_shape"].shown());
  const std::string name = entry["encoding"].text();
  const Encoding encoding = name == "float32"    ? Encoding::kFloat32
                            : name == "float16"  ? Encoding::kFloat16
                            : name == "bfloat16" ? Encoding::kBFloat16
                            : name == "int8"     ? Encoding::kInt8
                                                 : Encoding::kBytes;
  const ScalarType type = type_named(entry["dtype"].text()).value_or(kByte);
  const bool floats = type.code == ScalarType::kFloat || type.code == ScalarType::kBFloat;
  const bool fits =
      floats && encoding != Encoding::kBytes && array.shape.size() == 2 &&
      array.type == (encoding == Encoding::kInt8 ? kByte : type_named(name)) &&
      array.shape[1] * (array.type.bits / 8) == row_bytes(encoding, product(*row_shape));
  require(fits, array.file, " cannot hold ", entry["dtype"].shown(), " rows as ",
          entry["encoding"].shown());
  return {encoding, type, *row_shape};
}

bool is_id(ScalarType type) {
  return type == kInt64 || type == ScalarType::of<int32_t>();
}

// `spare` more entries than `length`, if that is given.
void require_vector(const Array& array, bool right_type, const char* types,
                    std::optional<int64_t> length = {}, int64_t spare = 0) {
  const bool fits = array.shape.size() == 1 && (!length || array.shape[0] - spare == *length);
  require(right_type && fits, array.file, " is ", array.type.name(), " of shape [",
          listed(array.shape), "], but must be ", types, " of shape [",
          length ? std::to_string(static_cast<uint64_t>(*length) + spare) : "n", "]");
}

template <class Names>
void require_free(const std::string& name, const Names& taken) {
  require(std::ranges::find(taken, name) == taken.end(), "'", name,
          "' names a part of the graph, and so no attribute");
}

// The user's columns that an attribute was made of, which must fill its rows.
void check_fields(const Json& fields, const std::string& name, const Array& array) {
  int64_t left = array.narrowed ? product(array.narrowed->row_shape)
                                : product(std::span(array.shape).subspan(1));
  for (const Json& field : fields.items()) {
    field["name"].text();
    field["kind"].text();
    if (const auto gaps = field.find("gaps")) gaps->flag();
    if (const auto format = field.find_value("time_format")) format->text();
    for (const char* const key : {"categories", "missing"}) {
      if (const auto texts = field.find_value(key)) {
        for (const Json& text : texts->items()) text.text();
      }
    }
    const int64_t width = field["width"].count();
    require(width <= left, "the fields of '", name, "' are wider than its rows");
    left -= width;
  }
  require(left == 0, "the fields of '", name, "' are narrower than its rows");
}

void check_origin(const Json& origin) {
  origin["table"].text();
  for (const Json& column : origin["key"].items()) column.text();
  if (const auto time = origin.find_value("time")) time->text();
}

void give_roles(const Json& set, Columns& columns, bool per_edge) {
  std::set<std::string> described;
  std::set<std::string> roles;
  if (const auto schema = set.find("schema")) {
    for (const auto& [name, entry] : schema->members()) {
      require(columns.contains(name), "its schema describes '", name, "', which is no attribute");
      Column& column = columns.at(name);
      column.role = entry["role"].text();
      column.kind = entry["kind"].text();
      if (const auto fields = entry.find_value("fields")) check_fields(*fields, name, column.array);
      described.insert(name);
      roles.insert(column.role);
    }
  }
  for (const Usual& usual : kUsual) {
    const char* const name = per_edge ? usual.for_edges : usual.for_nodes;
    if (name && columns.contains(name) && !described.contains(name) &&
        !roles.contains(usual.role)) {
      columns.at(name).role = usual.role;
      columns.at(name).kind = usual.kind;
    }
  }
}

Part part_of(const Json& entry) {
  const Part part{entry["index"].count(), entry["count"].count()};
  require(part.index < part.count && part.count <= kMostParts, "there is no part ", part.index,
          " of ", part.count);
  entry["identity"].text();
  return part;
}

// Whether an array has only the rows that its part holds.
bool is_held(const Json& entry) {
  const auto checksum = entry.find_value("whole_crc32");
  if (checksum) checksum->text();
  return checksum.has_value();
}

// Builds a manifest, and checks each entry against those before it.
class Parser {
 public:
  Manifest parse(const Json& document, int64_t version) && {
    const auto part = document.find_value("part");
    require(part.has_value() == (version == 2), "parts, and only they, have format version 2");
    if (part) manifest_.part = part_of(*part);
    for (const Json& set : document["node_sets"].items()) add_nodes(set);
    for (const Json& set : document["edge_sets"].items()) add_edges(set);
    const auto heterogeneous = document.find("heterogeneous");
    if (heterogeneous && heterogeneous->flag()) {
      std::vector<std::string> types;
      for (const Nodes& nodes : manifest_.node_sets) types.push_back(nodes.name);
      add_metadata(document, types);
    } else {
      require(manifest_.node_sets.size() == 1 && manifest_.edge_sets.size() == 1,
              "a homogeneous graph must have one node set and one edge set");
      add_metadata(document, kReserved);
    }
    return std::move(manifest_);
  }

 private:
  void add_nodes(const Json& set) {
    Nodes nodes{set["name"].text(), set["num_nodes"].count()};
    require(node_types_.emplace(nodes.name, node_types_.size()).second,
            "it lists a node set twice");
    nodes.attributes =
        columns_of(set["attributes"], nodes.num_nodes, "nodes", held_rows(set, nodes.num_nodes));
    give_roles(set, nodes.attributes, false);
    if (const auto ids = set.find_value("ids")) {
      const Array& values = nodes.id_values.emplace(array_of((*ids)["values"]));
      if (const auto entry = ids->find_value("offsets")) {
        const Array& offsets = nodes.id_offsets.emplace(array_of(*entry));
        require_vector(offsets, offsets.type == kInt64, "int64", nodes.num_nodes, 1);
        require_vector(values, values.type == kByte, "uint8");
      } else {
        require_vector(values, values.type == kInt64, "int64", nodes.num_nodes);
      }
    }
    if (const auto names = set.find_value("class_names")) {
      for (const Json& name : names->items()) nodes.class_names.push_back(name.text());
    }
    if (const auto origin = set.find_value("origin")) check_origin(*origin);
    add_metadata(set, kReserved);
    manifest_.node_sets.push_back(std::move(nodes));
  }

  void add_edges(const Json& set) {
    Edges edges{node_type(set["source"]), set["relation"].text(), node_type(set["target"]),
                array_of(set["offsets"]), array_of(set["neighbors"])};
    require(edge_types_.emplace(edges.source, edges.relation, edges.target).second,
            "it lists an edge set twice");
    require_vector(edges.offsets, edges.offsets.type == kInt64, "int64",
                   manifest_.node_sets[edges.target].num_nodes, 1);
    require_vector(edges.neighbors, is_id(edges.neighbors.type), "int32 or int64");
    if (const auto held = held_of(set)) {
      const Array offsets = array_of((*held)["offsets"]);
      require_vector(offsets, offsets.type == kInt64, "int64", edges.offsets.shape[0]);
      require(edges.neighbors.shape[0] <= (*held)["whole_edges"].count(),
              "it holds more edges than its graph has");
      if (edges.source == edges.target || held->find_value("loops")) {
        const Array loops = array_of((*held)["loops"]);
        require_vector(loops, is_id(loops.type), "int32 or int64", offsets.shape[0] - 1);
      }
    }
    if (const auto attributes = set.find("attributes")) {
      edges.attributes = columns_of(*attributes, edges.neighbors.shape[0], "edges");
    }
    give_roles(set, edges.attributes, true);
    if (const auto entry = set.find_value("timeline")) edges.timeline = timeline_of(*entry, edges);
    add_metadata(set, kReserved);
    manifest_.edge_sets.push_back(std::move(edges));
  }

  // What every set of a part has, and no other.
  std::optional<Json> held_of(const Json& set) const {
    if (manifest_.part) return set["held"];
    require(!set.find_value("held"), "it is no part, but holds a set in part");
    return {};
  }

  std::optional<int64_t> held_rows(const Json& set, int64_t num_nodes) {
    const auto held = held_of(set);
    if (!held) return {};
    const Array owners = array_of((*held)["owners"]);
    require_vector(owners, owners.type == kByte, "uint8", num_nodes);
    const Array bits = array_of((*held)["rows"]);
    require_vector(bits, bits.type == kByte, "uint8", ceil_div(num_nodes, 8));
    return (*held)["num_rows"].count();
  }

  Timeline timeline_of(const Json& entry, const Edges& edges) {
    const auto name = [&](const char* key, const Columns& columns,
                          int64_t count) -> std::optional<std::string> {
      const auto found = entry.find_value(key);
      if (!found) return {};
      require(columns.contains(found->text()), "a timeline follows ", found->shown(),
              ", which is no attribute");
      const Array& times = columns.at(found->text()).array;
      require_vector(times, times.type == kInt64, "int64", count);
      return found->text();
    };
    const auto ids = [&](const char* key) -> std::optional<Array> {
      const auto found = entry.find_value(key);
      if (!found) return {};
      Array array = array_of(*found);
      require_vector(array, is_id(array.type), "int32 or int64", edges.neighbors.shape[0]);
      return array;
    };
    const Array times = array_of(entry["times"]);
    require_vector(times, times.type == kInt64, "int64", edges.neighbors.shape[0]);
    const Nodes& sources = manifest_.node_sets[edges.source];
    Timeline timeline{name("of_edges", edges.attributes, edges.neighbors.shape[0]),
                      name("of_sources", sources.attributes, sources.num_nodes), times,
                      ids("neighbors"), ids("edge_ids")};
    require(timeline.neighbors.has_value() == timeline.edge_ids.has_value(),
            "a timeline lacks one of its arrays");
    return timeline;
  }

  int node_type(const Json& name) const {
    const auto found = node_types_.find(name.text());
    require(found != node_types_.end(), "an edge set names the node set ", name.shown(),
            ", which is not listed");
    return found->second;
  }

  template <class Names>
  void add_metadata(const Json& holder, const Names& taken) {
    const auto metadata = holder.find("metadata");
    if (!metadata) return;
    if (const auto arrays = metadata->find("arrays")) {
      for (const auto& [name, entry] : arrays->members()) {
        require_free(name, taken);
        array_of(entry);
      }
    }
    if (const auto values = metadata->find("values")) {
      for (const std::string& name : values->keys()) require_free(name, taken);
    }
  }

  // With `held`, an attribute may instead have that many rows.
  Columns columns_of(const Json& attributes, int64_t all, const char* noun,
                     std::optional<int64_t> held = {}) {
    Columns columns;
    for (const auto& [name, entry] : attributes.members()) {
      require_free(name, kReserved);
      const Array& array = columns[name].array = array_of(entry);
      const int64_t rows = is_held(entry) ? held.value_or(all) : all;
      require(!array.shape.empty() && array.shape[0] == rows, name, " has shape [",
              listed(array.shape), "], but there are ", rows, " ", noun);
    }
    return columns;
  }

  void add_ordered(const Json& entry, const Array& array) {
    const Array rows = array_of(entry["rows"], true);
    require(!array.shape.empty() && rows.type == array.type && rows.shape == array.shape, rows.file,
            " is no copy of ", array.file);
    const Array positions = array_of(entry["positions"], true);
    require_vector(positions, is_id(positions.type), "int32 or int64", array.shape[0]);
  }

  Array array_of(const Json& entry, bool of_order = false) {
    const std::string file = entry["file"].text();
    require(is_array_file(file), entry["file"].shown(),
            " is not the name of an array inside the store");
    const auto type = type_named(entry["dtype"].text());
    require(type.has_value(), file, " has the unknown dtype ", entry["dtype"].shown());
    const auto shape = shape_of(entry["shape"], 0);
    require(shape.has_value(), file, " has the impossible shape ", entry["shape"].shown());
    entry["crc32"].text();
    Array array{.file = file, .type = *type, .shape = *shape, .of_order = of_order};
    if (const auto form = entry.find_value("narrowed")) array.narrowed = narrowed_of(*form, array);
    if (const auto ordered = entry.find_value("ordered")) add_ordered(*ordered, array);
    require(!is_held(entry) || manifest_.part, "it is no part, but holds ", file, " in part");
    return manifest_.arrays.emplace_back(std::move(array));
  }

  Manifest manifest_;
  std::map<std::string, int> node_types_;
  std::set<std::tuple<int, std::string, int>> edge_types_;
};

}  // namespace

Manifest parse_manifest(std::string_view text) {
  require(std::ssize(text) <= kMostManifestBytes,
          "its values that are not tensors take over 1 GiB, which is the limit");
  const Json document = Json::parse(text, "manifest");
  require(document.says("format", kFormat), R"(its "format" is not ")", kFormat, '"');
  const int64_t version = document["version"].count();
  require(version > 0, "there is no format version ", version);
  if (version > kVersion) {
    throw NewerFormatError(
        concat("format version ", version, ", and this release reads up to ", kVersion));
  }
  Manifest manifest = Parser().parse(document, version);
  // Last, since any other complaint says more of an edit.
  require(document.says("crc32", manifest_checksum(text)),
          "it does not match its checksum, so it changed after it was written");
  return manifest;
}

std::optional<ScalarType> type_named(std::string_view name) {
  using enum ScalarType::Code;
  constexpr std::array<ScalarType, 15> kTypes{{{kBool, 8},
                                               {kInt, 8},
                                               {kInt, 16},
                                               {kInt, 32},
                                               {kInt, 64},
                                               {kUInt, 8},
                                               {kUInt, 16},
                                               {kUInt, 32},
                                               {kUInt, 64},
                                               {kBFloat, 16},
                                               {kFloat, 16},
                                               {kFloat, 32},
                                               {kFloat, 64},
                                               {kComplex, 64},
                                               {kComplex, 128}}};
  const auto* const found = std::ranges::find(kTypes, name, &ScalarType::name);
  return found == kTypes.end() ? std::nullopt : std::optional(*found);
}

int64_t Array::bytes() const {
  return product(shape) * (type.bits / 8);
}

int64_t product(std::span<const int64_t> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
}

std::string listed(std::span<const int64_t> sizes) {
  std::string text;
  for (const int64_t size : sizes) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return text;
}

}  // namespace stoker::store
