"""Pinning goes through the CUDA driver, so these tests give a process a stand-in for it."""

import os
import subprocess
import sys

import pytest

DRIVER = r"""
#include <cstdio>
#include <cstdlib>
#include <set>
static int depth;
static std::set<void*> locked;
extern "C" {
int cuInit(unsigned) { return 0; }
int cuDeviceGet(int* device, int ordinal) { *device = ordinal; return ordinal == 1 ? 0 : 101; }
int cuDevicePrimaryCtxRetain(void** context, int) { *context = &depth; return 0; }
int cuCtxPushCurrent_v2(void*) { ++depth; return 0; }
int cuCtxSynchronize() { return 0; }
int cuCtxPopCurrent_v2(void**) { --depth; return 0; }
int cuMemHostRegister_v2(void* data, size_t, unsigned flags) {
  dprintf(1, "lock(%d,%u) ", depth, flags);
  return locked.insert(data).second ? 0 : 712;
}
int cuMemHostGetDevicePointer_v2(char** device, char* host, unsigned) {
  *device = host + atoi(getenv("SHIFT"));
  return 0;
}
int cuMemHostUnregister(void* data) { dprintf(1, "unlock(%zu) ", locked.erase(data)); return 0; }
}
"""

PROGRAM = """
from stoker._native import core
pool = core.BufferPool(1)
for _ in range(3):
    pool.acquire(5000)
del pool
for device in (1, 0):
    print(core.allocate_for_device(64, device) is not None, end=" ", flush=True)
"""


@pytest.mark.parametrize(("shift", "readable"), [("0", True), ("4096", False)])
def test_blocks_are_locked_once_and_unlocked(tmp_path, shift, readable):
    compile_it = ["c++", "-shared", "-fPIC", "-x", "c++", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(compile_it, input=DRIVER, text=True, check=True)
    variables = {**os.environ, "LD_LIBRARY_PATH": str(tmp_path), "SHIFT": shift}
    output = subprocess.check_output([sys.executable, "-c", PROGRAM], env=variables, text=True)
    assert output.split() == ["lock(1,3)", "unlock(1)"] * 2 + [str(readable), "False"]
