// A hop over parts. Each rank sorts its frontiers by who holds the lists, the holders draw, and the
// replies are merged in the frontiers' order. A rank answers itself as it does any other.
//
// Request: the key and the round; by edge set a count, then for each node its id, its local id and,
//          with time, its seed's time.
// Reply:   by edge set, each node's count of edges, then for each edge its source and its place in
//          the node's list.
#include <algorithm>
#include <numeric>
#include <utility>

#include "core/prefetch.h"
#include "exchange/holding.h"
#include "exchange/messages.h"
#include "loader/plan.h"
#include "stoker/error.h"
#include "stoker/neighbor_source.h"

namespace stoker {
namespace {

constexpr int64_t kEdgesPerPiece = 2048;  // They are de-duplicated while still in cache.

class PartedSource final : public NeighborSource {
 public:
  PartedSource(SamplingPlan held, std::vector<HeldLists> lists, std::shared_ptr<Peers> peers)
      : plan_(std::move(held)),
        lists_(std::move(lists)),
        peers_(std::move(peers)),
        held_(plan_.source ? plan_.source(plan_) : resident_source(plan_)),
        routes_(lists_.size()),
        asked_(lists_.size()) {}

  void draw(const Hop& hop, const Take& take) override {
    Outbox box(*peers_);
    for (int rank = 0; rank < peers_->size; ++rank) {
      kAnyNumber.append(box.to(rank), static_cast<int64_t>(hop.key));
      kAnyNumber.append(box.to(rank), hop.round);
    }
    for (size_t set = 0; set < lists_.size(); ++set) ask(set, hop.frontiers[set], box);
    for (int rank = 0; Reading & request : box.send()) serve(request, hop, box.to(rank++));
    std::vector<Reading> replies = box.send();
    for (size_t set = 0; set < lists_.size(); ++set) merge(set, hop.round, replies, take);
    for (const Reading& reply : replies) reply.finish();
  }

 private:
  // Where this rank's frontier of one edge set has gone.
  struct Route {
    std::vector<Neighborhood> lists;  // By node, in the whole edge set.
    std::vector<uint8_t> holders;     // By node.
    std::vector<int64_t> counts;      // Of nodes, by rank.
    std::vector<int64_t> begins;      // Of the lists that are here, among the held edges.
  };

  // What one rank has asked of one edge set.
  struct Asked {
    std::vector<int64_t> nodes, locals, times;
    std::vector<int64_t> begins;  // Of their lists among the held edges.
  };

  Field node_field(size_t set) const { return Field(plan_.edge_sets[set].csc.num_destinations); }
  Field source_field(size_t set) const { return Field(plan_.edge_sets[set].csc.num_sources); }
  int64_t words_per_node(size_t set) const {
    return node_field(set).words() + 1 + (plan_.time ? kAnyNumber.words() : 0);
  }

  static void prefetch(const HeldLists& lists, std::span<const int64_t> nodes, int64_t place) {
    if (place + kLookupsAhead >= std::ssize(nodes)) return;
    const int64_t node = nodes[place + kLookupsAhead];
    for (const int64_t* const offsets : {lists.whole_offsets, lists.held_offsets}) {
      prefetch_to_l2(offsets + node);
      prefetch_to_l2(offsets + node + 1);  // One time in eight, that is the next line.
    }
    prefetch_to_l2(lists.owners.data() + node);
    asm volatile("");  // GCC drops calls to a function that only prefetches.
  }

  void ask(size_t set, const Frontier& frontier, Outbox& box) {
    const HeldLists& lists = lists_[set];
    Route& route = routes_[set];
    route.lists.resize(frontier.size());
    route.holders.resize(frontier.size());
    route.counts.assign(peers_->size, 0);
    route.begins.clear();
    for (int64_t i = 0; i < frontier.size(); ++i) {
      prefetch(lists, frontier.nodes, i);
      const int64_t node = frontier.nodes[i];
      const int64_t degree = (route.lists[i] = whole_list(lists, node)).degree;
      if (degree > UINT32_MAX) throw_too_many_edges(node);
      const int64_t begin = held_list(lists, node, degree);
      if (begin != kNotHeld) route.begins.push_back(begin);
      route.holders[i] = begin != kNotHeld ? peers_->rank : owner_of(lists.owners, node, *peers_);
      ++route.counts[route.holders[i]];
    }
    std::vector<Word*> ends(peers_->size);
    for (int rank = 0; rank < peers_->size; ++rank) {
      kAnyNumber.append(box.to(rank), route.counts[rank]);
      ends[rank] = box.to(rank).extend(route.counts[rank] * words_per_node(set));
    }
    const Field field = node_field(set);
    for (int64_t i = 0; i < frontier.size(); ++i) {
      Word*& at = ends[route.holders[i]];
      field.write(at, frontier.nodes[i]);
      *at++ = static_cast<Word>(frontier.locals[i]);
      if (plan_.time) kAnyNumber.write(at, frontier.times[i]);
    }
  }

  void serve(Reading& request, const Hop& own, Words& reply) {
    Hop hop{.key = static_cast<uint64_t>(request.number()), .round = own.round, .stop = own.stop};
    if (request.number() != own.round) request.reject("is about another hop");
    for (size_t set = 0; set < lists_.size(); ++set) hop.frontiers.push_back(read(set, request));
    request.finish();

    size_t opened = 0;      // Edge sets whose counts have their room in the reply.
    int64_t counts_at = 0;  // Those of the last.
    const auto open_up_to = [&](size_t end) {
      for (; opened < end; ++opened) {
        counts_at = reply.size();
        std::fill_n(reply.extend(hop.frontiers[opened].size()), hop.frontiers[opened].size(), 0);
      }
    };
    held_->draw(hop, [&](const DrawnEdges& drawn) {
      open_up_to(drawn.edge_set + 1);
      write(drawn, counts_at, reply);
    });
    open_up_to(lists_.size());
  }

  Frontier read(size_t set, Reading& request) {
    const HeldLists& lists = lists_[set];
    const Field field = node_field(set);
    const int64_t count = request.number();
    const Word* at = request.take(count, words_per_node(set));
    auto& [nodes, locals, times, begins] = asked_[set];
    for (auto* numbers : {&nodes, &locals, &begins}) numbers->resize(count);
    times.resize(plan_.time ? count : 0);
    for (int64_t i = 0; i < count; ++i) {
      nodes[i] = field.read(at);
      locals[i] = *at++;
      if (plan_.time) times[i] = kAnyNumber.read(at);
      if (!in_range(nodes[i], std::ssize(lists.owners)) || locals[i] > kMostSampled) {
        request.reject("asks for a node that does not exist");
      }
    }
    if (request.sender() == peers_->rank) {  // Then they have been looked up already.
      STOKER_ASSERT(std::ssize(routes_[set].begins) == count);
      begins.swap(routes_[set].begins);
      return {nodes, locals, times};
    }
    for (int64_t i = 0; i < count; ++i) {
      prefetch(lists, nodes, i);
      begins[i] = held_list(lists, nodes[i], whole_list(lists, nodes[i]).degree);
      if (begins[i] == kNotHeld) throw_not_held(nodes[i], *peers_);
    }
    return {nodes, locals, times};
  }

  void write(const DrawnEdges& drawn, int64_t counts_at, Words& reply) const {
    const Field field = source_field(drawn.edge_set);
    Word* at = reply.extend(std::ssize(drawn.ids) * (field.words() + 1));
    Word* count = &reply[counts_at + drawn.first];
    const int64_t* begin = &asked_[drawn.edge_set].begins[drawn.first];
    uint64_t largest = 0;
    for (int64_t edge = 0; const int64_t drawn_here : drawn.counts) {
      if (drawn_here > kMostSampled - *count) throw_too_large();
      for (const int64_t end = edge + drawn_here; edge < end; ++edge) {
        const auto place = static_cast<uint64_t>(drawn.ids[edge] - *begin);
        largest |= place;
        field.write(at, drawn.sources[edge]);
        *at++ = static_cast<Word>(place);
      }
      *count++ += static_cast<Word>(drawn_here);
      ++begin;
    }
    if (largest > UINT32_MAX) throw_damaged("an edge's id is outside its node's list");
  }

  void merge(size_t set, int round, std::span<Reading> replies, const Take& take) {
    struct Cursor {
      const Word* counts;
      const Word* edges;
    };
    const Route& route = routes_[set];
    const Field field = source_field(set);
    std::vector<Cursor> cursors(peers_->size);
    for (int rank = 0; rank < peers_->size; ++rank) {
      const Word* const counts = replies[rank].take(route.counts[rank]);
      const int64_t edges = std::accumulate(counts, counts + route.counts[rank], int64_t{0});
      cursors[rank] = {counts, replies[rank].take(edges, field.words() + 1)};
    }
    const int64_t fanout = round < plan_.hops ? plan_.edge_sets[set].fanouts[round] : kAllNeighbors;
    const int64_t nodes = std::ssize(route.holders);
    for (int64_t first = 0, place = 0; first < nodes; first = place) {
      counts_.clear();
      sources_.resize(0);
      ids_.resize(0);
      for (; place < nodes && ids_.size() < kEdgesPerPiece; ++place) {
        const Neighborhood list = route.lists[place];
        const Reading& reply = replies[route.holders[place]];
        auto& [counts, edges] = cursors[route.holders[place]];
        const int64_t count = counts_.emplace_back(*counts++);
        if (count > (fanout == kAllNeighbors ? list.degree : fanout)) {
          reply.reject("has too many edges for a node");
        }
        int64_t* const sources = sources_.extend(count);
        int64_t* const ids = ids_.extend(count);
        for (int64_t e = 0; e < count; ++e) {
          sources[e] = field.read(edges);
          if (*edges >= list.degree) reply.reject("has an edge that its node lacks");
          ids[e] = list.begin + *edges++;
        }
      }
      take({set, first, counts_, sources_.from(0), ids_.from(0)});  // Which checks the sources.
    }
  }

  const SamplingPlan plan_;
  const std::vector<HeldLists> lists_;
  const std::shared_ptr<Peers> peers_;
  const std::unique_ptr<NeighborSource> held_;
  std::vector<Route> routes_;  // By edge set.
  std::vector<Asked> asked_;
  std::vector<int64_t> counts_;
  Scratch<int64_t> sources_{*peers_->pool};
  Scratch<int64_t> ids_{*peers_->pool};
};

}  // namespace

SamplingPlan parted_plan(SamplingPlan held, std::vector<HeldLists> lists,
                         std::shared_ptr<Peers> peers) {
  if (!std::ranges::equal(held.edge_sets, lists, [](const EdgeSet& set, const HeldLists& list) {
        return set.csc.num_destinations == std::ssize(list.owners);
      })) {
    throw InputError("a part needs an owner for each destination of each edge set");
  }
  SamplingPlan whole = held;
  for (size_t set = 0; set < lists.size(); ++set) {
    whole.edge_sets[set].num_edge_ids = lists[set].num_edges;
  }
  whole.source = [held = std::move(held), lists = std::move(lists),
                  peers = std::move(peers)](const SamplingPlan&) {
    return std::make_unique<PartedSource>(held, lists, peers);
  };
  return whole;
}

}  // namespace stoker
