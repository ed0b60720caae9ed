// A store's files. They are opened through the folder's descriptor, so a store that is being
// replaced is never mixed with its successor.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <utility>

#include "store/manifest.h"

namespace stoker::store {

// An array's data starts on a page.
inline constexpr int64_t kDataOffset = 4096;

// The `kDataOffset` bytes that start an array's file. They are part of the format.
std::string npy_header(ScalarType type, std::span<const int64_t> shape);

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(other.release()) {}
  ~Descriptor();

  int get() const { return number_; }
  int release() { return std::exchange(number_, -1); }

 private:
  int number_;
};

// Everything here throws `InputError` for damage, and `std::filesystem::filesystem_error` for what
// the system refuses. Any number of threads may use it at once.
class Folder {
 public:
  // Checks the manifest, and with `check_arrays` each file's size and header. It reads no data.
  explicit Folder(std::filesystem::path path, bool check_arrays = true);

  const std::string& text() const { return text_; }
  const Manifest& manifest() const { return manifest_; }

  // Opens one of the manifest's arrays, checked again, at the start of its data.
  Descriptor open_array(const Array& array) const;

  InputError damaged(std::string_view reason) const;
  std::filesystem::filesystem_error refusal(std::string_view file) const;  // From `errno`.

 private:
  struct File {
    Descriptor descriptor;
    int64_t size;
  };

  bool has_changed() const;
  Descriptor open_checked(const Array& array) const;
  File open_file(const std::string& name) const;
  std::string read(const Descriptor& file, int64_t bytes, std::string_view name) const;

  std::filesystem::path path_;
  Descriptor folder_;
  File manifest_file_;
  std::string text_;
  Manifest manifest_;
};

}  // namespace stoker::store
