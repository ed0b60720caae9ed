#include "store/folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

namespace stoker::store {
namespace {

namespace fs = std::filesystem;

constexpr const char* kManifestFile = "manifest.json";

fs::filesystem_error error_at(const fs::path& path, int number) {
  return {"cannot read the store", path, {number, std::generic_category()}};
}

bool holds_parts(const fs::path& path) {
  std::error_code ignored;
  for (int64_t part = 0; part < kMostParts; ++part) {
    if (fs::exists(path / concat("part-", part) / kManifestFile, ignored)) return true;
  }
  return false;
}

Descriptor open_folder(const fs::path& path) {
  Descriptor folder(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  const char* problem = nullptr;
  if (struct stat status{}; folder.get() < 0) {
    if (errno != ENOENT && errno != ENOTDIR && errno != ELOOP) throw error_at(path, errno);
    problem = ::stat(path.c_str(), &status) == 0 ? "is not a folder" : "does not exist";
  } else if (::fstatat(folder.get(), kManifestFile, &status, AT_SYMLINK_NOFOLLOW) != 0) {
    if (errno != ENOENT) throw error_at(path, errno);
    problem = "has no manifest.json";
    if (holds_parts(path)) {
      throw InputError(concat(path.native(), " holds the parts of a graph, but this needs a whole ",
                              "one; give the store that they were made from"));
    }
  }
  if (problem) {
    throw InputError(concat(path.native(), " is not a store: it ", problem,
                            ". `stoker import` and `stoker generate` make stores"));
  }
  return folder;
}

std::string with_commas(int64_t count) {
  std::string digits = std::to_string(count);
  for (int64_t at = std::ssize(digits) - 3; at > 0; at -= 3) digits.insert(at, 1, ',');
  return digits;
}

}  // namespace

std::string npy_header(ScalarType type, std::span<const int64_t> shape) {
  constexpr std::string_view kLetters = "iuf?ucb";  // By code. NumPy holds bfloat16's bits.
  constexpr std::string_view kStart("\x93NUMPY\x01\x00\xf6\x0f", 10);  // The rest takes 4,086.
  std::string header = concat(
      kStart, "{'descr': '", type.bits == 8 ? '|' : '<', kLetters[type.code], type.bits / 8,
      "', 'fortran_order': False, 'shape': (", listed(shape), shape.size() == 1 ? ",)}" : ")}");
  header.resize(kDataOffset - 1, ' ');
  return header + '\n';
}

Descriptor::~Descriptor() {
  if (number_ >= 0) ::close(number_);
}

Folder::Folder(fs::path path, bool check_arrays)
    : path_(std::move(path)),
      folder_(open_folder(path_)),
      manifest_file_(open_file(kManifestFile)) {
  const auto& [file, size] = manifest_file_;
  if (size > kMostManifestBytes) throw damaged(concat(kManifestFile, " is larger than 1 GiB"));
  text_ = read(file, size, kManifestFile);
  try {
    manifest_ = parse_manifest(text_);
  } catch (const NewerFormatError& error) {
    throw InputError(concat(path_.native(), " has ", error.what(), "; upgrade Stoker to open it"));
  } catch (const ManifestError& error) {
    throw damaged(concat(kManifestFile, ": ", error.what()));
  }
  if (!check_arrays) return;
  for (const Array& array : manifest_.arrays) open_array(array);
}

Descriptor Folder::open_array(const Array& array) const {
  try {
    return open_checked(array);
  } catch (const InputError& error) {
    if (has_changed()) {
      throw InputError(concat("the store ", path_.native(),
                              " was replaced or deleted while it was being read; start again"));
    }
    if (!array.of_order || manifest_.part) throw;
    throw InputError(concat(error.what(), ", or do without its ordered rows: `stoker reorder ",
                            path_.native(), " --remove`"));
  }
}

bool Folder::has_changed() const {
  struct stat then {
  }, now{};
  return ::fstat(manifest_file_.descriptor.get(), &then) != 0 ||
         ::stat((path_ / kManifestFile).c_str(), &now) != 0 || then.st_ino != now.st_ino;
}

Descriptor Folder::open_checked(const Array& array) const {
  File file = open_file(array.file);
  if (const int64_t expected = kDataOffset + array.bytes(); file.size != expected) {
    throw damaged(concat(array.file, " has ", with_commas(file.size), " bytes, but should have ",
                         with_commas(expected)));
  }
  if (read(file.descriptor, kDataOffset, array.file) != npy_header(array.type, array.shape)) {
    throw damaged(concat(array.file, " does not start with the header for ", array.type.name(),
                         " of shape [", listed(array.shape), "]"));
  }
  return std::move(file.descriptor);
}

InputError Folder::damaged(std::string_view reason) const {
  return InputError{concat("the store ", path_.native(), " is damaged: ", reason,
                           ". Restore it from a copy, or make it again")};
}

fs::filesystem_error Folder::refusal(std::string_view file) const {
  const int number = errno;
  return error_at(path_ / file, number);
}

Folder::File Folder::open_file(const std::string& name) const {
  // A link could lead outside the store, and a pipe would block.
  Descriptor file(
      ::openat(folder_.get(), name.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  if (file.get() < 0 && errno == ENOENT) throw damaged(name + " is missing");
  if (file.get() < 0 && errno == ELOOP) throw damaged(name + " is a symbolic link");
  struct stat status {};
  if (file.get() < 0 || ::fstat(file.get(), &status) != 0) throw refusal(name);
  if (!S_ISREG(status.st_mode)) throw damaged(name + " is not a regular file");
  return {std::move(file), status.st_size};
}

std::string Folder::read(const Descriptor& file, int64_t bytes, std::string_view name) const {
  std::string text(bytes, '\0');
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count = ::read(file.get(), &text[done], bytes - done);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw refusal(name);
    if (count == 0) throw damaged(concat(name, " was cut short while it was read"));
    done += count;
  }
  return text;
}

}  // namespace stoker::store
