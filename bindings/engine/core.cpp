#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>

#include "arrays.h"
#include "core/cores.h"
#include "core/paging.h"
#include "core/simd_width.h"
#include "engine/bus_errors.h"
#include "engine/parts.h"

void stoker::bindings::bind_core(nb::module_& m) {
  using namespace nb::literals;
  m.attr("HOST_DEVICE") = kHostDevice;
  m.def("usable_cores", &usable_cores);
  m.def("has_bfloat16_unit", [] { return bfloat16_unit() != BFloat16Unit::kNone; });
  m.def("report_bus_errors", &report_bus_errors, "descriptor"_a);
  m.def("built_with_cuda", &built_with_cuda);
  m.def("why_no_kernels", &why_no_kernels, "device"_a);
  m.def(
      "allocate", [](int64_t size) { return bytes_of(Buffer(size)); }, "size"_a);
  m.def(
      "allocate_for_device",
      [](int64_t size, int device) -> std::optional<Bytes> {
        Buffer buffer(size, device);
        if (!buffer.device_readable()) return {};
        return bytes_of(std::move(buffer));
      },
      "size"_a, "device"_a);
  m.def(
      "prefer_huge_pages",
      [](uintptr_t address, int64_t size, bool load) {
        prefer_huge_pages({reinterpret_cast<const std::byte*>(address), static_cast<size_t>(size)},
                          load);
      },
      "address"_a, "size"_a, "load"_a, nb::call_guard<nb::gil_scoped_release>());
  m.def(
      "page_singly",
      [](uintptr_t address, int64_t size) {
        page_singly({reinterpret_cast<const std::byte*>(address), static_cast<size_t>(size)});
      },
      "address"_a, "size"_a, nb::call_guard<nb::gil_scoped_release>());
  nb::class_<BufferPool>(m, "BufferPool", nb::is_weak_referenceable())
      .def(nb::new_(&BufferPool::create), "pin_for_device"_a = Buffer::kPageable)
      .def(
          "acquire", [](BufferPool& pool, int64_t size) { return bytes_of(pool.acquire(size)); },
          "size"_a)
      .def("keep", &BufferPool::keep, "blocks"_a);
}
