#include "core/file_ranges.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <random>
#include <system_error>
#include <vector>

#include "core/threads.h"
#include "stoker/error.h"

namespace stoker {
namespace {

// Random bytes, in a file that ends within a sector.
class RandomFile {
 public:
  static constexpr int64_t kSize = 3 * kReaderBytes + 8;

  RandomFile() {
    std::ranges::generate(words_, std::mt19937_64(1));
    const int file = mkstemp(path.data());
    EXPECT_EQ(write(file, words_.data(), kSize), kSize);
    close(file);
    direct = open(path.c_str(), O_RDONLY | O_DIRECT);
    if (direct < 0) direct = open(path.c_str(), O_RDONLY);
  }
  ~RandomFile() {
    close(direct);
    unlink(path.c_str());
  }

  bool reads_right(std::span<const FileRange> ranges) const {
    size_t right = 0;
    const auto check = [&](size_t i, const std::byte* bytes) {
      const char* const expected = reinterpret_cast<const char*>(words_.data()) + ranges[i].offset;
      right += i == right && std::memcmp(bytes, expected, ranges[i].size) == 0;
    };
    return read_ranges(direct, ranges, check) && right == ranges.size();
  }

  bool reads_random_ranges(int seed) const {
    std::mt19937_64 random(seed);
    for (const auto& [count, longest] : {std::pair{1, 9}, {600, 300}, {9000, 3}, {60, 1 << 20}}) {
      std::vector<FileRange> ranges(count);
      for (auto& [offset, size] : ranges) {
        size = static_cast<int64_t>(random() % longest);
        offset = static_cast<int64_t>(random() % (kSize - size + 1));
      }
      std::ranges::sort(ranges, {}, &FileRange::offset);
      if (!reads_right(ranges)) return false;
    }
    return reads_right({}) &&
           reads_right({{{0, 0}, {1, 2}, {7, kSize - 7}, {kSize - 1, 1}, {kSize, 0}}});
  }

  std::string path = testing::TempDir() + "rangesXXXXXX";
  int direct;

 private:
  std::vector<uint64_t> words_ = std::vector<uint64_t>(kSize / 8);
};

std::vector<FileRange> every(int64_t step) {
  std::vector<FileRange> ranges;
  for (int64_t at = 0; at + 8 <= RandomFile::kSize; at += step) ranges.push_back({at, 8});
  return ranges;
}

template <class Error>
std::string message_of(int file, std::span<const FileRange> ranges) {
  try {
    std::ignore = read_ranges(file, ranges, [](size_t, const std::byte*) {});
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

bool reports_faults() {
  const RandomFile file;
  const int unreadable = open(file.path.c_str(), O_WRONLY);
  const std::string failed = message_of<std::system_error>(unreadable, every(20'000));
  const bool cut = ftruncate(unreadable, 100'001) == 0;
  close(unreadable);
  return cut &&
         failed.ends_with(file.path.substr(file.path.rfind('/')) + ": Bad file descriptor") &&
         message_of<InputError>(file.direct, every(20'000)).find("ends before byte 100008") !=
             std::string::npos &&
         file.reads_right({{{5, 99'996}}});
}

// As a container's default profile does.
void forbid_io_uring() {
  sock_filter filter[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                          BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_io_uring_setup, 0, 1),
                          BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
                          BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  const sock_fprog program{std::size(filter), filter};
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}

bool threads_read_right(const RandomFile& file) {
  std::atomic<int> right = 0;
  parallel_for(3, 3, [&](int64_t seed) { right += file.reads_random_ranges(seed); });
  return right == 3;
}

TEST(FileRangesThreads, GiveTheFilesBytes) {
  EXPECT_TRUE(threads_read_right(RandomFile()));
}

TEST(FileRanges, NeighboursShareARead) {
  const RandomFile file;
  for (const auto& [step, reads] : {std::pair{1024, 49}, {1 << 20, 13}}) {
    const int64_t before = read_totals().reads;
    EXPECT_TRUE(file.reads_right(every(step)));
    EXPECT_EQ(read_totals().reads - before, reads);
  }
}

TEST(FileRanges, AStopOrAThrowLeavesTheReaderFit) {
  const RandomFile file;
  const std::stop_source source;
  int consumed = 0;
  const auto stop = [&](size_t, const std::byte*) { consumed += source.request_stop() ? 1 : 9; };
  EXPECT_FALSE(read_ranges(file.direct, every(20'000), stop, source.get_token()));
  EXPECT_EQ(consumed, 1);
  const auto fail = [](size_t, const std::byte*) { throw std::range_error("no"); };
  EXPECT_THROW(std::ignore = read_ranges(file.direct, every(20'000), fail), std::range_error);
  EXPECT_TRUE(file.reads_random_ranges(7));
}

TEST(FileRanges, FaultsNameTheFileAndTheCause) {
  EXPECT_TRUE(reports_faults());
}

TEST(FileRangesThreads, AForkedChildReadsWhereIoUringIsForbidden) {
  const RandomFile file;
  EXPECT_TRUE(file.reads_random_ranges(1));
  const auto child = [&] {
    forbid_io_uring();
    _exit(!uses_io_uring() && threads_read_right(file) && reports_faults() ? 0 : 1);
  };
  EXPECT_EXIT(child(), testing::ExitedWithCode(0), "");
  EXPECT_TRUE(file.reads_random_ranges(2));
}

}  // namespace
}  // namespace stoker
