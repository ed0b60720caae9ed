#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "stoker/telemetry.h"
#include "telemetry/rate.h"

namespace stoker::telemetry {

// What the kernel knows of processes. Each is read once a round, however many GPUs it uses.
class ProcessTable {
 public:
  explicit ProcessTable(std::filesystem::path proc) : proc_(std::move(proc)) {}

  // Starts a round, and forgets the processes that the last one did not ask about.
  void next_round();

  // Adds the owner, arguments, CPU and memory. False if no such process is visible here.
  bool describe(Process& process);

  // The living processes that are `root` or descend from it.
  std::vector<Process> family_of(int root);

 private:
  struct Entry {
    bool current = false;
    Rate ticks;
    Process process;
  };

  bool refresh(int pid, Entry& entry);
  bool descends_from(int pid, int root);
  const std::string& name_of_user(unsigned uid);

  std::filesystem::path proc_;
  std::map<int, Entry> entries_;
  std::map<int, bool> in_family_;  // so that each process on the machine is read only once
  std::map<unsigned, std::string> usernames_;
};

}  // namespace stoker::telemetry
