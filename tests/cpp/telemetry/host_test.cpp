#include <gtest/gtest.h>
#include <sched.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <string>

#include "stoker/error.h"
#include "telemetry/host_probe.h"
#include "telemetry/process_table.h"

namespace stoker::telemetry {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

class HostFiles : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(root_); }

  void write(const fs::path& path, const std::string& text) const {
    fs::create_directories((root_ / path).parent_path());
    std::ofstream(root_ / path) << text;
  }

  void add_process(int pid, int parent, const std::string& arguments, int group) const {
    const std::string folder = concat("proc/", pid, "/");
    write(folder + "stat",
          concat(pid, " (a) b) S ", parent, " 0 0 0 -1 0 0 0 0 0 5 6 0 0 20 0 1 0 9 9 100 0"));
    write(folder + "cmdline", arguments);
    write(folder + "status", concat("Name:\tx\nTgid:\t", group, "\nUid:\t0\t0\t0\t0\n"));
  }

  fs::path root_ = fs::temp_directory_path() / concat("stoker-host-", getpid());
};

TEST_F(HostFiles, CpuAndMemoryAreReadAsRates) {
  const int core = sched_getcpu();
  write("proc/stat", concat("cpu  1 1 1 1\ncpu", core, " 100 0 0 100 0 0 0 0\nintr 5\n"));
  write("proc/meminfo", "MemTotal: 8192 kB\nMemAvailable: 2048 kB\n");
  HostProbe probe(root_);
  EXPECT_FALSE(probe.read().values.get(Metric::kCpu));
  write("proc/stat", concat("cpu  1 1 1 1\ncpu", core, " 150 0 10 130 10 0 0 0\nintr 5\n"));
  const Values values = probe.read().values;
  EXPECT_EQ(values.get(Metric::kCpu), 60);
  EXPECT_EQ(values.get(Metric::kCpuIoWait), 10);
  EXPECT_EQ(values.get(Metric::kRamUsed), 6);
  EXPECT_FALSE(values.get(Metric::kSwapUsed));
  EXPECT_FALSE(values.get(Metric::kCpuQuota));
}

TEST_F(HostFiles, ThrottlingComesFromTheAncestorThatSetsTheQuota) {
  write("proc/self/cgroup", "0::/pod/job\n");
  write("sys/fs/cgroup/pod/job/cpu.max", "max 100000\n");
  write("sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
  write("sys/fs/cgroup/pod/cpu.stat", "nr_periods 100\nnr_throttled 10\n");
  HostProbe probe(root_);
  probe.read();
  write("sys/fs/cgroup/pod/cpu.stat", "nr_periods 110\nnr_throttled 18\n");
  const Values values = probe.read().values;
  EXPECT_EQ(values.get(Metric::kCpuQuota), 2.5);
  EXPECT_EQ(values.get(Metric::kCpuThrottled), 80);
}

TEST_F(HostFiles, AVersion1ContainerSeesItsQuotaAtTheMountsTop) {
  write("proc/self/cgroup", "3:cpuset:/\n2:cpu,cpuacct:/docker/abc\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(HostProbe(root_).read().values.get(Metric::kCpuQuota), 0.5);
}

TEST_F(HostFiles, AFamilyIsARootAndItsDescendants) {
  add_process(10, 1, "python\0train.py\0"s, 10);
  add_process(30, 10, "worker\0"s, 30);
  add_process(20, 30, "title\0\0\0"s, 20);
  add_process(40, 1, "stranger\0"s, 40);
  const auto family = ProcessTable(root_ / "proc").family_of(10);
  ASSERT_EQ(family.size(), 3);
  EXPECT_EQ(family[0].arguments, (std::vector{"python"s, "train.py"s}));
  EXPECT_EQ(family[0].resident_bytes, 100 * sysconf(_SC_PAGESIZE));
  EXPECT_EQ(family[1].arguments, std::vector{"title"s});
}

TEST_F(HostFiles, AThreadIsNotMistakenForAHostsProcess) {
  add_process(11, 1, "python\0"s, 10);
  Process process{.pid = 11};
  EXPECT_FALSE(ProcessTable(root_ / "proc").describe(process));
  EXPECT_FALSE(process.username);
}

}  // namespace
}  // namespace stoker::telemetry
