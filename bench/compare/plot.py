"""Charts, as SVG."""

import math
import xml.etree.ElementTree as ET
from collections.abc import Mapping, Sequence
from typing import NamedTuple

WIDTH, HEIGHT = 780, 420
LEFT, RIGHT, TOP, BOTTOM = 60, 590, 50, 350
# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#000000", "#0072b2", "#56b4e9", "#009e73", "#d55e00", "#cc79a7", "#e69f00")


def _add(parent: ET.Element, tag: str, text: str | None = None, **attributes: object) -> None:
    spelt = {name.replace("_", "-"): str(value) for name, value in attributes.items()}
    ET.SubElement(parent, tag, spelt).text = text


def _canvas(title: str, height: int) -> ET.Element:
    frame = {"xmlns": "http://www.w3.org/2000/svg", "viewBox": f"0 0 {WIDTH} {height}"}
    svg = ET.Element("svg", frame | {"font-family": "sans-serif", "font-size": "13"})
    _add(svg, "title", title)
    _add(svg, "rect", width=WIDTH, height=height, fill="white")
    _add(svg, "text", title, x=LEFT, y=22, font_size=15)
    return svg


class Span(NamedTuple):
    lane: str
    kind: str
    start: float
    length: float


def timeline(title: str, spans: Sequence[Span], kinds: Sequence[str]) -> str:
    lanes = sorted({span.lane for span in spans})
    left, row = 2 * LEFT, 34
    bottom = TOP + row * len(lanes)
    end = max(span.start + span.length for span in spans)
    scale = (WIDTH - left - 20) / end
    colours = dict(zip(kinds, ("#0072b2", "#009e73", "#cc79a7", "#e69f00", "#cccccc"), strict=True))
    svg = _canvas(title, bottom + 60)
    for index, lane in enumerate(lanes):
        _add(svg, "text", lane, x=left - 8, y=TOP + row * index + 17, text_anchor="end")
    for span in spans:
        x, width = (
            round(left + span.start * scale, 1),
            round(max(span.length * scale - 0.6, 0.6), 1),
        )
        y = TOP + row * lanes.index(span.lane)
        _add(svg, "rect", x=x, y=y, width=width, height=row - 10, fill=colours[span.kind])
    step = 10 ** math.floor(math.log10(end / 1.5))
    for tick in range(int(end / step) + 1):
        x = round(left + tick * step * scale)
        _add(svg, "text", f"{tick * step:g}", x=x, y=bottom + 10, text_anchor="middle")
    for index, kind in enumerate(kinds):
        _add(
            svg,
            "rect",
            x=left + 128 * index,
            y=bottom + 30,
            width=12,
            height=12,
            fill=colours[kind],
        )
        _add(svg, "text", kind, x=left + 128 * index + 18, y=bottom + 41)
    return ET.tostring(svg, encoding="unicode")


def ratio_chart(
    title: str,
    columns: Sequence[Sequence[str]],
    lines: Mapping[str, Sequence[float]],
    most: float,
) -> str:
    """Each column has a label of several rows. A ratio above `most` is drawn on the top edge,
    with its value."""
    ratios = [ratio for line in lines.values() for ratio in line]
    low = math.floor(math.log2(min(ratios)))
    high = max(math.ceil(math.log2(min(max(ratios), most))), low + 1)

    def x_of(column: int) -> int:
        return round(LEFT + (RIGHT - LEFT) * (column + 0.5) / len(columns))

    def y_of(ratio: float) -> int:
        return round(BOTTOM - (BOTTOM - TOP) * (min(math.log2(ratio), high) - low) / (high - low))

    svg = _canvas(title, HEIGHT)
    for tick in (2.0**power for power in range(low, high + 1)):
        _add(svg, "line", x1=LEFT, x2=RIGHT, y1=y_of(tick), y2=y_of(tick), stroke="#dddddd")
        _add(svg, "text", f"{tick:g}x", x=LEFT - 8, y=y_of(tick) + 4, text_anchor="end")
    for column, label in enumerate(columns):
        for row, text in enumerate(label):
            _add(svg, "text", text, x=x_of(column), y=BOTTOM + 24 + 18 * row, text_anchor="middle")

    for number, (name, line) in enumerate(lines.items()):
        colour = COLOURS[number % len(COLOURS)]
        points = " ".join(f"{x_of(column)},{y_of(ratio)}" for column, ratio in enumerate(line))
        _add(svg, "polyline", points=points, fill="none", stroke=colour, stroke_width=2)
        for column, ratio in enumerate(line):
            x, y = x_of(column), y_of(ratio)
            _add(svg, "circle", cx=x, cy=y, r=3, fill=colour)
            if ratio > 2**high:
                _add(svg, "text", f"{ratio:,.0f}x", x=x, y=y - 8, fill=colour, text_anchor="middle")
        y = TOP + 22 * number
        _add(svg, "line", x1=RIGHT + 16, x2=RIGHT + 40, y1=y, y2=y, stroke=colour, stroke_width=3)
        _add(svg, "text", name, x=RIGHT + 46, y=y + 4)
    ET.indent(svg)
    return ET.tostring(svg, encoding="unicode") + "\n"
