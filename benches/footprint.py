"""Measures what a runtime costs apart from each operation's time: memory, start-up and scaling over threads."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

from programs import Runtime, Workspace

# A process lasts milliseconds, so its measurements are noisy and cheap to repeat.
STARTS_PER_PAIR = 5


@dataclass(frozen=True)
class Metric:
    name: str
    unit: str
    stock: float
    offramp: float


def measure_footprint(workspace: Workspace, pair_count: int) -> list[Metric]:
    program, host_program = (
        workspace.build_microbenchmark("footprint.c"),
        workspace.build_microbenchmark("footprint.c", offload=False),
    )
    overhead = workspace.build_microbenchmark("overhead.c")

    def measure_alternately(name: str, unit: str, run_count: int, sample: Callable[[Runtime], float]) -> Metric:
        samples = [(sample(workspace.stock), sample(workspace.offramp)) for _ in range(run_count)]
        return Metric(name, unit, median(stock for stock, _ in samples), median(offramp for _, offramp in samples))

    def measure_mapping_bytes(runtime: Runtime) -> float:
        return runtime.measure_case(program, "mapping_bytes")

    def measure_added_milliseconds(runtime: Runtime) -> float:
        return (
            runtime.measure_process_nanoseconds(program, "peak_rss")
            - runtime.measure_process_nanoseconds(host_program, "peak_rss")
        ) / 1e6

    def measure_added_mebibytes(runtime: Runtime) -> float:
        return (runtime.measure_case(program, "peak_rss") - runtime.measure_case(host_program, "peak_rss")) / 2**20

    def measure_thread_scaling(runtime: Runtime) -> float:
        return runtime.measure_case(overhead, "launch_present") / runtime.measure_case(overhead, "launch_2_threads")

    return [
        measure_alternately("each of a million live mappings, beyond its data", " B", 1, measure_mapping_bytes),
        measure_alternately(
            "time that offload adds to a one-region process",
            " ms",
            pair_count * STARTS_PER_PAIR,
            measure_added_milliseconds,
        ),
        measure_alternately("peak RSS that offload adds to that process", " MiB", pair_count, measure_added_mebibytes),
        measure_alternately("launch rate of two threads over that of one", "x", pair_count, measure_thread_scaling),
    ]
