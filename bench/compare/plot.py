"""Charts, as SVG. Each has a background of its own, which follows a light or a dark page."""

import itertools
import math
import textwrap
import xml.etree.ElementTree as ET
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from compare.report import Table, Target

WIDTH, MARGIN, TOP = 820, 20, 50
ROW, LETTER = 22, 7  # a line's height, and about a letter's width
MOST_PANELS = 5
# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, RED = "#1f83c4", "#d55e00"
COLOURS = (BLUE, "#009e73", "#cc79a7", "#e69f00", "#999999", "#56b4e9")
STYLE = """
svg { color: #1f2328; font: 13px sans-serif } .page { fill: #ffffff } text { fill: currentColor }
@media (prefers-color-scheme: dark) { svg { color: #e6edf3 } .page { fill: #0d1117 } }
"""


class Canvas:
    def __init__(self, title: str, height: float) -> None:
        frame = {"viewBox": f"0 0 {WIDTH} {height}", "width": str(WIDTH), "height": str(height)}
        self.svg = ET.Element("svg", {"xmlns": "http://www.w3.org/2000/svg"} | frame)
        self.add("title", title)
        self.add("style", STYLE)
        self.add("rect", width=WIDTH, height=height, rx=6, class_="page")
        self.text(title, MARGIN, 26, font_size=15, font_weight="bold")

    def add(self, tag: str, text: str | None = None, /, **attributes: object) -> None:
        spelt = {
            name.rstrip("_").replace("_", "-"): f"{v:.1f}" if isinstance(v, float) else str(v)
            for name, v in attributes.items()
        }
        ET.SubElement(self.svg, tag, spelt).text = text

    def text(self, text: str, x: float, y: float, anchor: str = "start", **style: object) -> None:
        """`y` is the middle of the line."""
        self.add("text", text, x=x, y=y + 4, text_anchor=anchor, **style)

    def line(self, x1: float, y1: float, x2: float, y2: float, **style: object) -> None:
        self.add("path", d=f"M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}", stroke="currentColor", **style)

    def key(self, text: str, x: float, y: float, colour: str) -> float:
        """An entry of the legend. Returns where the next may start."""
        self.add("rect", x=x, y=y - 6, width=12, height=12, rx=2, fill=colour)
        self.text(text, x + 18, y)
        return x + 40 + LETTER * len(text)

    def __str__(self) -> str:
        ET.indent(self.svg)
        return ET.tostring(self.svg, encoding="unicode") + "\n"


def _axis(cells: Sequence[Target], left: float, right: float) -> Callable[[float], float]:
    """Shares are drawn in proportion, and ratios by their logarithms."""
    marks = [1.0, *(v for cell in cells for v in (cell.value, cell.at_least, cell.at_most) if v)]
    scale: Callable[[float], float] = float if cells[0].percent else math.log
    low = 0 if cells[0].percent else scale(min(marks))
    span = max(scale(max(marks)) - low, math.log(1.5))
    return lambda value: left + (right - left) * (scale(value) - low) / span


def _panel(canvas: Canvas, cells: Mapping[float, Target], left: float, right: float) -> None:
    """`cells` are keyed by their y. Their figures stand in a column, and the bars to its right."""
    ratios = list(cells.values())
    x_of = _axis(ratios, left + 46, right)
    base = x_of(0 if ratios[0].percent else 1)
    less_is_better = any(cell.at_most for cell in ratios)
    for y, cell in cells.items():
        is_loss = cell.value < 1 and not (cell.percent or less_is_better or cell.at_least)
        colour = BLUE if cell.met and not is_loss else RED
        start, end = sorted((base, x_of(cell.value)))
        canvas.add("rect", x=start, y=y - 7, width=max(end - start, 1.0), height=14, fill=colour)
        canvas.text(cell.figure, left + 38, y, "end", font_weight="normal" if cell.met else "bold")
        if goal := cell.at_least or cell.at_most:
            canvas.line(x_of(goal), y - 9, x_of(goal), y + 9, stroke_width=2)
    canvas.line(x_of(1), min(cells) - ROW / 2, x_of(1), max(cells) + ROW / 2, opacity="0.4")
    canvas.text("100%" if ratios[0].percent else "1×", x_of(1), max(cells) + ROW, "middle")


def bars(table: Table, columns: Sequence[str] = ()) -> str:
    """A panel for each of `columns`, by default those that hold ratios. The columns before the
    first measurement name the rows."""
    columns = columns or table.ratios[:MOST_PANELS]
    rows = [row for row in table.rows if any(isinstance(row.get(key), Target) for key in columns)]
    labels = [
        " ".join(map(str, itertools.takewhile(lambda c: isinstance(c, str | int), row.values())))
        for row in rows
    ]
    left = MARGIN + LETTER * (max(map(len, labels)) + 2)
    width = (WIDTH - MARGIN - left) / len(columns)
    headings = [textwrap.wrap(key, int(width - 16) // LETTER) for key in columns]
    top = TOP + 16 * max(map(len, headings)) + 14
    bottom = top + ROW * (len(rows) + 1) + 8
    canvas = Canvas(table.title, bottom + ROW)
    for index, label in enumerate(labels):
        canvas.text(label, MARGIN, top + ROW * index)
    for number, key in enumerate(columns):
        x = left + width * number + 8
        for index, words in enumerate(headings[number]):
            canvas.text(words, x + 8, TOP + 4 + 16 * index, opacity="0.75")
        cells = {
            float(top + ROW * index): cell
            for index, row in enumerate(rows)
            if isinstance(cell := row.get(key), Target)
        }
        _panel(canvas, cells, x, x + width - 20)
    x = canvas.key("a missed target, or a loss", MARGIN, bottom, RED)
    canvas.line(x, bottom - 9, x, bottom + 9, stroke_width=2)
    canvas.text("target", x + 10, bottom)
    note = "Each panel has its own scale, logarithmic for ratios"
    canvas.text(note, WIDTH - MARGIN, bottom, "end", opacity="0.75")
    return str(canvas)


def ratio_chart(
    title: str, columns: Sequence[Sequence[str]], lines: Mapping[str, Sequence[float]], most: float
) -> str:
    """Lines of ratios to Sley's time. Each column has a label of several rows. A ratio above
    `most` is drawn on the top edge, with its value."""
    left, right, top, bottom = 60, 630, TOP + 20, 330
    ratios = [ratio for line in lines.values() for ratio in line]
    low = min(math.floor(math.log2(min(ratios))), -1)
    high = max(math.ceil(math.log2(min(max(ratios), most))), 1)

    def x_of(column: int) -> int:
        return round(left + (right - left) * (column + 0.5) / len(columns))

    def y_of(ratio: float) -> int:
        return round(bottom - (bottom - top) * (min(math.log2(ratio), high) - low) / (high - low))

    canvas = Canvas(title, bottom + 60)
    losses = {"x": left, "y": y_of(1), "width": right - left, "height": bottom - y_of(1)}
    canvas.add("rect", fill=RED, opacity="0.12", **losses)
    canvas.text("faster than Sley", left + 8, bottom - 12, opacity="0.75")
    for tick in (2.0**power for power in range(low, high + 1)):
        canvas.line(left, y_of(tick), right, y_of(tick), opacity="1" if tick == 1 else "0.15")
        canvas.text("Sley" if tick == 1 else f"{tick:g}×", left - 8, y_of(tick), "end")
    for column, label in enumerate(columns):
        for row, text in enumerate(label):
            canvas.text(text, x_of(column), bottom + 20 + 18 * row, "middle")
    for number, (name, line) in enumerate(lines.items()):
        colour = COLOURS[number % len(COLOURS)]
        points = " ".join(f"{x_of(column)},{y_of(ratio)}" for column, ratio in enumerate(line))
        canvas.add("polyline", points=points, fill="none", stroke=colour, stroke_width=2)
        for column, ratio in enumerate(line):
            canvas.add("circle", cx=x_of(column), cy=y_of(ratio), r=3.5, fill=colour)
            if ratio > 2**high:
                canvas.text(f"{ratio:,.0f}×", x_of(column), top - 14, "middle", opacity="0.75")
        canvas.key(name, right + 16, top + ROW * number, colour)
    return str(canvas)


class Span(NamedTuple):
    lane: str
    kind: str
    start: float
    length: float


def timeline(title: str, spans: Sequence[Span], kinds: Sequence[str]) -> str:
    lanes = sorted({span.lane for span in spans})
    left, row = 130, 34
    bottom = TOP + row * len(lanes)
    end = max(span.start + span.length for span in spans)
    scale = (WIDTH - left - MARGIN) / end
    colours = dict(zip(kinds, COLOURS, strict=False))
    canvas = Canvas(title, bottom + 60)
    for index, lane in enumerate(lanes):
        canvas.text(lane, left - 8, TOP + row * index + 12, "end")
    for span in spans:
        x, y = left + span.start * scale, TOP + row * lanes.index(span.lane)
        width = max(span.length * scale - 0.6, 0.6)
        canvas.add("rect", x=x, y=y, width=width, height=row - 10, fill=colours[span.kind])
    step = 10 ** math.floor(math.log10(end / 1.5))
    for tick in range(int(end / step) + 1):
        canvas.text(f"{tick * step:g}", left + tick * step * scale, bottom + 6, "middle")
    x = left
    for kind in kinds:
        x = canvas.key(kind, x, bottom + 36, colours[kind])
    return str(canvas)
