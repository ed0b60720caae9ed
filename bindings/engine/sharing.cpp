#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "engine/parts.h"
#include "table/shared_range.h"

namespace stoker::bindings {
namespace {

// A tensor of the range's bytes, and whether the GPU can read them.
auto tensor_of(const SharedRange& range, size_t size, int device_type, int device) {
  using Owner = std::shared_ptr<std::byte>;
  const nb::capsule owner(new Owner(range.data),
                          [](void* held) noexcept { delete static_cast<Owner*>(held); });
  const nb::ndarray<nb::pytorch, uint8_t> bytes(range.data.get(), {size}, owner, {},
                                                nb::dtype<uint8_t>(), device_type, device);
  return std::pair(bytes, range.device_readable);
}

}  // namespace
}  // namespace stoker::bindings

void stoker::bindings::bind_sharing(nb::module_& m) {
  using namespace nb::literals;
  m.attr("PIECE_GRANULARITY") = kPieceGranularity;
  m.def("make_host_piece", &make_host_piece, "bytes"_a);
  m.def("make_device_piece", &make_device_piece, "bytes"_a, "device"_a);
  m.def(
      "map_host_pieces",
      [](const std::vector<int>& pieces, int64_t bytes, int device) {
        return tensor_of(map_host_pieces(pieces, bytes, device), pieces.size() * bytes,
                         nb::device::cpu::value, 0);
      },
      "pieces"_a, "piece_bytes"_a, "pin_for_device"_a = Buffer::kPageable);
  m.def(
      "map_device_pieces",
      [](const std::vector<int>& pieces, int64_t bytes, int device) {
        return tensor_of(map_device_pieces(pieces, bytes, device), pieces.size() * bytes,
                         nb::device::cuda::value, device);
      },
      "pieces"_a, "piece_bytes"_a, "device"_a);
}
