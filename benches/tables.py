"""Lays out results as tables, for a terminal or for the docs."""

from collections.abc import Sequence

from footprint import Metric
from suites import Suite, compute_mean_speedup, get_sort_key

# The first row is the heading. The first column is text and the others are right-aligned.
Table = list[list[str]]


def format_number(value: float) -> str:
    rounded = float(f"{value:.3g}")
    return f"{value:.{0 if abs(rounded) >= 100 else 1 if abs(rounded) >= 10 else 2}f}"


def format_duration(nanoseconds: float | None) -> str:
    if nanoseconds is None:
        return "-"
    for unit, size in (("s", 1e9), ("ms", 1e6), ("µs", 1e3)):
        if nanoseconds >= size:
            return f"{format_number(nanoseconds / size)} {unit}"
    return f"{format_number(nanoseconds)} ns"


def format_ratio(ratio: float | None) -> str:
    return "-" if ratio is None else f"{format_number(ratio)}x"


def tabulate_suite(suite: Suite) -> Table:
    rows = [[suite.name, "stock", "offramp", "speed-up", "floor"]]
    rows += [[case, "", "FAILED", "", ""] for case in suite.failed_cases]
    for timing in suite.timings:
        durations = [format_duration(timing.stock), format_duration(timing.offramp)]
        rows.append([timing.case, *durations, format_ratio(timing.speedup), format_duration(timing.floor)])
    rows += [["geometric mean", "", "", format_ratio(compute_mean_speedup(suite.timings)), ""]]
    has_floors = any(timing.floor is not None for timing in suite.timings)
    return rows if has_floors else [row[:-1] for row in rows]


def tabulate_footprint(metrics: Sequence[Metric]) -> Table:
    rows = [[f.name, format_number(f.stock) + f.unit, format_number(f.offramp) + f.unit] for f in metrics]
    return [["footprint", "stock", "offramp"], *rows]


def tabulate_summary(suites: Sequence[Suite]) -> Table:
    """One row for each suite, the one with the worst case first."""
    rows = []
    for suite in suites:
        speedups = [timing.speedup for timing in suite.timings if timing.speedup is not None]
        if suite.failed_cases:
            rank, worst_case, lowest = 0.0, suite.failed_cases[0], "FAILED"
        else:
            worst = suite.timings[0]
            rank, worst_case, lowest = get_sort_key(worst), worst.case if speedups else "-", format_ratio(worst.speedup)
        rows.append(
            (
                rank,
                [suite.name, worst_case, lowest, format_ratio(compute_mean_speedup(suite.timings)), str(len(speedups))],
            )
        )
    return [["suite", "worst case", "its speed-up", "geometric mean", "cases"], *(row for _, row in sorted(rows))]


def render_text(table: Table) -> str:
    first, *others = (max(map(len, column)) for column in zip(*table, strict=True))
    lines = [
        name.ljust(first) + "".join(cell.rjust(width + 3) for cell, width in zip(cells, others, strict=True))
        for name, *cells in table
    ]
    lines.insert(1, "-" * len(lines[0]))
    return "".join(f"{line.rstrip()}\n" for line in lines)


def render_markdown(table: Table) -> str:
    heading, *rows = table
    alignment = ["---", *["---:"] * (len(heading) - 1)]
    return "".join(f"| {' | '.join(row)} |\n" for row in [heading, alignment, *rows])
