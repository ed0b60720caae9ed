// The steps of a draw over lists in files. Each reads for many nodes at once, and no more of a list
// than its policy looks at.
#pragma once

#include <span>
#include <stop_token>
#include <vector>

#include "kernels/cpu/expand.h"
#include "loader/disk/slices.h"

namespace stoker {

// A node whose list is in the files.
struct FileNode {
  Neighborhood around;
  int64_t local;
  int64_t time;   // Its seed's.
  int64_t first;  // Where its edges go.
};

// One thread's scratch memory.
class FileDraws {
 public:
  // Sets what the next calls draw from, and how.
  void begin(const ListFiles& files, const Expansion& expansion, std::stop_token stop);

  // Leaves of each node's edges those within its horizon.
  void cut_by_time(std::span<FileNode> nodes);

  // Writes each node's `Draw::count` edges.
  void draw(std::span<const FileNode> nodes, int64_t* sources, int64_t* ids);

 private:
  struct Search {
    int64_t low;
    int64_t count;
    int64_t target;
  };

  void search_times();
  void pick_by_weight(std::span<const FileNode> nodes, int64_t* positions);
  void pick_by_ticket(std::span<const FileNode> nodes, int64_t* sources, int64_t* positions);
  void pick_by_ticket_in_pieces(const FileNode& node, int64_t* positions);
  void look_up(const FileArray& array, std::span<const FileNode> nodes, const int64_t* positions,
               int64_t* values);

  Random random_of(const FileNode& node) const { return expansion_.random.fork(node.local); }

  ListFiles files_;
  Expansion expansion_;
  std::stop_token stop_;
  Slices slices_;
  DrawScratch scratch_;
  std::vector<Search> searches_;
  std::vector<FileNode> unread_;
  std::vector<uint32_t> repeats_;
};

}  // namespace stoker
