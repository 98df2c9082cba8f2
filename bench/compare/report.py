"""A comparison's results, as Markdown and as JSON."""

import dataclasses
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Target:
    """A measured ratio, beside the bound that Sley aims for."""

    value: float
    at_least: float | None = None
    at_most: float | None = None

    @property
    def met(self) -> bool:
        too_low = self.at_least is not None and self.value < self.at_least
        too_high = self.at_most is not None and self.value > self.at_most
        return not (too_low or too_high)

    def __str__(self) -> str:
        bound = f"≥ {self.at_least:g}" if self.at_most is None else f"≤ {self.at_most:g}"
        return f"{self.value:.2f} ({bound}{'' if self.met else ', **missed**'})"


Cell = str | int | float | Target


def _text(cell: Cell) -> str:
    if isinstance(cell, float):
        return f"{cell:,.0f}" if cell >= 100 else f"{cell:#.3g}".rstrip(".")
    return str(cell)


def _json(cell: Cell) -> object:
    return dataclasses.asdict(cell) | {"met": cell.met} if isinstance(cell, Target) else cell


@dataclass
class Table:
    title: str
    rows: list[dict[str, Cell]]  # all with the same keys, which head the columns

    def markdown(self) -> str:
        head = list(self.rows[0])
        lines = [head, ["-"] * len(head), *([_text(row[key]) for key in head] for row in self.rows)]
        return f"## {self.title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


@dataclass
class Report:
    tables: list[Table]
    # Seconds a call: by case, contender and round.
    samples: dict[str, dict[str, dict[int, float]]]
    facts: dict[str, str] = field(default_factory=dict)

    def markdown(self) -> str:
        facts = "".join(f"- {name}: {text}\n" for name, text in self.facts.items())
        return "\n".join([facts, *(table.markdown() for table in self.tables)])

    def json(self) -> dict[str, object]:
        tables = {
            table.title: [{key: _json(cell) for key, cell in row.items()} for row in table.rows]
            for table in self.tables
        }
        return {"facts": self.facts, "tables": tables, "samples": self.samples}
