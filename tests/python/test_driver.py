"""Pinning and sharing go through the CUDA driver, so these tests give a process a stand-in."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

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
int cuCtxSynchronize() { return dprintf(1, "wait ") < 0; }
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
from stoker._native.engine import core
pool = core.BufferPool(1)
for _ in range(3):
    pool.acquire(5000)
del pool
for device in (1, 0):
    print(core.allocate_for_device(64, device) is not None, end=" ", flush=True)
"""


FORKER = """
import os
from stoker._native.engine import core
table, staging = core.allocate_for_device(5 << 20, 1), core.BufferPool(1).acquire(5 << 20)
table[:] = staging[:] = 1
hear, tell = os.pipe()
if os.fork() == 0:
    os.read(hear, 1)
    print(table[0], table[-1], staging.max(), flush=True)
    os._exit(0)
table[-1] = 2
os.write(tell, b".")
os.wait()
print(staging.min(), flush=True)
"""


@pytest.fixture(scope="module")
def run_with_driver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    compile_it = ["c++", "-shared", "-fPIC", "-x", "c++", "-", "-o", folder / "libcuda.so.1"]
    subprocess.run(compile_it, input=DRIVER, text=True, check=True)

    def run(program, shift="0"):
        variables = {**os.environ, "LD_LIBRARY_PATH": str(folder), "SHIFT": shift}
        command = sys.executable, "-c", program
        return subprocess.check_output(command, env=variables, text=True).split()

    return run


@pytest.mark.parametrize(("shift", "readable"), [("0", True), ("4096", False)])
def test_blocks_are_locked_once_and_unlocked(run_with_driver, shift, readable):
    pooled, table = ["lock(1,3)", "unlock(1)"], ["lock(1,3)", "wait", "unlock(1)"]
    assert run_with_driver(PROGRAM, shift) == [*pooled, *table, str(readable), "False"]


def test_a_fork_copies_no_pinned_page(run_with_driver):
    *in_child, in_parent = filter(str.isdigit, run_with_driver(FORKER))
    # The child reads the parent's very table, and has none of its staging buffer.
    assert (in_child, in_parent) == (["1", "2", "0"], "1")


# Virtual memory made of memfds, with the signatures and types of NVIDIA's own header.
VIRTUAL_MEMORY = r"""
#include <cuda.h>
#include <sys/mman.h>
#include <unistd.h>
#define REQUIRE(holds) return (holds) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE
static bool is_gpu_1(CUmemLocation at) {
  return at.type == CU_MEM_LOCATION_TYPE_DEVICE && at.id == 1;
}
constexpr auto kDescriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t size,
                     const CUmemAllocationProp* p, unsigned long long flags) {
  REQUIRE(ftruncate(*handle = memfd_create("gpu", 0), size) == 0 && is_gpu_1(p->location) &&
          p->type == CU_MEM_ALLOCATION_TYPE_PINNED && p->requestedHandleTypes == kDescriptor &&
          !p->win32HandleMetaData && !p->allocFlags.usage && !flags && sizeof *p == 32);
}
CUresult cuMemExportToShareableHandle(void* out, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long) {
  REQUIRE((*(int*)out = dup(handle)) >= 0 && type == kDescriptor);
}
CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* handle, void* piece,
                                        CUmemAllocationHandleType type) {
  REQUIRE(int(*handle = dup((long)piece)) >= 0 && type == kDescriptor);
}
CUresult cuMemRelease(CUmemGenericAllocationHandle handle) { REQUIRE(close(handle) == 0); }
CUresult cuMemAddressReserve(CUdeviceptr* at, size_t size, size_t, CUdeviceptr,
                             unsigned long long) {
  REQUIRE((*at = (CUdeviceptr)mmap(0, size, 0, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) != -1ULL);
}
CUresult cuMemMap(CUdeviceptr at, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long) {
  REQUIRE(mmap((void*)at, size, 0, MAP_SHARED | MAP_FIXED, handle, offset) != MAP_FAILED);
}
CUresult cuMemSetAccess(CUdeviceptr at, size_t size, const CUmemAccessDesc* access, size_t count) {
  REQUIRE(count == 1 && is_gpu_1(access->location) &&
          access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE && !mprotect((void*)at, size, 3));
}
CUresult cuMemAddressFree(CUdeviceptr at, size_t size) { REQUIRE(munmap((void*)at, size) == 0); }
"""

SHARER = r"""
#include <cstdio>
#include <unistd.h>
#include "table/shared_range.h"
using namespace stoker;
int main() {
  constexpr int64_t size = kPieceGranularity;
  const int a = make_device_piece(size, 1), b = make_device_piece(size, 1);
  const int forwards[] = {a, b}, backwards[] = {b, a};
  const auto one = map_device_pieces(forwards, size, 1);
  const auto other = map_device_pieces(backwards, size, 1);
  close(a), close(b);
  one.data.get()[size + 5] = std::byte{7};
  printf("%d, and the next descriptor is %d", int(other.data.get()[5]), dup(0));
}
"""


@pytest.mark.skipif(not shutil.which("nvcc"), reason="cuda.h comes with the CUDA toolkit")
def test_device_pieces_map_side_by_side_and_leak_no_handle(tmp_path):
    root, toolkit = Path(__file__).parents[2], Path(shutil.which("nvcc")).parents[1]
    compiler = ["c++", "-std=c++20", f"-I{toolkit}/include", f"-I{root}/include", f"-I{root}/src"]
    contexts = DRIVER[: DRIVER.index("int cuMemHostRegister")] + "}"
    (tmp_path / "contexts.cpp").write_text(contexts)
    library = ["-shared", "-fPIC", tmp_path / "contexts.cpp", "-o", tmp_path / "libcuda.so.1"]
    sources = [
        root / "src" / f"{name}.cpp"
        for name in ("table/shared_device", "core/page_lock", "core/paging", "core/buffer")
    ]
    for options, text in (
        (library, VIRTUAL_MEMORY),
        ([*sources, "-o", tmp_path / "sharer"], SHARER),
    ):
        subprocess.run([*compiler, *options, "-x", "c++", "-"], input=text, text=True, check=True)
    variables = {"LD_LIBRARY_PATH": str(tmp_path)}
    output = subprocess.check_output(tmp_path / "sharer", env=variables, input="", text=True)
    assert output.replace("wait ", "") == "7, and the next descriptor is 3"
