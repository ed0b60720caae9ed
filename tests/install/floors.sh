#!/usr/bin/env bash
# Builds Stoker with the oldest version of each package that pyproject.toml allows, and runs the
# Python tests on them. It leaves CUDA out, so this is also the build of a machine without nvcc.
set -euo pipefail
cd "$(dirname "$0")/../.."
env=$PWD/build/floors
[[ -x $env/bin/python ]] || "${PYTHON:-python3}" -m venv "$env"
export PATH=$env/bin:$PATH

python - >"$env/floors.txt" <<'PYTHON'
import tomllib

with open("pyproject.toml", "rb") as file:
    project = tomllib.load(file)
groups = project["dependency-groups"]
for requirement in project["project"]["dependencies"] + groups["build"] + groups["test"]:
    print(requirement.replace(">=", "=="))
PYTHON
python -m pip install --quiet --requirement "$env/floors.txt"
python -m pip install --quiet --no-build-isolation --no-deps . \
  --config-settings=build-dir="$env/cmake" --config-settings=cmake.define.STOKER_CUDA=OFF
tests/python/run python
