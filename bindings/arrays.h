// Conversions that the modules share. Arrays cross by DLPack, so they may be torch's or NumPy's.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstdint>
#include <optional>
#include <span>
#include <system_error>
#include <utility>

#include "stoker/buffer.h"
#include "stoker/csc.h"
#include "stoker/error.h"
#include "stoker/stream.h"

namespace nb = nanobind;

namespace stoker::bindings {

// Contiguous arrays on any device. Mark an argument that is written, or kept beyond the call, with
// `.noconvert()`: nanobind would otherwise pass a converted copy.
template <class T>
using Array = nb::ndarray<T, nb::c_contig>;
using AnyArray = nb::ndarray<nb::ro, nb::c_contig>;

template <class T>
using HostArray = nb::ndarray<T, nb::c_contig, nb::device::cpu>;

template <class T, class... Traits>
std::span<T> span_of(const nb::ndarray<T, Traits...>& array) {
  return {array.data(), array.size()};
}

// Empty for None.
template <class T, class... Traits>
std::span<T> span_of(const std::optional<nb::ndarray<T, Traits...>>& array) {
  return array ? span_of(*array) : std::span<T>();
}

inline Ids ids_of(const AnyArray& array) {
  if (array.dtype() == nb::dtype<int32_t>()) return static_cast<const int32_t*>(array.data());
  if (array.dtype() == nb::dtype<int64_t>()) return static_cast<const int64_t*>(array.data());
  throw InputError("ids must be int32 or int64");
}

using Where = std::optional<std::pair<int, uintptr_t>>;  // A device and stream, or the CPU.

// From a device's index and `torch.cuda.Stream.cuda_stream`.
inline Stream stream_of(int device, uintptr_t handle) {
  return {device, reinterpret_cast<void*>(handle)};
}

// A NumPy array of bytes that owns the buffer.
using Bytes = nb::ndarray<nb::numpy, uint8_t, nb::ndim<1>>;

inline Bytes bytes_of(Buffer buffer) {
  auto* const owned = new Buffer(std::move(buffer));
  const nb::capsule owner(owned, [](void* held) noexcept { delete static_cast<Buffer*>(held); });
  return Bytes(owned->data(), {static_cast<size_t>(owned->size())}, owner);
}

// Every module calls this: `InputError` becomes Python's, and `std::system_error` an `OSError`.
inline void translate_errors() {
  nb::set_leak_warnings(false);  // A script's globals may hold a loader until the very end.
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const InputError& error) {
      PyErr_SetString(nb::module_::import_("stoker.runtime.errors").attr("InputError").ptr(),
                      error.what());
    } catch (const std::system_error& error) {
      PyErr_SetObject(PyExc_OSError, nb::make_tuple(error.code().value(), error.what()).ptr());
    }
  });
}

}  // namespace stoker::bindings
