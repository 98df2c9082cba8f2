"""The table of layers in docs/architecture.md, and what breaks it."""

import os
import re
from pathlib import Path

PUBLIC = "include/sley"
SOURCES = {".c", ".h", ".cpp", ".cu", ".cuh"}
# The tests and benchmarks may look inside, so they are no layers.
CHECKED = ["examples", "frontends", "include", "python", "src", "tools"]
# Where the build looks for a header, after the folder of the file that includes it.
SEARCHED = [
    "include",
    "src",
    "tests",
    "tools/sley",
    "frontends/cann/include",
    "frontends/nccl/include",
]


class Layers:
    def __init__(self, root):
        self.root = root
        self.uses = {}  # for each folder, the folders and files that it may use
        page = (root / "docs/architecture.md").read_text()
        table = re.search(r"^\| Layer \| Uses \|.*\n.*\n((?:\|.*\n)+)", page, re.MULTILINE)[1]
        below = []
        for row in reversed(table.splitlines()):
            names, uses = row.split("|")[1:3]
            folders = re.findall(r"`(.+?)`", names)
            allowed = re.findall(r"`(.+?)`", uses) + (below if "below" in uses else [])
            for folder in folders:
                self.uses[folder] = {folder, PUBLIC, *allowed}
            below = below + folders

    def layer_of(self, path):
        folders = [folder for folder in self.uses if path.startswith(folder + "/")]
        return max(folders, key=len, default=None)

    def allows(self, user, used):
        """A name in the table is a layer, which excludes the layers within it, or else a path."""
        uses = self.uses[self.layer_of(user)]
        paths = uses - self.uses.keys()
        return self.layer_of(used) in uses or any(Path(used).is_relative_to(p) for p in paths)

    def includes(self, path):
        """The project's own files that one includes, under any condition."""
        text = (self.root / path).read_text()
        for name in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', text, re.MULTILINE):
            places = [
                os.path.normpath(Path(folder, name)) for folder in [Path(path).parent, *SEARCHED]
            ]
            yield from [place for place in places if (self.root / place).is_file()][:1]

    def bad_includes(self):
        files = [file for folder in CHECKED for file in (self.root / folder).rglob("*")]
        paths = sorted(str(file.relative_to(self.root)) for file in files if file.suffix in SOURCES)
        for path in paths:
            if not self.layer_of(path):
                yield f"{path} is in no layer"
                continue
            for header in self.includes(path):
                if not self.allows(path, header):
                    yield f"{path} includes {header}"

    def bad_calls(self, defined, needed):
        """Both map a source file to names. The public headers declare the calls of all layers, so
        the includes alone would not show one that goes upwards."""
        homes = {name: path for path, names in defined.items() for name in names}
        for path, names in needed.items():
            for name in sorted(names & homes.keys()):
                if not self.allows(path, homes[name]):
                    yield f"{path} calls {name} of {homes[name]}"
