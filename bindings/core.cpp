#include <nanobind/stl/string.h>

#include "arrays.h"
#include "core/threads.h"

NB_MODULE(core, m) {
  using namespace stoker;
  bindings::translate_errors();
  m.attr("HOST_DEVICE") = kHostDevice;
  m.def("usable_cores", &usable_cores);
  m.def("built_with_cuda", &built_with_cuda);
  m.def("why_no_kernels", &why_no_kernels, nb::arg("device"));
}
