#include "telemetry/process_table.h"

#include <pwd.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <set>
#include <sstream>

#include "telemetry/proc_files.h"

namespace stoker::telemetry {
namespace {

struct Stat {
  int parent = 0;
  double ticks = 0;
  std::int64_t resident_pages = 0;
};

std::optional<Stat> read_stat(const std::filesystem::path& folder) {
  const std::string text = read_text(folder / "stat");
  const std::size_t name_end = text.rfind(") ");  // the name may hold spaces and brackets
  if (name_end == std::string::npos) return std::nullopt;
  std::istringstream stream(text.substr(name_end + 3));
  std::array<double, 25> field{};  // numbered as in proc(5)
  for (std::size_t i = 4; i < field.size(); ++i) stream >> field[i];
  return Stat{static_cast<int>(field[4]), field[14] + field[15],
              static_cast<std::int64_t>(field[24])};
}

std::vector<std::string> read_arguments(const std::filesystem::path& folder) {
  std::istringstream stream(read_text(folder / "cmdline"));
  std::vector<std::string> arguments;
  for (std::string argument; std::getline(stream, argument, '\0');) arguments.push_back(argument);
  while (!arguments.empty() && arguments.back().empty()) arguments.pop_back();  // a title's padding
  return arguments;
}

}  // namespace

void ProcessTable::next_round() {
  std::erase_if(entries_, [](const auto& entry) { return !entry.second.current; });
  for (auto& [pid, entry] : entries_) entry.current = false;
}

bool ProcessTable::describe(Process& process) {
  Entry& entry = entries_[process.pid];
  if (!entry.current && !refresh(process.pid, entry)) return false;
  process.username = entry.process.username;
  process.arguments = entry.process.arguments;
  process.cpu_percent = entry.process.cpu_percent;
  process.resident_bytes = entry.process.resident_bytes;
  return true;
}

bool ProcessTable::refresh(int pid, Entry& entry) {
  const auto folder = proc_ / std::to_string(pid);
  const auto stat = read_stat(folder);
  Process& process = entry.process;
  process.arguments = read_arguments(folder);
  if (!stat || process.arguments.empty()) return false;  // kernel threads and zombies have none
  if (!process.username) {
    // A host's PID can be the id of some thread in this container.
    const std::string status = read_text(folder / "status");
    const auto uid = number_after(status, "Uid:");
    if (!uid || number_after(status, "Tgid:") != pid) return false;
    process.username = name_of_user(static_cast<unsigned>(*uid));
  }
  const auto ticks_per_second = static_cast<double>(sysconf(_SC_CLK_TCK));
  process.cpu_percent = scaled(entry.ticks.update(stat->ticks), 100 / ticks_per_second);
  process.resident_bytes = stat->resident_pages * sysconf(_SC_PAGESIZE);
  entry.current = true;
  return true;
}

std::vector<Process> ProcessTable::family_of(int root) {
  std::set<int> living;
  std::error_code error;
  for (std::filesystem::directory_iterator at(proc_, error), end; at != end; at.increment(error)) {
    const std::string name = at->path().filename();
    int pid = 0;
    std::from_chars(name.data(), name.data() + name.size(), pid);
    if (pid > 0) living.insert(pid);
  }
  std::vector<Process> family;
  for (const int pid : living) {
    Process process;
    process.pid = pid;
    if (descends_from(pid, root) && describe(process)) family.push_back(std::move(process));
  }
  std::erase_if(in_family_, [&](const auto& entry) { return !living.contains(entry.first); });
  return family;
}

bool ProcessTable::descends_from(int pid, int root) {
  if (pid == root) return true;
  const auto [known, is_new] = in_family_.try_emplace(pid, false);
  if (is_new) {
    const auto stat = read_stat(proc_ / std::to_string(pid));
    known->second = stat && descends_from(stat->parent, root);
  }
  return known->second;
}

const std::string& ProcessTable::name_of_user(unsigned uid) {
  const auto [known, is_new] = usernames_.try_emplace(uid, std::to_string(uid));
  if (is_new) {
    passwd user{};
    passwd* found = nullptr;
    std::array<char, 4096> strings{};
    getpwuid_r(uid, &user, strings.data(), strings.size(), &found);
    if (found != nullptr) known->second = user.pw_name;
  }
  return known->second;
}

}  // namespace stoker::telemetry
