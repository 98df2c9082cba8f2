"""What the pages show and name exists. docs/development.md gives the rules."""

import ast
import functools
import re
import subprocess
import sys

import pytest
from manual import BLOCKS, EXAMPLES, PAGES, ROOT, links, prose

C_COMMENT = r"(?s:/\*.*?\*/)|//.*"
COMMENTS = {"c": C_COMMENT, "cpp": C_COMMENT, "python": "#.*", "cmake": "#.*"}
SOURCES = ["CMakeLists.txt", "bench", "cmake", "frontends", "include", "python", "src", "tools"]

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def statements(text, language):
    """Its lines, without comments or blanks."""
    lines = re.sub(COMMENTS[language], "", text).splitlines()
    return ["".join(line.split()) for line in lines if line.strip()]


def lacking(lines, program):
    """The lines from the first one that the program does not have in this order."""
    position = 0
    for index, line in enumerate(lines):
        position = program.find(line, position)
        if position < 0:
            return lines[index:]
        position += len(line)
    return []


@pytest.mark.parametrize("block", BLOCKS, ids=str)
def test_a_block_is_run_or_says_why_not(block):
    if block.language not in COMMENTS:
        assert block.language == "sh" or block.not_run, "put <!-- not run: REASON --> before it"
        return
    if block.language == "python":
        ast.parse(block.text)
    linked = sorted({path for path, _ in links(block.page)}.intersection(EXAMPLES))
    assert linked, "its page must link to the example that it is taken from"
    lines = statements(block.text, block.language)
    programs = ["".join(statements(path.read_text(), block.language)) for path in linked]
    rest = min((lacking(lines, program) for program in programs), key=len)
    assert not rest, f"no example that its page links to goes on with: {rest[0]}"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    assert "```" not in prose(page), "a fence is not understood"
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert not broken


@each_page
def test_tables_are_rectangular(page):
    for table in re.findall(r"(?:^\|.*\n)+", prose(page), re.M):
        assert len({len(re.findall(r"(?<!\\)\|", row)) for row in table.splitlines()}) == 1, table


def test_the_readme_links_to_every_page():
    assert set(PAGES[1:]) <= {path for path, _ in links(PAGES[0])}


@functools.cache
def names_in_sources():
    search = ["grep", "-rIohiE", r"sley_\w+", *SOURCES]
    return set(subprocess.check_output(search, cwd=ROOT, text=True).split())


@each_page
def test_names_exist(page):
    assert not set(re.findall(r"\b(?:sley|SLEY)_\w+", page.read_text())) - names_in_sources()


@functools.cache
def flags_of(*command):
    text = subprocess.check_output([*command, "--help"], text=True)
    return set(re.findall(r"(?<![\w-])--?[\w-]+", text))


def quoted_commands(page):
    """Those of its blocks and of its prose, each on a line."""
    blocks = [block.text for block in BLOCKS if block.page == page and block.language == "sh"]
    text = "\n".join(blocks + re.findall(r"`([^`]+)`", prose(page).replace("\n", " ")))
    return re.sub(r"#.*", "", re.sub(r"\\\n|\n +(?=\[)", " ", text))


@each_page
def test_commands_have_their_flags(prefix, page):
    text = quoted_commands(page)
    programs = {"sley": [prefix / "bin/sley"], "bench/run": [sys.executable, ROOT / "bench/run"]}
    call = r"(?<![\w./-])(sley|bench/run) ((?:bench )?[a-z][a-z-]*)(?=((?:(?! sley | python ).)*))"
    for program, words, rest in re.findall(call, text):
        flags = set(re.findall(r"(?<=[ \[])--?[A-Za-z][\w-]*", rest))
        assert flags <= flags_of(*programs[program], *words.split()), f"{program} {words}{rest}"
    targets = re.findall(r"[\w-]+(?=[\w -]*:(?!=))", (ROOT / "Makefile").read_text())
    assert set(re.findall(r"^make ([a-z-]+)", text, re.M)) <= set(targets)
