"""Checks the Stoker in this environment: `python installed.py WITH_CUDA GRAPH`."""

import json
import re
import struct
import subprocess
import sys
from pathlib import Path

import torch

import stoker
from stoker._native import engine

with_cuda, graph = sys.argv[1] == "True", sys.argv[2]
native = Path(engine.__file__).parent
assert native.is_relative_to(sys.prefix) and (native / "engine/core.pyi").exists(), native
assert engine.core.built_with_cuda() == with_cuda

# Nothing is loaded from the toolkit, and every group of kernels has PTX for GPUs yet to come.
FATBIN = re.compile(rb"\x50\xed\x55\xba\x01\x00\x10\x00(.{8})", re.DOTALL)
PTX, groups = 1, 0
for module in native.glob("*.so"):
    linked = subprocess.check_output(["readelf", "--dynamic", module], text=True)
    assert not re.search(r"libcu|libnv|RPATH|RUNPATH", linked), linked
    image = module.read_bytes()
    for header in FATBIN.finditer(image):
        entry, end, kinds = header.end(), header.end() + int.from_bytes(header[1], "little"), set()
        while entry < end:
            kind, _, header_bytes, code_bytes = struct.unpack_from("<HHIQ", image, entry)
            kinds.add(kind)
            entry += header_bytes + code_bytes
        assert PTX in kinds, module
        groups += 1
assert bool(groups) == with_cuda

# A step runs on Stoker's own kernels.
ring = torch.stack([torch.arange(64), torch.arange(64).roll(1)])
with torch.profiler.profile() as profile:
    stoker.nn.SAGEConv(8, 8)(torch.rand(64, 8), ring).sum().backward()
assert any(event.name.startswith("stoker::") for event in profile.events())

command = [Path(sys.executable).with_name("stoker"), "train", graph, "--json"]
accuracy = json.loads(subprocess.check_output(command))["test_accuracy"]
assert accuracy > 0.78, accuracy
print(f"stoker train {graph}: test accuracy {accuracy:.3f}")
