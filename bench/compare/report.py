"""A comparison's results: as the Markdown of docs/performance.md, and as JSON."""

import dataclasses
from dataclasses import dataclass, field

MEAN = "Geometric mean"


def _number(value: float) -> str:
    if value >= 100:
        return f"{value:,.0f}"
    return f"{value:.2f}" if 0.1 <= value < 10 else f"{value:#.3g}"


@dataclass(frozen=True)
class Target:
    """A measured ratio, with the bound that Sley aims for, if there is one."""

    value: float
    at_least: float | None = None
    at_most: float | None = None
    percent: bool = False

    @property
    def met(self) -> bool:
        too_low = self.at_least is not None and self.value < self.at_least
        too_high = self.at_most is not None and self.value > self.at_most
        return not (too_low or too_high)

    @property
    def goal(self) -> str:
        if self.at_least is not None:
            return f"≥ {self.at_least:.0%}" if self.percent else f"≥ {self.at_least:g}"
        return "" if self.at_most is None else f"≤ {self.at_most:g}"

    @property
    def figure(self) -> str:
        return f"{self.value:.0%}" if self.percent else _number(self.value)

    def __str__(self) -> str:
        return self.figure if self.met else f"**{self.figure}**"


Cell = str | int | float | Target
Row = dict[str, Cell]


def _text(cell: Cell) -> str:
    if isinstance(cell, float):
        return _number(cell)
    return f"{cell:,}" if isinstance(cell, int) else str(cell)


def _json(cell: Cell) -> object:
    return dataclasses.asdict(cell) | {"met": cell.met} if isinstance(cell, Target) else cell


def size_label(size: int) -> str:
    for shift, unit in ((20, "MiB"), (10, "KiB")):
        if size >> shift:
            return f"{size >> shift} {unit}"
    return f"{size} B"


@dataclass
class Table:
    """The rows' keys head the columns. Unless a row or a column is called "Target", the targets
    are printed as a last row."""

    title: str
    rows: list[Row]

    @property
    def head(self) -> list[str]:
        return list(dict.fromkeys(key for row in self.rows for key in row))

    @property
    def ratios(self) -> list[str]:
        """The columns that hold any."""
        return [k for k in self.head if any(isinstance(row.get(k), Target) for row in self.rows)]

    def transposed(self, corner: str) -> "Table":
        first, *others = self.head
        rows: list[Row] = [
            {corner: key} | {_text(row[first]): row.get(key, "") for row in self.rows}
            for key in others
        ]
        return Table(self.title, rows)

    def _goals(self, key: str) -> str:
        """A row of means may have a target of its own."""
        goals = (
            cell.goal + " in the mean" * (row[self.head[0]] == MEAN)
            for row in self.rows
            if isinstance(cell := row.get(key), Target) and cell.goal
        )
        return ", ".join(dict.fromkeys(goals))

    def markdown(self) -> str:
        head = self.head
        lines = [[_text(row.get(key, "")) for key in head] for row in self.rows]
        goals = [self._goals(key) for key in head[1:]]
        if any(goals) and "Target" not in head + [line[0] for line in lines]:
            lines.append(["Target", *goals])
        first, *rest = (f"| {' | '.join(line)} |\n".replace("|  ", "| ") for line in [head, *lines])
        return f"## {self.title}\n\n{first}{'|-' * len(head)}|\n{''.join(rest)}"


@dataclass
class Report:
    tables: list[Table]
    # Seconds a call: by case, contender and round.
    samples: dict[str, dict[str, dict[int, float]]]
    facts: dict[str, str] = field(default_factory=dict)
    details: list[Table] = field(default_factory=list)  # what the manual leaves out
    chart: str | None = None  # SVG, where the first table's ratios are not the thing to draw

    def markdown(self) -> str:
        parts = ["".join(f"- {name}: {text}\n" for name, text in self.facts.items())]
        parts += [table.markdown() for table in self.tables if table.rows]
        if self.details:
            parts += ["# Details\n", *(table.markdown() for table in self.details if table.rows)]
        return "\n".join(parts)

    def json(self) -> dict[str, object]:
        tables = {
            table.title: [{key: _json(cell) for key, cell in row.items()} for row in table.rows]
            for table in self.tables + self.details
        }
        return {"facts": self.facts, "tables": tables, "samples": self.samples}
