#!/usr/bin/env bash
# Installs Stoker in each way that users do, and runs it outside the checkout: from a wheel, from a
# git URL with CUDA switched off, and as a CMake package. The git URL holds the last commit.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
python=$root/.venv/bin/python
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# A new environment that borrows the dependencies, which are gigabytes, but not Stoker itself.
install_and_train() {
  local name=$1 with_cuda=$2
  shift 2
  "$python" -m venv --without-pip "$name"
  "$python" -c 'import site; print(site.getsitepackages()[0])' \
    >"$("$name/bin/python" -c 'import site; print(site.getsitepackages()[0])')/borrowed.pth"
  "$name/bin/python" -m pip install --quiet --no-deps --ignore-installed "$@"
  "$name/bin/python" - "$with_cuda" <<'PYTHON'
import sys
from pathlib import Path
from stoker._native import core
assert Path(core.__file__).is_relative_to(sys.prefix), core.__file__
assert Path(core.__file__).with_name("core.pyi").exists()
assert str(core.built_with_cuda()) == sys.argv[1]
PYTHON
  "$name/bin/stoker" train demo --epochs 2 --json |
    "$python" -c 'import json, sys; assert json.load(sys.stdin)["test_accuracy"] > 0.5'
}

"$python" -m pip wheel --quiet --no-deps --wheel-dir wheels "$root"
install_and_train from-wheel "$(command -v nvcc >/dev/null && echo True || echo False)" wheels/*.whl
install_and_train from-git False --config-settings=cmake.define.STOKER_CUDA=OFF "git+file://$root"

cmake -S "$root" -B library --log-level=WARNING
cmake --build library >/dev/null
cmake --install library --prefix prefix >/dev/null
cmake -S "$root/examples/cpp" -B example --log-level=WARNING -DCMAKE_PREFIX_PATH="$work/prefix"
cmake --build example >/dev/null
diff <(example/sample_ring) - <<'EXPECTED'
batch 0: 5 5.5 4.5 6 4
batch 1: 0 250 0.5 499.5 250.5 249.5 1 499 251 249
EXPECTED
echo "Every kind of installation works."
