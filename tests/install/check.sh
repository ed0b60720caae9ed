#!/usr/bin/env bash
# Installs Stoker in each way that users do, with the system's own tools, and runs it outside the
# checkout: from a git URL, which holds the last commit, from a wheel, and as a CMake package.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
planetoid=$(realpath -m "${STOKER_TEST_DATA:-$root/../shared}/graphs/planetoid")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

without() { # prints PATH less the folders that the condition holds for
  local folder kept=()
  while IFS= read -r -d: folder; do
    "$@" "$folder" || kept+=("$folder")
  done <<<"$PATH:"
  (IFS=: && echo "${kept[*]}")
}
is_ours() { [[ $1 == "$root"/.venv/* ]]; }
has_nvcc() { [[ -x $1/nvcc ]]; }
PATH=$(without is_ours)
with_cuda=$(command -v nvcc >/dev/null && echo True || echo False)

if [[ -d $planetoid ]]; then
  cp -r --no-preserve=mode "$planetoid" data
  graph=cora
elif [[ -n ${CI:-} ]]; then
  echo "no real data at $planetoid" >&2 && exit 1
else
  echo "Training on the demo graph, since there is no Cora at $planetoid."
  graph=demo
fi

use_without_nvcc() (
  PATH=$(without has_nvcc)
  env/bin/python "$root/tests/install/installed.py" "$with_cuda" "$graph"
)

"${PYTHON:-python3}" -m venv env
SECONDS=0
env/bin/pip install --verbose "git+file://$root" >pip.log 2>&1 || { cat pip.log && exit 1; }
echo "pip install took $SECONDS s, its dependencies included."
grep "using CMake $(cmake --version | grep -oE '[0-9]+(\.[0-9]+)+')" pip.log
use_without_nvcc

env/bin/pip uninstall --quiet --yes stoker
SECONDS=0
env/bin/pip wheel --quiet --no-deps --wheel-dir wheels "$root"
echo "The wheel took $SECONDS s."
PATH=$(without has_nvcc) env/bin/pip install --quiet wheels/*.whl
cmp "$root/NOTICE" env/lib/python*/site-packages/stoker-*.dist-info/licenses/NOTICE
use_without_nvcc

cmake -S "$root" -B library --log-level=WARNING
cmake --build library >/dev/null
cmake --install library --prefix prefix >/dev/null
cmp "$root/NOTICE" prefix/share/doc/stoker/NOTICE
cmake -S "$root/examples/cpp" -B example --log-level=WARNING -DCMAKE_PREFIX_PATH="$work/prefix"
cmake --build example >/dev/null
diff <(example/sample_ring) - <<'EXPECTED'
batch 0: 5 5.5 4.5 6 4
batch 1: 0 250 0.5 499.5 250.5 249.5 1 499 251 249
EXPECTED

env/bin/stoker generate demo --out g.stoker >/dev/null
env/bin/python - >batches.txt <<'PYTHON'
import stoker

graph = stoker.open("g.stoker")
seeds = graph.to_pyg().train_mask
for b in stoker.NeighborLoader(graph, [15, 10], seeds, batch_size=1024, shuffle=True, seed=7):
    print(f"{b.batch_size} seeds, {b.num_nodes} nodes, {b.num_edges} edges, x[0][0] = {b.x[0, 0]:g}")
PYTHON
diff <(example/batches g.stoker) batches.txt

# Stoker's own library has none of torch in it; only the example links both.
[[ $(nm --demangle prefix/lib*/libstoker.a | grep -cE '\b(at|c10|torch)::') == 0 ]]
torch=$(echo "$work"/env/lib/python*/site-packages/torch)
cmake -S "$root/examples/cpp/libtorch" -B sage --log-level=WARNING \
  -DCMAKE_PREFIX_PATH="$work/prefix;$torch"
cmake --build sage >/dev/null
sage/train_sage g.stoker | awk '{ print } END { exit !($2 == "accuracy" && $3 > 0.8) }'
echo "Every kind of installation works."
