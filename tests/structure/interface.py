"""The interface that programs and scripts rely on, as one fact to a line.

At a release, `python3 tests/structure/interface.py build/test` adds the new ones to released.txt.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CC = ["cc", "-xc", "-std=c11"]
RELEASED = Path(__file__).with_name("released.txt")


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


def source_with(include):
    """A C file that includes every header in a folder."""
    return "".join(f'#include "{header}"\n' for header in sorted(include.rglob("*.h")))


def preprocess(include, *flags):
    """What those headers come to, without the system's."""
    text = run(*CC, "-E", *flags, f"-I{include}", "-", input=source_with(include))
    pieces = re.split(r'^# \d+ "(.*)".*\n', text, flags=re.MULTILINE)[1:]
    return "".join(
        body for file, body in zip(pieces[::2], pieces[1::2]) if file.startswith(str(include))
    )


def declarations(include):
    """Each on one line, however it was laid out."""
    text = re.sub(r"__attribute__\(\(.*?\)\)\)?", "", preprocess(include))
    text = " ".join(text.split()).replace("( ", "(").replace("_Bool", "bool")
    return [found.strip() for found in re.findall(r"((?:[^;{]|\{.*?\})+);", text)]


def functions(include):
    found = [re.match(r"(?!typedef)[^({]*?(\w+)\(", text) for text in declarations(include)]
    return {match[1] for match in found if match}


def members(body):
    """The name and the declaration of each, where `int a, *b` counts as two."""
    for member in filter(None, map(str.strip, body.split(";"))):
        if pointer := re.search(r"\(\*(\w+)\)", member):
            yield pointer[1], member
            continue
        kind, names = re.match(
            r"([\w ]+) (\**\w+.*)", member.replace("*const ", "*const_")
        ).groups()
        for name in names.replace("*const_", "*const ").split(", "):
            yield re.search(r"(\w+)(\[.*\])?$", name)[1], f"{kind} {name}"


def printers(declaration):
    """Statements that print the facts of a declaration."""
    braced = re.fullmatch(r"typedef (\w+) (\w+) \{(.*)\} \w+", declaration)
    if not braced:
        yield f'puts("{declaration}");'
        return
    keyword, name, body = braced.groups()
    if keyword == "enum":
        for constant in map(str.strip, body.split(",")):
            assert "=" in constant, f"{constant} needs an explicit value"
            yield f'puts("{name}: {constant}");'
        return
    for member, text in members(body):
        yield f'printf("{name}, at %zu: {text}\\n", offsetof({name}, {member}));'
    if not body.startswith(" size_t size;") and name != "sley_setting":  # which the library owns
        yield f'printf("{name} has %zu bytes\\n", sizeof({name}));'


def header_facts(include):
    macros = re.findall(
        r"^#define (?!SLEY_(?:VERSION_|API))(\S+ .+)", preprocess(include, "-dD"), re.MULTILINE
    )
    statements = [line for text in declarations(include) for line in printers(text)]
    source = (
        f"#include <stdio.h>\n{source_with(include)}int main(void) {{ {' '.join(statements)} }}"
    )
    with tempfile.TemporaryDirectory() as folder:
        # Padding is refused: a member that is later put there could not be told from garbage.
        run(*CC, "-Werror=padded", f"-I{include}", "-", "-o", f"{folder}/facts", input=source)
        return [f"#define {macro}" for macro in macros] + run(f"{folder}/facts").splitlines()


def command_facts(program, *words):
    text = run(program, *words, "--help")
    name = " ".join(["sley", *words])
    yield name
    for first, second in re.findall(r"^  (-[\w-]+)(?:, (-[\w-]+))?", text, re.MULTILINE):
        yield from (f"{name} {flag}" for flag in (first, second) if flag)
    if " COMMAND " in text:
        for word in re.findall(r"^  ([a-z][\w-]*)", text, re.MULTILINE):
            yield from command_facts(program, *words, word)


def facts(build):
    program = build / "bin/sley"
    settings = re.findall(r"^\s*(SLEY_\w+)", run(program, "info"), re.MULTILINE)
    return [
        *header_facts(ROOT / "include"),
        *(f"${name}" for name in settings),
        *command_facts(program),
    ]


def broken(released, current):
    return sorted(set(released) - set(current))


if __name__ == "__main__":
    current = facts(Path(sys.argv[1]))
    if gone := broken(RELEASED.read_text().splitlines(), current):
        sys.exit("\n".join(["These were released, and no longer hold:", *gone]))
    RELEASED.write_text("\n".join(current) + "\n")
