"""Times the cases of one suite on both runtimes."""

import sys
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from statistics import geometric_mean, median

from programs import BenchError, Program, Runtime, Workspace

# The value says whether the suite is pinned to one core.
APPLICATION_SUITES = {"applications": False, "applications-pinned": True}
MICROBENCHMARK_SOURCES = {
    "overhead": "overhead.c",
    "features": "features.c",
    "routines": "routines.c",
    "patterns": "patterns.cpp",
    "tasks": "tasks.c",
}
NAMES = [*APPLICATION_SUITES, *MICROBENCHMARK_SOURCES]
FLOOR_SOURCES = {"overhead": "floor.c"}
PROCESS_START = "process_start"

# A case that has taken this many seconds gets no more than this many pairs.
PAIR_LIMITS = ((1.5, 3), (8.0, 1))


@dataclass(frozen=True)
class Timing:
    """Median nanoseconds for one iteration. `stock` is None for a case that stock cannot run."""

    case: str
    offramp: float
    stock: float | None
    speedup: float | None
    floor: float | None


@dataclass
class Suite:
    name: str
    # The lowest speed-up is first.
    timings: list[Timing] = field(default_factory=list)
    failed_cases: list[str] = field(default_factory=list)


def compute_mean_speedup(timings: Iterable[Timing]) -> float | None:
    speedups = [timing.speedup for timing in timings if timing.speedup is not None]
    return geometric_mean(speedups) if speedups else None


def get_sort_key(timing: Timing) -> float:
    return timing.speedup or float("inf")


def measure_nanoseconds(runtime: Runtime, program: Program, case: str) -> float:
    if case == PROCESS_START:
        return runtime.measure_process_nanoseconds(program, case)
    return runtime.measure_case(program, case)


def measure_pairs(
    workspace: Workspace, program: Program, case: str, pair_count: int, floor_program: Program | None, has_stock: bool
) -> Timing:
    """Alternate between the runtimes. If stock fails, offramp continues alone; if offramp fails, this raises."""
    offramp: list[float] = []
    stock: list[float] = []
    floor: list[float] = []
    start_time = time.monotonic()
    while len(offramp) < pair_count:
        offramp.append(measure_nanoseconds(workspace.offramp, program, case))
        try:
            if has_stock:
                stock.append(measure_nanoseconds(workspace.stock, program, case))
        except BenchError as error:
            print(f"warning: {error}", file=sys.stderr)
            has_stock = False
        if floor_program:
            floor.append(measure_nanoseconds(workspace.stock, floor_program, case))
        elapsed = time.monotonic() - start_time
        pair_count = min([pair_count, *(limit for seconds, limit in PAIR_LIMITS if elapsed > seconds)])
    speedup = median(a / b for a, b in zip(stock, offramp, strict=True)) if has_stock else None
    return Timing(
        case, median(offramp), median(stock) if has_stock else None, speedup, median(floor) if floor else None
    )


def measure_suite(workspace: Workspace, name: str, patterns: Sequence[str], pair_count: int) -> Suite | None:
    """Time the cases that match a pattern, or all if there is none. A failing case does not stop the rest."""
    if name in APPLICATION_SUITES:
        programs = workspace.build_applications(is_pinned=APPLICATION_SUITES[name])
    else:
        programs = [workspace.build_microbenchmark(MICROBENCHMARK_SOURCES[name])]
    floor_program = (
        workspace.build_microbenchmark(FLOOR_SOURCES[name], offload=False) if name in FLOOR_SOURCES else None
    )
    suite = Suite(name)
    for program in programs:
        listing = workspace.stock.run_program(program, "--list").splitlines()
        if name == "overhead":
            listing.append(PROCESS_START)
        for case, *attributes in map(str.split, listing):
            has_stock = "offramp-only" not in attributes
            is_selected = not patterns or any(fnmatchcase(case, pattern) for pattern in patterns)
            if not is_selected or (workspace.library_is_stock and not has_stock):
                continue
            try:
                suite.timings.append(measure_pairs(workspace, program, case, pair_count, floor_program, has_stock))
            except BenchError as error:
                print(f"error: {error}", file=sys.stderr)
                suite.failed_cases.append(case)
    suite.timings.sort(key=get_sort_key)
    return suite if suite.timings or suite.failed_cases else None
