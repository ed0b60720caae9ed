// Rows from their owners. A held row is copied once, from where it is; another's is copied into the
// reply as it is stored, and decoded from there.
//
// Request: by gather a count, then for each row its node and, of an edge, its place in that list.
// Reply:   by gather the rows, padded so that the next are aligned for streaming stores.
#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "exchange/holding.h"
#include "exchange/messages.h"
#include "kernels/cpu/copy_rows.h"
#include "kernels/cpu/node_list.h"
#include "stoker/error.h"

namespace stoker {
namespace {

constexpr int64_t kAlignment = 16;
constexpr int64_t kRowsPerTile = 2048;

// A row, by the node whose owner has it.
struct Spot {
  int64_t node;
  int64_t place = 0;  // Of an edge, in the node's list.
};

// A row that another rank is asked for.
struct Remote {
  Spot spot;
  int64_t index;  // Among the ids.
  int64_t owner = 0;
};

void prefetch(const HeldNodes& nodes, int64_t id) {
  __builtin_prefetch(nodes.index + (id >> 5));
  asm volatile("");  // GCC drops calls to a function that only prefetches.
}
void prefetch(const HeldLists& /*lists*/, int64_t /*id*/) {}  // A node's edges come together.

int64_t num_ids(const HeldNodes& nodes) {
  return std::ssize(nodes.owners);
}
int64_t num_ids(const HeldLists& lists) {
  return lists.num_edges;
}

Spot spot_of(const HeldNodes& /*nodes*/, int64_t id, int64_t /*likely*/) {
  return {id};
}
Spot spot_of(const HeldLists& lists, int64_t id, int64_t likely) {
  const int64_t* const offsets = lists.whole_offsets;
  const int64_t nodes = std::ssize(lists.owners);
  const auto has_edge = [&](int64_t node) {
    return in_range(node, nodes) && offsets[node] <= id && id < offsets[node + 1];
  };
  if (!has_edge(likely)) likely = std::upper_bound(offsets, offsets + nodes, id) - offsets - 1;
  if (!has_edge(likely)) throw_damaged("edge ", id, " is in no node's list");
  return {likely, id - whole_list(lists, likely).begin};
}

int64_t position_of(const HeldNodes& nodes, Spot spot) {
  return held_row(nodes, spot.node);
}
int64_t position_of(const HeldLists& lists, Spot spot) {
  const int64_t degree = whole_list(lists, spot.node).degree;
  const int64_t begin = held_list(lists, spot.node, degree);
  return begin != kNotHeld && in_range(spot.place, degree) ? begin + spot.place : kNotHeld;
}

// One gather, on its way through the exchange.
class Errand {
 public:
  Errand(const PartedGather& wanted, Peers& peers)
      : wanted_(wanted),
        table_(wanted.held),
        peers_(peers),
        ids_(wanted.ids),
        destinations_(wanted.destinations) {
    STOKER_ASSERT(destinations_.empty() || destinations_.size() == ids_.size());
    const int64_t total =
        std::visit([](const auto& held) { return num_ids(held); }, wanted.holding);
    const auto wrong = std::ranges::find_if(ids_, [&](int64_t id) { return !in_range(id, total); });
    if (wrong != ids_.end()) {
      throw InputError(concat("ids[", wrong - ids_.begin(), "] is ", *wrong, ", but the table has ",
                              total, " rows (ids 0 to ", total - 1, ")"));
    }
    if (wanted.repeats) drop_repeats();
  }

  void ask(Outbox& box) {
    std::visit([&](const auto& holding) { ask(holding, box); }, wanted_.holding);
  }

  // The positions of the rows that a rank asks for.
  Buffer read(Reading& request) const {
    return std::visit([&](const auto& holding) { return read(holding, request); }, wanted_.holding);
  }

  int64_t bytes_for(int64_t rows) const {
    return round_up(rows * table_.bytes_per_row(), kAlignment);
  }

  // Returns the end of what it wrote.
  std::byte* serve(std::span<const int64_t> positions, std::byte* out) const {
    gather(table_, positions, {out, table_.encoding});
    std::byte* const end = out + bytes_for(std::ssize(positions));
    std::fill(out + std::ssize(positions) * table_.bytes_per_row(), end, std::byte{0});
    return end;
  }

  Buffer finish(std::span<Reading> replies, BufferPool& pool) {
    const int64_t count = std::ssize(wanted_.ids);
    const int64_t out_bytes = row_bytes(wanted_.encoding, table_.width);
    Buffer out = pool.acquire(count * out_bytes);
    const Buffer from_file = read_file();
    const auto rows = addresses(replies, from_file.data());
    std::array<const std::byte*, kRowsPerTile> repeated{};
    for (int64_t first = 0; first < count && out_bytes > 0; first += kRowsPerTile) {
      const size_t size = std::min(kRowsPerTile, count - first);
      for (size_t i = 0; i < size && wanted_.repeats; ++i) repeated[i] = rows[inverse_[first + i]];
      copy_rows(table_, {wanted_.repeats ? repeated.data() : &rows[first], size},
                {out.data() + first * out_bytes, wanted_.encoding}, out.size() > kCacheBytes);
    }
    return out;
  }

 private:
  void drop_repeats() {
    NodeList distinct(INT64_MAX, *peers_.pool);
    distinct.start({});
    inverse_.resize(std::ssize(ids_));
    std::ranges::copy(ids_, inverse_.data());
    for (int64_t first = 0; first < inverse_.size(); first += kRowsPerTile) {
      distinct.insert(inverse_.from(first).first(std::min(kRowsPerTile, inverse_.size() - first)));
    }
    distinct_ids_ = distinct.take();
    ids_ = distinct_ids_.as<const int64_t>();
    if (destinations_.empty()) return;
    distinct_destinations_.resize(std::ssize(ids_));
    for (int64_t i = 0; i < inverse_.size(); ++i) {
      distinct_destinations_[inverse_[i]] = destinations_[i];
    }
    destinations_ = distinct_destinations_.from(0);
  }

  template <class Holding>
  static int64_t words_per_row(const Holding& holding) {
    return Field(std::ssize(holding.owners)).words() + (std::is_same_v<Holding, HeldLists> ? 1 : 0);
  }

  // Sets the positions, and lists the rows that are elsewhere. Which those are is as good as
  // random, so no branch depends on it.
  template <class Holding>
  void find(const Holding holding) {
    const auto [ids, destinations] = std::pair(ids_, destinations_);
    const int64_t count = std::ssize(ids);
    int64_t* const positions = positions_.extend(count);
    Remote* const remotes = remotes_.extend(count);
    int64_t elsewhere = 0;
    int64_t last = kNotHeld;
    Spot spot{};
    for (int64_t i = 0; i < count; ++i) {
      if (i + kLookupsAhead < count) prefetch(holding, ids[i + kLookupsAhead]);
      spot = spot_of(holding, ids[i], destinations.empty() ? spot.node : destinations[i]);
      const int64_t position = positions[i] = position_of(holding, spot);
      last = std::max(last, position);
      remotes[elsewhere] = {spot, i};
      elsewhere += position == kNotHeld ? 1 : 0;
    }
    remotes_.resize(elsewhere);
    if (last >= table_.num_rows) throw_damaged("a part has fewer rows than it lists");
  }

  template <class Holding>
  void ask(const Holding holding, Outbox& box) {
    find(holding);
    const auto remotes = remotes_.from(0);
    counts_.assign(peers_.size, 0);
    for (size_t i = 0; i < remotes.size(); ++i) {
      if (i + kLookupsAhead < remotes.size()) {
        __builtin_prefetch(&holding.owners[remotes[i + kLookupsAhead].spot.node]);
      }
      ++counts_[remotes[i].owner = owner_of(holding.owners, remotes[i].spot.node, peers_)];
    }
    std::vector<Word*> ends(peers_.size);
    for (int rank = 0; rank < peers_.size; ++rank) {
      kAnyNumber.append(box.to(rank), counts_[rank]);
      ends[rank] = box.to(rank).extend(counts_[rank] * words_per_row(holding));
    }
    const Field field(std::ssize(holding.owners));
    for (const Remote& remote : remotes) {
      Word*& at = ends[remote.owner];
      field.write(at, remote.spot.node);
      if constexpr (std::is_same_v<Holding, HeldLists>) {
        if (remote.spot.place > UINT32_MAX) throw_too_many_edges(remote.spot.node);
        *at++ = static_cast<Word>(remote.spot.place);
      }
    }
  }

  template <class Holding>
  Buffer read(const Holding holding, Reading& request) const {
    const Field field(std::ssize(holding.owners));
    const int64_t count = request.number();
    const Word* at = request.take(count, words_per_row(holding));
    Buffer positions = peers_.pool->acquire(count * int64_t{sizeof(int64_t)});
    for (int64_t& position : positions.as<int64_t>()) {
      Spot spot{field.read(at)};
      if constexpr (std::is_same_v<Holding, HeldLists>) spot.place = *at++;
      if (!in_range(spot.node, std::ssize(holding.owners))) {
        request.reject("asks for a node that does not exist");
      }
      position = position_of(holding, spot);
      if (position == kNotHeld) throw_not_held(spot.node, peers_);
    }
    return positions;
  }

  // The held rows that are in no memory, in order and as stored.
  Buffer read_file() const {
    if (table_.file < 0) return {};
    Scratch<int64_t> missing(*peers_.pool);
    for (const int64_t position : positions_.from(0)) {
      if (position != kNotHeld && locate(table_, position) == nullptr)
        *missing.extend(1) = position;
    }
    Buffer rows = peers_.pool->acquire(missing.size() * table_.bytes_per_row());
    gather(table_, missing.from(0), {rows.data(), table_.encoding});
    return rows;
  }

  // Of each distinct row.
  Scratch<const std::byte*> addresses(std::span<Reading> replies,
                                      const std::byte* from_file) const {
    std::vector<const std::byte*> next(peers_.size);  // By rank: its next row that has come.
    for (int rank = 0; rank < peers_.size; ++rank) {
      const int64_t words = bytes_for(counts_[rank]) / int64_t{sizeof(Word)};
      next[rank] = reinterpret_cast<const std::byte*>(replies[rank].take(words));
    }
    const TableView table = table_;  // A copy cannot alias the output, so it stays in registers.
    const int64_t bytes = table.bytes_per_row();
    Scratch<const std::byte*> rows(*peers_.pool);
    const std::byte** row = rows.extend(positions_.size());
    for (const int64_t position : positions_.from(0)) {
      *row = table.num_rows > 0 ? locate(table, std::max<int64_t>(position, 0)) : nullptr;
      if (*row == nullptr && position != kNotHeld)
        *row = std::exchange(from_file, from_file + bytes);
      ++row;
    }
    for (const Remote& remote : remotes_.from(0)) {
      rows[remote.index] = std::exchange(next[remote.owner], next[remote.owner] + bytes);
    }
    return rows;
  }

  const PartedGather& wanted_;
  const TableView& table_;
  Peers& peers_;
  std::span<const int64_t> ids_;  // Distinct, if the wanted ones repeat; the rest follow these.
  std::span<const int64_t> destinations_;
  Scratch<int64_t> positions_{*peers_.pool};  // Among the held rows.
  Scratch<Remote> remotes_{*peers_.pool};
  std::vector<int64_t> counts_;  // By rank: the rows that it is asked for.

  Buffer distinct_ids_;
  Scratch<int64_t> distinct_destinations_{*peers_.pool};
  Scratch<int64_t> inverse_{*peers_.pool};  // By wanted id: its place in `ids_`.
};

std::vector<Reading> serve(std::span<const Errand> errands, std::span<Reading> requests,
                           Peers& peers) {
  std::vector<Buffer> positions;  // By rank, then by errand.
  std::vector<int64_t> sizes;
  for (Reading& request : requests) {
    int64_t& size = sizes.emplace_back(0);
    for (const Errand& errand : errands) {
      size +=
          errand.bytes_for(std::ssize(positions.emplace_back(errand.read(request)).as<int64_t>()));
    }
    request.finish();
  }
  Buffer reply = peers.pool->acquire(std::reduce(sizes.begin(), sizes.end()));
  std::byte* at = reply.data();
  for (size_t i = 0; i < positions.size(); ++i) {
    at = errands[i % errands.size()].serve(positions[i].as<const int64_t>(), at);
  }
  return exchange(peers, std::move(reply), sizes);
}

}  // namespace

std::vector<Buffer> gather_parted(std::span<const PartedGather> gathers, Peers& peers,
                                  BufferPool& pool) {
  std::vector<Errand> errands;
  errands.reserve(gathers.size());
  Outbox box(peers);
  for (const PartedGather& wanted : gathers) errands.emplace_back(wanted, peers).ask(box);
  std::vector<Reading> requests = box.send();
  std::vector<Reading> replies = serve(errands, requests, peers);
  std::vector<Buffer> rows;
  rows.reserve(errands.size());
  for (Errand& errand : errands) rows.push_back(errand.finish(replies, pool));
  for (const Reading& reply : replies) reply.finish();
  return rows;
}

}  // namespace stoker
