// The parts of `layers`, a file each.
#pragma once

#include <nanobind/nanobind.h>

namespace stoker::bindings {

void bind_layers(nanobind::module_& m);
void bind_optim(nanobind::module_& m);

}  // namespace stoker::bindings
