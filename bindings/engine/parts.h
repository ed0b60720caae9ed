// The submodules of `engine`, a file each.
#pragma once

#include <nanobind/nanobind.h>

namespace stoker::bindings {

void bind_core(nanobind::module_& m);
void bind_graph(nanobind::module_& m);
void bind_store(nanobind::module_& m);
void bind_table(nanobind::module_& m);
void bind_loader(nanobind::module_& m);
void bind_exchange(nanobind::module_& m);
void bind_lists(nanobind::module_& m);
void bind_collate(nanobind::module_& m);
void bind_negatives(nanobind::module_& m);
void bind_sharing(nanobind::module_& m);
void bind_synthetic(nanobind::module_& m);
void bind_importing(nanobind::module_& m);
void bind_partition(nanobind::module_& m);

}  // namespace stoker::bindings
