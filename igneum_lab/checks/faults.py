"""Faults to plant in kernel text, which prove that the checks can fail; and the sanitizers, which find some of them."""

import re
import shutil
import tempfile
from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..backends.device import Device
from ..backends.protocol import DeviceError, Shortcut
from ..backends.self_test import self_test_program
from ..common.threads import each
from ..design.dataset import Dataset
from ..design.design import Design
from ..design.program import Instruction, Program, ProgramBatch
from ..designs.igneum import IGNEUM, OPS
from . import edge, fuzz, memory, randomness
from .bisect import bisect
from .cases import Case, aimed, expect_warps, shrunk_to, verdicts
from .sandbox import Sandbox


def with_every_op(program: Program) -> Program:
    """The program, with an instruction for each op that it lacks, such as a new one of weight 0."""
    lacking = [op for op in program.machine.ops if op not in program.op_mix]
    if not program.machine.plain:
        first = [Instruction(op, dst=0, src=program.machine.registers - 1, rot=3) for op in lacking]
        return replace(program, instructions=[*first, *program.instructions])
    last = []
    for op in lacking:
        last += [Instruction(op, dst=3, src=1, src2=2, rot=3), Instruction("add", dst=0, src=3)]  # r0 keeps its result
    return replace(program, instructions=[*program.instructions, *last]) if last else program


def victim(design: Design) -> Program:
    """A program with each of the design's ops. Igneum's generator draws it where it can, since that uses most."""
    if not design.machine.plain:
        return with_every_op(replace(design.program("faults/0"), iterations=min(design.iterations, 2)))
    drawn = IGNEUM.replace(wide_frac=40, registers=design.registers).program("faults/0")
    if design.machine == IGNEUM.machine:
        return with_every_op(drawn)
    complete = with_every_op(replace(drawn, design=design))
    return replace(complete, instructions=[*complete.instructions, *edge.into_the_hash(design, 0)])


DATASET = Dataset(log2_words=14, cache_log2_words=12)
PROGRAM = victim(IGNEUM)
_NONCES = 2**12


@dataclass(frozen=True)
class Fault:
    """A substitution in kernel text."""

    pattern: str
    replacement: str
    op: str | None = None  # the op that a bisect should name
    backends: tuple[str, ...] = ("cuda", "opencl")
    exchange: str | None = None

    def __call__(self, source: str) -> str:
        return re.sub(self.pattern, self.replacement, source, flags=re.M)


def _wrong_in_one_lane(op: str) -> Fault:
    return Fault(rf"(r\d+(?:\[h\])? = )([^;]*);(  // \d+ {op})$", r"\1(\2) ^ (u32)(lane == 5u);\3", op)


FAULTS = {
    **{f"wrong {op}": _wrong_in_one_lane(op) for op in OPS},
    "select arms swapped": Fault(r"\? (0x\w+) : (0x\w+)(.*  // \d+ add)$", r"? \2 : \1\3", "add"),
    "missing mask": Fault(r"DATASET\((r\d+) & mask\)", r"DATASET(\1)"),
    "missing barrier": Fault(
        r"(slots\[LOCAL_ID\] = x;\n) +BARRIER\(\);\n", r"\1", backends=("opencl",), exchange="local"
    ),
    # Oclgrind sees this race between a store and an atomic, and compute-sanitizer does not.
    "missing barrier in the tally": Fault(r"(129u.* counts\[i\] = 0u;\n) +BARRIER\(\);\n", r"\1", backends=("opencl",)),
    "missing barrier in the sorting miner": Fault(r" +BARRIER\(\);\n( +const u32 queued)", r"\1", backends=("cuda",)),
    "wrong shuffle width": Fault(r"^(#define LANE_XOR\(x, m\) .*x, )m\b", r"\1(m) & 15u"),
    "unwritten lane": Fault(r"out\[THREAD\] = fold", r"if (lane != 17u) \g<0>"),
    "flipped dataset word": Fault(r"mh_store_line\(dataset", r"s[9] ^= (u32)(t == 777u) << 13; \g<0>"),
}


def faults_of(design: Design) -> dict[str, Fault]:
    """The faults that this design's kernels have a place for."""
    machine = design.machine
    faults = {f"wrong {op}": _wrong_in_one_lane(op) for op in machine.ops}
    anywhere = ("missing barrier in the tally", "unwritten lane", "flipped dataset word")
    faults |= FAULTS if machine.plain else {name: FAULTS[name] for name in anywhere}
    if machine.line_words:
        faults["missing mask in a line load"] = Fault(r"(FOLD_LINE\(\w+, r\d+) & mask\)", r"\1)")
    if any(op.loads and not op.built_in for op in machine.ops.values()):
        faults["missing bound on a page"] = Fault(r"\(page\) % \d+u", "(page)")
    if machine.table_words:
        faults["wrong word in the table"] = Fault(r"table\[first \+ i\] = words\[i\]", r"\g<0> ^ (u32)(i == 1u)")
    if machine.lanes > 1:
        faults["wrong lane"] = Fault(r"^(#define FROM_LANE\(x, n\) LANE_AT\(x, )n", r"\1(n) | 1u")
        faults["missing barrier"] = FAULTS["missing barrier"]
    read = machine.start.uses | machine.finish.inlined.computing(machine.finish.inlined.outputs[:2]).uses
    if "header" in read:
        faults["header ignored"] = Fault(rf"\bjob\[(?!{machine.header_words}\])\d+\]", "0u")
    if "nonce_high" in read:
        faults["high half ignored"] = Fault(rf"\bjob\[{machine.header_words}\]", "0u")
    return faults


def plant(
    sandbox: Sandbox, name: str, *, sanitizers: bool = True, only: Container[str] | None = None, design: Design = IGNEUM
) -> dict[str, Any]:
    """Plant one of a design's faults, and say which checks, of all or of `only`, catch it. None means not run."""
    fault, program, dataset = faults_of(design)[name], victim(design), replace(DATASET, design=design)
    sandbox.patch, sandbox.exchange = fault, fault.exchange
    fuzzed = design.replace(wide_frac=40) if design.portable else design
    checks = {
        "self-test": [Case("", "", _self_test, (self_test_program(design), dataset))],
        "dataset": memory.dataset_cases(dataset)[::2],
        "fuzz": fuzz.cases(fuzz.prototype_stream(fuzz.DEFAULT_FUZZ_SEED, 2, fuzzed), dataset),
        "edge": _likeliest_first(edge.cases(dataset, design), name),
        "stats": randomness.cases([program], dataset, _NONCES),
        "determinism": memory.determinism_cases(program, dataset, _NONCES)[1:3],
        "memcheck": memory.memcheck_cases(program, dataset, _NONCES),
    }
    row: dict[str, Any] = {"fault": name} | dict.fromkeys(checks)
    for check in (check for check in checks if only is None or check in only):
        row[check] = any(verdict["blame"] == "device" for verdict in verdicts(sandbox, checks[check]))
    rows = sanitize(sandbox.name, fault, design) if sanitizers and name.startswith("missing") else []
    tools = [r["passed"] for r in rows if r["passed"] is not None]
    row["sanitizer"] = not all(tools) if tools else None
    row["caught"] = any(row[check] for check in (*checks, "sanitizer"))
    if fault.op:
        planted = next(index for index, i in enumerate(program.instructions) if i.op == fault.op)
        row |= {"planted_at": planted, "bisect_names": bisect(program, dataset, sandbox, shrink=False).instruction}
    return row


def _likeliest_first(cases: Iterable[Case], fault: str) -> list[Case]:
    """A check stops at its first failure, so the cases that are named after the fault's op save compiles."""
    op = fault.split()[1].replace("shuffle", "shfl")
    return sorted(cases, key=lambda case: op not in case.name.split())


def _self_test(device: Device, program: Program, dataset: Dataset) -> str:
    expect_warps(device, aimed(device, program, dataset), [0xFFFFFFD7])
    return ""


def sanitize(device: str, patch: Callable[[str], str] = str, design: Design = IGNEUM) -> list[dict[str, Any]]:
    """A row for each tool that suits the device. `passed` is None where the tool is not installed."""
    if device.startswith("cuda"):
        commands = [["compute-sanitizer", "--tool", tool, "--log-file"] for tool in ("memcheck", "racecheck")]
    else:  # Oclgrind is a device of its own, so it serves cpu and any OpenCL device alike
        unoptimised = ["--build-options", "-O0"]  # it does not know the intrinsic that a rotation is optimised into
        device, commands = "opencl:0", [["oclgrind", *unoptimised, "--data-races", "--uniform-writes", "--log"]]

    def row(command: list[str]) -> dict[str, Any]:
        passed, detail = (
            _under(command, device, patch, design) if shutil.which(command[0]) else (None, "not run: not installed")
        )
        name = " ".join(command[:3:2]) if device.startswith("cuda") else command[0]
        blame = "device" if passed is False else ""
        return {"check": "sanitizer", "case": name, "passed": passed, "blame": blame, "detail": detail}

    return each(row, commands)


def _under(command: list[str], device: str, patch: Callable[[str], str], design: Design) -> tuple[bool | None, str]:
    with tempfile.TemporaryDirectory() as folder:
        log, ran = Path(folder, "log"), None
        log.touch()
        with Sandbox(device, patch=patch, wrapper=[*command, str(log)]) as sandbox, suppress(DeviceError):
            ran = sandbox.call(_every_kernel, design)
        report = log.read_text(errors="replace")
    if "Device not supported" in report or (ran and command[0] == "oclgrind" and "Oclgrind" not in ran):
        return None, "not run: the tool cannot attach to this device"
    # Oclgrind exits with 0 whatever it finds, so the log is the verdict.
    findings = re.sub(
        r"^=+ (COMPUTE-SANITIZER|ERROR SUMMARY: 0 .*|RACECHECK SUMMARY: 0 .*)$", "", report, flags=re.M
    ).strip()
    return (False, findings[:800] or "the kernels crashed") if findings or not ran else (True, f"no findings in {ran}")


def _every_kernel(device: Device, design: Design) -> str:
    program, names = self_test_program(design), ["build", "hash", "tally", "search", "trace", "shortcut"]
    dataset = shrunk_to(8, Dataset(cache_log2_words=10, item_rounds=2, design=design), program)
    miner = aimed(device, program, dataset, group=64)
    miner.hashes(0xFFFFFFE0, 128)
    miner.output.tally(128)
    miner.output.below(128, 2**63, 8)
    device.trace(program, dataset)
    device.hash_range(program, dataset, 0, 32, shortcut=Shortcut(0.5, keep_every=2 if design.cache_chain > 1 else 1))
    if design.machine.plain:
        names.append("census")
        device.census_rows(ProgramBatch.of([program]), dataset, np.zeros(1, np.uint32), 32, addresses=True)
    if design.machine.plain and device.backend == "cuda":
        names.append("sorting")
        device.hash_range(program, dataset, 0, 2**15, strategy="sorted")
    return f"the {', '.join(names[:-1])} and {names[-1]} kernels on {device.model}"
