#include "exchange/exchange.h"

#include <gtest/gtest.h>

#include <array>
#include <barrier>
#include <thread>

#include "loader/random_graph.h"
#include "stoker/error.h"

namespace stoker {
namespace {

constexpr int kRanks = 3;
constexpr int64_t kTargets = 30;
constexpr int64_t kSources = int64_t{1} << 40;  // So that their ids take two words.

using Message = std::vector<std::byte>;
using Inbox = std::array<Message, kRanks>;

// Node v has v % 7 edges, and an edge's attribute is its source.
struct Lists {
  template <class Held>
  explicit Lists(Held held) {
    for (int64_t node = 0; node < kTargets; ++node) {
      for (int64_t e = 0; e < node % 7 && held(node); ++e) sources.push_back(e << 35 | node % 4);
      offsets.push_back(std::ssize(sources));
    }
  }

  SamplingPlan plan() const {
    const CscView csc{kSources, kTargets, std::ssize(sources), offsets.data(), sources.data()};
    return {.num_nodes = {kSources, kTargets}, .edge_sets = {{0, 1, csc, {3}}}, .hops = 1};
  }

  Values offsets{0}, sources;
};

const Lists& whole() {
  static const Lists lists([](int64_t /*node*/) { return true; });
  return lists;
}

Sample sample_for(int rank, const SamplingPlan& plan) {
  const Values seeds{5, 6, 13, 20, 6, rank, 25};
  return Sampler(plan).sample({.seeds = {{}, seeds}, .key = ~uint64_t{0} - rank});
}

// A sample's contents, and then its edges' attribute.
std::vector<Values> batch_over(const std::shared_ptr<Peers>& peers) {
  std::vector<uint8_t> owners;
  while (std::ssize(owners) < kTargets) owners.push_back(owners.size() % kRanks);
  const Lists held([&](int64_t node) { return owners[node] == peers->rank || node == 20; });
  const HeldLists lists{owners, std::ssize(whole().sources), whole().offsets.data(),
                        held.offsets.data()};
  const Sample sample = sample_for(peers->rank, parted_plan(held.plan(), {lists}, peers));
  const PartedGather wanted{.held = {.num_rows = std::ssize(held.sources),
                                     .width = 8,
                                     .stride = 8,
                                     .data = std::as_bytes(std::span(held.sources)).data()},
                            .holding = lists,
                            .ids = sample.edges[0].ids.as<const int64_t>(),
                            .repeats = peers->rank == 1};
  std::vector<Values> contents = contents_of(sample);
  contents.push_back(values_of(gather_parted({&wanted, 1}, *peers, *peers->pool)[0]));
  return contents;
}

// Delivers the inboxes that it has, one for each exchange.
class Replay : public Peers {
 public:
  Replay(int rank, std::vector<Inbox> inboxes)
      : Peers(rank, kRanks, BufferPool::create()), inboxes(std::move(inboxes)) {}

  Messages exchange(Buffer /*sent*/, std::span<const int64_t> /*sizes*/) override {
    const Inbox& inbox = inboxes[next_++];
    return {inbox.begin(), inbox.end()};
  }

  std::vector<Inbox> inboxes;

 private:
  size_t next_ = 0;
};

class Group {
 public:
  Group() {
    std::vector<std::jthread> threads;
    for (int rank = 0; rank < kRanks; ++rank) {
      members[rank] = std::make_shared<Member>(rank, *this);
      threads.emplace_back([this, rank] { batches[rank] = batch_over(members[rank]); });
    }
  }

  std::array<std::shared_ptr<Replay>, kRanks> members;
  std::array<std::vector<Values>, kRanks> batches;

 private:
  struct Member : Replay {
    Member(int rank, Group& group) : Replay(rank, {}), group(group) {}

    Messages exchange(Buffer sent, std::span<const int64_t> sizes) override {
      const std::byte* at = sent.data();
      for (int to = 0; to < kRanks; at += sizes[to++]) {
        group.mail_[to][rank].assign(at, at + sizes[to]);
      }
      group.barrier_.arrive_and_wait();
      inboxes.push_back(group.mail_[rank]);
      group.barrier_.arrive_and_wait();
      return Replay::exchange({}, {});
    }

    Group& group;
  };

  std::array<Inbox, kRanks> mail_;
  std::barrier<> barrier_{kRanks};
};

TEST(ExchangeThreads, GiveTheWholeGraphsBatchWithOneRequestAndReplyForAHopAndForItsRows) {
  const Group group;
  for (int rank = 0; rank < kRanks; ++rank) {
    const Sample sample = sample_for(rank, whole().plan());
    std::vector<Values> expected = contents_of(sample);
    for (int64_t& id : expected.emplace_back(values_of(sample.edges[0].ids))) {
      id = whole().sources[id];
    }
    EXPECT_EQ(group.batches[rank], expected);
    EXPECT_EQ(group.members[rank]->inboxes.size(), 4);
  }
}

TEST(Exchange, RefusesADamagedMessageBeforeUsingIt) {
  const std::vector<Inbox> inboxes = Group().members[0]->inboxes;
  const auto refused = [&](size_t exchange, const auto& damage) {
    const auto peers = std::make_shared<Replay>(0, inboxes);
    damage(peers->inboxes[exchange][2]);
    try {
      batch_over(peers);
    } catch (const InputError&) {
      return true;
    }
    return false;
  };
  for (size_t exchange = 0; exchange < inboxes.size(); ++exchange) {
    EXPECT_FALSE(refused(exchange, [](Message&) {}));
    for (const int change : {-4, -1, 1, 4}) {
      EXPECT_TRUE(refused(exchange, [&](Message& bytes) { bytes.resize(bytes.size() + change); }));
    }
    // Only a key, a source's low word and a row can be any number.
    int64_t accepted = 0;
    const int64_t words = std::ssize(inboxes[exchange][2]) / 4;
    for (int64_t word = 0; word < words; ++word) {
      accepted +=
          !refused(exchange, [&](Message& bytes) { bytes[4 * word + 3] ^= std::byte{128}; });
    }
    constexpr int64_t kEdgesFromRank2 = 3;  // Of node 5; node 20 is replicated.
    EXPECT_EQ(accepted, (Values{2, kEdgesFromRank2, 0, words}[exchange])) << exchange;
  }
}

}  // namespace
}  // namespace stoker
