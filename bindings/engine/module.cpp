#include "arrays.h"
#include "engine/parts.h"

NB_MODULE(engine, m) {  // NOLINT(performance-unnecessary-value-param): nanobind's signature.
  using namespace stoker::bindings;
  translate_errors();
  const auto add = [&m](const char* name, void (*bind)(nb::module_&)) {
    nb::module_ part = m.def_submodule(name);
    bind(part);
  };
  // A part comes after those whose types it takes.
  add("core", bind_core);
  add("graph", bind_graph);
  add("store", bind_store);
  add("table", bind_table);
  add("loader", bind_loader);
  add("exchange", bind_exchange);
  add("lists", bind_lists);
  add("collate", bind_collate);
  add("negatives", bind_negatives);
  add("sharing", bind_sharing);
  add("synthetic", bind_synthetic);
  add("importing", bind_importing);
  add("partition", bind_partition);
}
