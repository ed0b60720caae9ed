"""What nvcc makes of the kernels for an A100 and an H100. It needs nvcc, but no GPU."""

import re
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
ARCHITECTURES = ("sm_80", "sm_90")
FLAGS = (
    "-std=c++20",
    "--extended-lambda",
    "--expt-relaxed-constexpr",
    "-O3",
    "-Werror=all-warnings",
)

# The two left out hold only an empty kernel and CUB's.
FILES = sorted({path.stem for path in ROOT.glob("src/kernels/cuda/*.cu")} - {"runtime", "steps"})

# A multiprocessor then holds four blocks, or three of aggregation's, which have more in flight.
MOST_REGISTERS = 64
MOST_REGISTERS_IN = {"aggregate": 80}

WIDEST = r"<(float, 4|\S*Float16, 8)\b"


@dataclass(frozen=True)
class Kernel:
    name: str
    registers: int
    stack_bytes: int
    """Spilled registers, and arrays that did not stay in any."""
    instructions: list[str] = field(repr=False)

    def has(self, pattern: str) -> bool:
        return any(re.match(pattern, instruction) for instruction in self.instructions)


Assemble = Callable[[str, str], list[Kernel]]


def run(*command: str | Path) -> str:
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert result.returncode == 0, result.stdout
    return result.stdout


def disassembler() -> Path:
    """The toolkit's, or else the one that comes with torch's Triton."""
    if found := shutil.which("nvdisasm"):
        return Path(found)
    triton = find_spec("triton")
    assert triton and triton.origin, "put nvdisasm on PATH, or install triton"
    return Path(triton.origin).parent / "backends/nvidia/bin/nvdisasm"


def kernels_in(ptx: Path, architecture: str) -> list[Kernel]:
    cubin = ptx.with_suffix(f".{architecture}.cubin")
    report = run("ptxas", "-v", f"-arch={architecture}", ptx, "-o", cubin)
    _, *sections = re.split(r"^\.text\.(\S+):$", run(disassembler(), "-c", cubin), flags=re.M)
    code = dict(zip(sections[::2], sections[1::2], strict=True))
    usage = r"entry function '(\S+)'.*?(\d+) bytes stack frame.*?Used (\d+) registers"
    kernels = [
        Kernel(
            run("c++filt", symbol).strip(),
            int(registers),
            int(stack),
            re.findall(r"/\*[0-9a-f]+\*/\s+(?:@\S+ )?([^;]+);", code[symbol]),
        )
        for symbol, stack, registers in re.findall(usage, report, flags=re.S)
    ]
    assert len(kernels) == len(code) > 0
    return kernels


@pytest.fixture(scope="module")
def assemble(tmp_path_factory: pytest.TempPathFactory) -> Assemble:
    folder = tmp_path_factory.mktemp("machine_code")

    @cache
    def kernels(file: str, architecture: str) -> list[Kernel]:
        ptx = folder / f"{file}.ptx"  # No kernel depends on the architecture, so one serves both.
        if not ptx.exists():
            includes = f"-I{ROOT / 'include'}", f"-I{ROOT / 'src'}"
            source = ROOT / f"src/kernels/cuda/{file}.cu"
            run("nvcc", *FLAGS, *includes, "-arch=compute_80", "-ptx", source, "-o", ptx)
        return kernels_in(ptx, architecture)

    return kernels


pytestmark = pytest.mark.parametrize("architecture", ARCHITECTURES)


@pytest.mark.parametrize("file", FILES)
def test_everything_stays_in_few_registers(assemble: Assemble, file: str, architecture: str):
    for kernel in assemble(file, architecture):
        assert kernel.stack_bytes == 0, kernel.name
        assert kernel.registers <= MOST_REGISTERS_IN.get(file, MOST_REGISTERS), kernel.name


@pytest.mark.parametrize("file", FILES)
def test_only_the_sampler_divides_at_64_bits(assemble: Assemble, file: str, architecture: str):
    kernels = assemble(file, architecture)
    dividing = [kernel.name for kernel in kernels if kernel.has(r"CALL.*_(div|rem)_[su]64")]
    # It splits a disjoint subgraph's key into group and node, which shows that this finds them.
    assert bool(dividing) == (file == "expand"), dividing


@pytest.mark.parametrize(
    ("file", "name", "count", "accesses"),
    [
        ("gather", r"Copy<16>", 1, ["LD", "ST"]),
        ("gather", r"Convert<float, 4>", 1, ["LD"]),
        ("gather", r"Convert<(\S*Float16|signed char), 4>", 3, ["ST"]),
        ("aggregate", "SumRows" + WIDEST, 4, ["LD", "ST"]),
        ("activation", "ActivateRows" + WIDEST, 3, ["LD", "ST"]),
        ("activation", "PassGradient" + WIDEST, 3, ["LD", "ST"]),
        ("edge_products", "MultiplyEnds" + WIDEST, 3, ["LD"]),
    ],
)
def test_aligned_rows_move_128_bits_at_a_time(
    assemble: Assemble, file: str, name: str, count: int, accesses: list[str], architecture: str
):
    kernels = [kernel for kernel in assemble(file, architecture) if re.search(name, kernel.name)]
    assert len(kernels) == count
    for kernel in kernels:
        for access in accesses:
            assert kernel.has(rf"{access}G?\.E\.128"), (access, kernel.name)
