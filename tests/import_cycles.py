"""Fails if the Rust files of any crate import each other in a cycle. Cargo checks only crates.

An import counts against the file that defines the item, so a module that only re-exports is in no cycle.
Arguments limit the check to the files under those directories.
"""

import re
import subprocess
import sys
from pathlib import Path

COMMENT_OR_LITERAL = re.compile(
    r'//[^\n]*|\bb?r(#*)".*?"\1|"(?:\\.|[^"\\])*"|\'(?:\\.|[^\'\\])\'', re.DOTALL
)
USE_DECLARATION = re.compile(r"\buse\s+([^;]+);")
QUALIFIED_PATH = re.compile(r"(?<![\w:])\w+(?:::\w+)+")
CRATE_ROOT_NAMES = ("lib.rs", "main.rs")


def expand_use_tree(use_tree):
    """Returns a (path segments, bound name) pair for each leaf of `use_tree`."""
    leaves = []
    group_prefixes = [[]]
    segments = []
    alias = None
    for token in re.findall(r"as\s+\w+|\w+|[{},*]", use_tree) + [","]:
        if token == "{":
            group_prefixes.append(group_prefixes[-1] + segments)
        elif token in ",}":
            if segments:
                path = group_prefixes[-1] + segments
                path = path[:-1] if path[-1] == "self" else path
                leaves.append((path, alias or path[-1]))
            if token == "}":
                group_prefixes.pop()
        elif len(token.split()) == 2:
            alias = token.split()[1]
            continue
        else:
            segments.append(token)
            continue
        segments = []
        alias = None
    return leaves


class Module:
    def __init__(self, path, parent=None):
        self.path = path
        self.parent = parent
        self.crate_root = parent.crate_root if parent else self
        source = COMMENT_OR_LITERAL.sub('""', path.read_text())
        source = re.split(r"#\[cfg\(test\)\]\s*mod \w+ \{", source)[0]
        self.imports = [
            leaf for tree in USE_DECLARATION.findall(source) for leaf in expand_use_tree(tree)
        ]
        self.body = re.sub(r"\bmod \w+;", "", USE_DECLARATION.sub("", source))
        self.reexported_names = {
            name
            for tree in re.findall(r"\bpub\S* use\s+([^;]+);", source)
            for _, name in expand_use_tree(tree)
        }
        self.children = {}
        directory = (
            path.parent if path.name in (*CRATE_ROOT_NAMES, "mod.rs") else path.with_suffix("")
        )
        for name in re.findall(r"\bmod (\w+);", source):
            for child_path in (directory / f"{name}.rs", directory / name / "mod.rs"):
                if child_path.exists():
                    self.children[name] = Module(child_path, self)

    def walk_tree(self):
        yield self
        for child in self.children.values():
            yield from child.walk_tree()

    def resolve_path(self, segments, is_first_segment=True, depth=0):
        """Returns the module that defines the item at `segments`, or None for a module or another crate's item."""
        if not segments or depth > 20:
            return None
        name, *remainder = segments
        modules = {"crate": self.crate_root, "super": self.parent, "self": self, **self.children}
        # A function or macro can have the name of a module.
        if modules.get(name) and remainder:
            return modules[name].resolve_path(remainder, False, depth)
        for path, bound_name in self.imports:
            if bound_name == name and path != [name]:
                return self.resolve_path(path + remainder, True, depth + 1)
        return None if is_first_segment or name in modules else self

    def find_dependencies(self):
        paths = [path.split("::") for path in QUALIFIED_PATH.findall(self.body)]
        for path, name in self.imports:
            if name not in self.reexported_names or re.search(rf"\b{re.escape(name)}\b", self.body):
                paths.append(path)
        return {
            module.path for path in paths if (module := self.resolve_path(path)) not in (None, self)
        }


def find_shortest_cycle(graph, start):
    routes = [[start]]
    visited = set()
    for route in routes:
        for dependency in sorted(graph[route[-1]] - visited):
            if dependency == start:
                return route
            visited.add(dependency)
            routes.append(route + [dependency])
    return None


def main():
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "--", *sys.argv[1:]]
    paths = [Path(line) for line in subprocess.check_output(command, text=True).splitlines()]
    roots = [Module(path) for path in paths if path.name in CRATE_ROOT_NAMES and path.exists()]
    graph = {
        module.path: module.find_dependencies() for root in roots for module in root.walk_tree()
    }
    cycles = {
        frozenset(cycle): cycle for path in graph if (cycle := find_shortest_cycle(graph, path))
    }
    for cycle in cycles.values():
        print("import cycle:", " -> ".join(map(str, cycle + cycle[:1])))
    print(f"{len(cycles)} import cycles among {len(graph)} files")
    return bool(cycles)


if __name__ == "__main__":
    sys.exit(main())
