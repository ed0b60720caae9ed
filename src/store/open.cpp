#include <sys/mman.h>

#include "stoker/graph.h"
#include "store/folder.h"

namespace stoker {
namespace {

using Mappings = std::vector<std::shared_ptr<const void>>;

// Turns a manifest's sets into views of its files.
class Mapper {
 public:
  Mapper(const store::Folder& folder, Mappings& mappings) : folder_(folder), mappings_(mappings) {}

  Graph::Nodes nodes_of(const store::Nodes& stored) {
    Graph::Nodes nodes{
        {attributes_of(stored.attributes)}, stored.name, stored.num_nodes, stored.class_names};
    if (stored.id_values && stored.id_offsets) {
      const auto text = map<char>(*stored.id_values);
      nodes.id_text = {text.data(), text.size()};
      nodes.id_offsets = map<int64_t>(*stored.id_offsets);
    } else if (stored.id_values) {
      nodes.id_numbers = map<int64_t>(*stored.id_values);
    }
    return nodes;
  }

  Graph::Edges edges_of(const store::Edges& stored) {
    const std::vector<store::Nodes>& ends = folder_.manifest().node_sets;
    const store::Array& neighbors = stored.neighbors;
    const CscView csc{.num_sources = ends[stored.source].num_nodes,
                      .num_destinations = ends[stored.target].num_nodes,
                      .num_edges = neighbors.shape[0],
                      .offsets = map<int64_t>(stored.offsets).data(),
                      .neighbors = ids_of(neighbors)};
    Graph::Edges edges{{attributes_of(stored.attributes)},
                       stored.source,
                       stored.relation,
                       stored.target,
                       csc,
                       csc};
    if (const auto& line = stored.timeline) {
      edges.times = map<int64_t>(line->times).data();
      if (line->neighbors) edges.by_time.neighbors = ids_of(*line->neighbors);
      if (line->edge_ids) edges.by_time.edge_ids = ids_of(*line->edge_ids);
    }
    return edges;
  }

 private:
  Ids ids_of(const store::Array& array) {
    return array.type.bits == 64 ? Ids(map<int64_t>(array).data()) : map<int32_t>(array).data();
  }
  std::vector<Attribute> attributes_of(const store::Columns& columns) {
    std::vector<Attribute> attributes;
    for (const auto& [name, column] : columns) {
      const store::Array& array = column.array;
      Attribute& attribute = attributes.emplace_back(Attribute{name, column.role, column.kind});
      attribute.type = array.type;
      attribute.row_shape.assign(array.shape.begin() + 1, array.shape.end());
      const int64_t stride = store::product(attribute.row_shape) * (array.type.bits / 8);
      attribute.table = {.num_rows = array.shape[0],
                         .width = stride,
                         .stride = stride,
                         .data = map<std::byte>(array).data()};
      if (array.narrowed) widen(attribute, *array.narrowed);
    }
    return attributes;
  }

  static void widen(Attribute& attribute, const store::Narrowed& rows) {
    attribute.table.encoding = rows.encoding;
    attribute.table.width = store::product(rows.row_shape);
    attribute.row_shape = rows.row_shape;
    attribute.type = rows.type.bits == 16 ? rows.type : ScalarType::of<float>();
    attribute.gathered = rows.type.bits != 16                   ? Encoding::kFloat32
                         : rows.type.code == ScalarType::kFloat ? Encoding::kFloat16
                                                                : Encoding::kBFloat16;
  }

  template <class T>
  std::span<const T> map(const store::Array& array) {
    const store::Descriptor file = folder_.open_array(array);
    const auto size = static_cast<size_t>(store::kDataOffset + array.bytes());
    void* const pages = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
    if (pages == MAP_FAILED) throw folder_.refusal(array.file);
    mappings_.push_back(std::shared_ptr<void>(pages, [size](void* at) { ::munmap(at, size); }));
    const void* const data = static_cast<const std::byte*>(pages) + store::kDataOffset;
    return {static_cast<const T*>(data), array.bytes() / sizeof(T)};
  }

  const store::Folder& folder_;
  Mappings& mappings_;
};

}  // namespace

Graph open(const std::filesystem::path& path) {
  const store::Folder folder(path);
  if (const auto part = folder.manifest().part) {
    throw InputError(concat(path.native(), " is part ", part->index, " of ", part->count,
                            " of a graph, and C++ opens only whole ones; open the store that it "
                            "was made from"));
  }
  const auto mappings = std::make_shared<Mappings>();
  Mapper mapper(folder, *mappings);
  Graph graph{.owner = mappings};
  for (const store::Nodes& nodes : folder.manifest().node_sets) {
    graph.node_sets.push_back(mapper.nodes_of(nodes));
  }
  for (const store::Edges& edges : folder.manifest().edge_sets) {
    graph.edge_sets.push_back(mapper.edges_of(edges));
  }
  return graph;
}

}  // namespace stoker
