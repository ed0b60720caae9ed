// Takes a frontier in runs of nodes with a bounded number of edges. Cached lists are drawn from as
// any in memory are, the others from their files, and the two are merged in the frontier's order.
#include <algorithm>
#include <utility>

#include "kernels/cpu/damage.h"
#include "loader/disk/file_draws.h"
#include "loader/plan.h"
#include "stoker/disk_lists.h"

namespace stoker {
namespace {

constexpr int64_t kNodesPerTile = 1 << 15;
constexpr int64_t kEdgesPerRun = 1 << 18;

class DiskSource final : public NeighborSource {
 public:
  DiskSource(SamplingPlan plan, std::vector<DiskLists> lists)
      : plan_(std::move(plan)), lists_(std::move(lists)) {
    if (lists_.size() != plan_.edge_sets.size()) {
      throw InputError("a source on disk needs the files of each edge set");
    }
  }

  void draw(const Hop& hop, const Take& take) override {
    check_hop(plan_, hop);
    for (set_ = 0; set_ < lists_.size(); ++set_) {
      expansion_ = expansion_of(plan_, hop.key, hop.round, set_);
      files_.begin(lists_[set_].files, expansion_, hop.stop);
      const Frontier& frontier = hop.frontiers[set_];
      for (int64_t first = 0; first < frontier.size(); first += kNodesPerTile) {
        const int64_t count = std::min(kNodesPerTile, frontier.size() - first);
        draw_tile(frontier.slice(first, count), [&](DrawnEdges drawn) {
          drawn.first += first;
          take(drawn);
        });
      }
    }
  }

 private:
  const CscView& csc() const { return plan_.edge_sets[set_].csc; }
  const ListCache* cache() const { return lists_[set_].cache; }

  void draw_tile(const Frontier& tile, const Take& take) {
    locate(tile);
    files_.cut_by_time(in_files_);
    const Draw& draw = expansion_.draw;
    std::span<FileNode> rest(in_files_);
    for (int64_t first = 0, last = 0; first < tile.size(); first = last) {
      int64_t edges = 0;
      size_t uncached = 0;
      for (; last < tile.size(); ++last) {
        const bool cached = rows_[last] != ListCache::kAbsent;
        edges += draw.count(cached ? edges_in_row(csc(), tile.nodes[last]) : rest[uncached].around);
        if (edges > kEdgesPerRun && last > first) break;
        uncached += cached ? 0 : 1;
      }
      const auto run = rest.first(uncached);
      rest = rest.subspan(uncached);
      if (last - first > 1 || run.empty() || !draw.takes_all(run[0].around)) {
        take(draw_run(tile, first, last, run));
        continue;
      }
      // All of a list, which may be of any length, goes in pieces.
      const Neighborhood whole = run[0].around;
      for (int64_t done = 0; done < whole.degree; done += kEdgesPerRun) {
        run[0].around = {whole.begin + done, std::min(kEdgesPerRun, whole.degree - done)};
        take(draw_run(tile, first, last, run));
      }
    }
  }

  void locate(const Frontier& tile) {
    rows_.resize(tile.size());
    in_files_.clear();
    for (int64_t i = 0; i < tile.size(); ++i) {
      const int64_t node = tile.nodes[i];
      rows_[i] = cache() != nullptr ? cache()->row_of(node) : ListCache::kAbsent;
      if (rows_[i] != ListCache::kAbsent) continue;
      const Neighborhood around = edges_in_row(csc(), node);
      if (around.degree < 0) throw_damaged("the offsets of node ", node, " are out of order");
      in_files_.push_back({around, tile.locals[i], tile.times.empty() ? 0 : tile.times[i], 0});
    }
  }

  DrawnEdges draw_run(const Frontier& tile, int64_t first, int64_t last,
                      std::span<FileNode> in_files) {
    draw_cached(tile, first, last);
    int64_t total = cached_.size();
    for (const FileNode& node : in_files) total += expansion_.draw.count(node.around);
    if (total > kMostSampled) throw_too_large();
    sources_.resize(total);
    ids_.resize(total);
    counts_.resize(last - first);

    FileNode* next = in_files.data();
    for (int64_t i = first, edge = 0, place = 0, taken = 0; i < last; ++i) {
      const int64_t begin = edge;
      if (rows_[i] == ListCache::kAbsent) {
        next->first = edge;
        edge += expansion_.draw.count(next++->around);
      } else {
        // Without ids of their own, edges are known by their positions in the file.
        const CscView& own = cache()->lists().csc;
        const int64_t shift =
            own.edge_ids ? 0 : csc().offsets[tile.nodes[i]] - own.offsets[rows_[i]];
        for (; taken < cached_.size() && cached_.destinations[taken] == place; ++taken, ++edge) {
          sources_[edge] = cached_.sources[taken];
          ids_[edge] = cached_.ids[taken] + shift;
        }
        ++place;
      }
      counts_[i - first] = edge - begin;
    }
    files_.draw(in_files, sources_.data(), ids_.data());
    return {set_, first, counts_, sources_.from(0), ids_.from(0)};
  }

  void draw_cached(const Frontier& tile, int64_t first, int64_t last) {
    cached_.resize(0);
    if (cache() == nullptr) return;
    for (auto* array : {&cached_rows_, &cached_locals_, &cached_times_}) array->clear();
    for (int64_t i = first; i < last; ++i) {
      if (rows_[i] == ListCache::kAbsent) continue;
      cached_rows_.push_back(rows_[i]);
      cached_locals_.push_back(tile.locals[i]);
      if (!tile.times.empty()) cached_times_.push_back(tile.times[i]);
    }
    const EdgeSet& lists = cache()->lists();
    Expansion expansion = expansion_;
    expansion.draw.cumulative_weights = lists.cumulative_weights;
    expansion.draw.repeats = lists.repeats;
    expansion.horizon.times = lists.times;
    const Frontier frontier{cached_rows_, cached_locals_, cached_times_};
    const int64_t step = Expander::tile_size(expansion.draw);
    for (int64_t begin = 0; begin < frontier.size(); begin += step) {
      const int64_t end = std::min(begin + step, frontier.size());
      if (!expander_.draw(expansion, lists.csc, frontier, begin, end, cached_)) throw_too_large();
    }
  }

  const SamplingPlan plan_;
  const std::vector<DiskLists> lists_;
  const std::shared_ptr<BufferPool> pool_ = BufferPool::create();

  size_t set_ = 0;  // The edge set that is being drawn from.
  Expansion expansion_;
  std::vector<int64_t> rows_;  // In the cache, by node of a tile.
  std::vector<FileNode> in_files_;
  FileDraws files_;

  std::vector<int64_t> cached_rows_, cached_locals_, cached_times_;
  EdgeList cached_{*pool_};
  Expander expander_;

  std::vector<int64_t> counts_;
  Scratch<int64_t> sources_{*pool_}, ids_{*pool_};
};

}  // namespace

std::unique_ptr<NeighborSource> disk_source(SamplingPlan plan, std::vector<DiskLists> lists) {
  return std::make_unique<DiskSource>(std::move(plan), std::move(lists));
}

}  // namespace stoker
