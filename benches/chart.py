"""Draws each case's speed-up as a bar on a logarithmic axis, in SVG."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import floor, log10

from suites import Suite, Timing, compute_mean_speedup
from tables import format_duration, format_ratio

WIDTH, MARGIN, ROW_HEIGHT = 860, 20, 19
STOCK_COLUMN, OFFRAMP_COLUMN, PLOT_LEFT, PLOT_RIGHT = 260, 335, 370, 790
FOREGROUND, MUTED, GRID, FASTER, SLOWER = "#1f2328", "#656d76", "#e1e4e8", "#2f6fb3", "#c8552d"


@dataclass(frozen=True)
class Axis:
    minimum: float
    maximum: float

    @property
    def ticks(self) -> list[float]:
        """1, 2 and 5 times the powers of ten, or the powers alone where those would crowd."""
        steps = (1, 2, 5) if self.maximum / self.minimum < 200 else (1,)
        powers = range(floor(log10(self.minimum)), floor(log10(self.maximum)) + 1)
        return [
            tick for power in powers for step in steps if self.minimum <= (tick := step * 10.0**power) <= self.maximum
        ]

    def get_x(self, speedup: float) -> float:
        return PLOT_LEFT + (PLOT_RIGHT - PLOT_LEFT) * log10(speedup / self.minimum) / log10(self.maximum / self.minimum)


def draw_text(x: float, y: float, label: str, colour: str = FOREGROUND, anchor: str = "start", style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y}" fill="{colour}" text-anchor="{anchor}"{style}>{label}</text>'


def draw_heading(suite: Suite, axis: Axis, y: int, rows: int) -> list[str]:
    """A suite's title and column labels, with the grid behind its bars."""
    shapes = [
        draw_text(
            MARGIN, y, f"{suite.name}: {format_ratio(compute_mean_speedup(suite.timings))}", style=' font-weight="bold"'
        ),
        draw_text(STOCK_COLUMN, y, "stock", MUTED, "end"),
        draw_text(OFFRAMP_COLUMN, y, "offramp", MUTED, "end"),
    ]
    for tick in axis.ticks:
        shapes.append(draw_text(axis.get_x(tick), y, f"{tick:g}x", MUTED, "middle"))
        shapes.append(
            f'<path d="M{axis.get_x(tick):.1f} {y + 5}v{rows * ROW_HEIGHT}" stroke="{MUTED if tick == 1 else GRID}"/>'
        )
    return shapes


def draw_bar(timing: Timing, speedup: float, axis: Axis, y: int) -> list[str]:
    left, right = sorted((axis.get_x(1), axis.get_x(speedup)))
    colour = FASTER if speedup >= 1 else SLOWER
    return [
        draw_text(MARGIN, y, timing.case),
        draw_text(STOCK_COLUMN, y, format_duration(timing.stock), MUTED, "end"),
        draw_text(OFFRAMP_COLUMN, y, format_duration(timing.offramp), FOREGROUND, "end"),
        f'<rect x="{left:.1f}" y="{y - 11}" width="{right - left:.1f}" height="13" fill="{colour}"/>',
        draw_text(right + 5, y, format_ratio(speedup)),
    ]


def render_svg(suites: Sequence[Suite]) -> str:
    speedups = [timing.speedup for suite in suites for timing in suite.timings if timing.speedup is not None]
    axis = Axis(min([1, *speedups]), max([2, *speedups]))
    shapes = [
        draw_text(MARGIN, 30, "Speed-up over LLVM 22's libomptarget", style=' font-size="16" font-weight="bold"'),
        draw_text(MARGIN, 50, "CPU device, logarithmic scale. Each group's figure is its geometric mean.", MUTED),
    ]
    y = 50
    for suite in suites:
        compared = [(timing, timing.speedup) for timing in suite.timings if timing.speedup is not None]
        if compared:
            y += 2 * ROW_HEIGHT
            shapes += draw_heading(suite, axis, y, len(compared))
        for timing, speedup in compared:
            y += ROW_HEIGHT
            shapes += draw_bar(timing, speedup, axis, y)
    size = f'width="{WIDTH}" height="{y + MARGIN}"'
    font = 'font-family="Helvetica, Arial, DejaVu Sans, sans-serif" font-size="12"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {WIDTH} {y + MARGIN}" {font}>'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])
