"""Reading the manual's pages and the examples."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = [
    path
    for path in sorted(ROOT.glob("examples/**/*"))
    if path.suffix in (".c", ".cpp", ".cu", ".py", ".txt")
]
FENCE = re.compile(r"^(?:<!-- not run: ([^\n]+) -->\n)? *```(\w*)\n(.*?)^ *```$", re.M | re.S)


@dataclass(frozen=True)
class Block:
    page: Path
    line: int
    not_run: str | None  # the reason
    language: str
    text: str

    def __str__(self):
        return f"{self.page.name}:{self.line}"


def _blocks(page):
    text = page.read_text()
    for match in FENCE.finditer(text):
        yield Block(page, text.count("\n", 0, match.start(3)), *match.groups())


BLOCKS = [block for page in PAGES for block in _blocks(page)]


def prose(page):
    return FENCE.sub("", page.read_text())


def links(page):
    """The file and the anchor of each link that stays in the project."""
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def commands_of(example):
    """The lines of its comments that start with a prompt."""
    return "\n".join(re.findall(r"^[ /*#]*\$ (.*?)(?: \*/)?$", example.read_text(), re.M))
