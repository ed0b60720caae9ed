#include "arrays.h"
#include "layers/parts.h"

NB_MODULE(layers, m) {
  using namespace stoker::bindings;
  translate_errors();
  bind_layers(m);
  bind_optim(m);
}
