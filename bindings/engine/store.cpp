#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "engine/parts.h"
#include "store/checksum.h"
#include "store/folder.h"
#include "store/json.h"

namespace nb = nanobind;

namespace stoker::bindings {
namespace {

nb::bytes bytes_of(const std::string& text) {
  return nb::bytes(text.data(), text.size());
}

std::string_view view_of(const nb::bytes& bytes) {
  return {bytes.c_str(), bytes.size()};
}

// These errors name paths, which need not be UTF-8.
template <class Call>
auto naming_paths(const Call& call) {
  try {
    return call();
  } catch (const InputError& error) {
    const nb::object message = nb::steal(PyUnicode_DecodeFSDefault(error.what()));
    PyErr_SetObject(nb::module_::import_("stoker.runtime.errors").attr("InputError").ptr(),
                    message.ptr());
  } catch (const std::filesystem::filesystem_error& error) {
    errno = error.code().value();
    PyErr_SetFromErrnoWithFilename(PyExc_OSError, error.path1().c_str());
  }
  throw nb::python_error();
}

}  // namespace
}  // namespace stoker::bindings

void stoker::bindings::bind_store(nb::module_& m) {
  using namespace nb::literals;
  using store::Folder;
  m.attr("FORMAT") = std::string(store::kFormat);
  m.attr("MAX_PARTS") = store::kMostParts;
  m.attr("MAX_DEPTH") = store::kMostDepth;
  m.attr("DATA_OFFSET") = store::kDataOffset;
  m.def(
      "check_manifest", [](const nb::bytes& text) { store::parse_manifest(view_of(text)); },
      "text"_a);
  m.def(
      "manifest_checksum",
      [](const nb::bytes& text) { return store::manifest_checksum(view_of(text)); }, "text"_a);
  m.def(
      "npy_header",
      [](const std::string& dtype, const std::vector<int64_t>& shape) {
        return bytes_of(store::npy_header(store::type_named(dtype).value(), shape));
      },
      "dtype"_a, "shape"_a);
  m.def(
      "read_manifest",
      [](const std::filesystem::path& path) {
        return bytes_of(naming_paths([&] { return Folder(path, /*check_arrays=*/false).text(); }));
      },
      "path"_a);
  nb::class_<Folder>(m, "Folder")
      .def(
          "__init__",
          [](Folder* self, const std::filesystem::path& path) {
            naming_paths([&] { return new (self) Folder(path); });
          },
          "path"_a)
      .def("text", [](const Folder& folder) { return bytes_of(folder.text()); })
      .def(
          "open_array",
          [](const Folder& folder, const std::string& file) {
            const auto& arrays = folder.manifest().arrays;
            const auto found = std::ranges::find(arrays, file, &store::Array::file);
            if (found == arrays.end()) throw nb::key_error(file.c_str());
            return naming_paths([&] { return folder.open_array(*found).release(); });
          },
          "file"_a)
      .def(
          "refuse",
          [](const Folder& folder, const std::string& reason) {
            naming_paths([&] { throw folder.damaged(reason); });
          },
          "reason"_a);
}
