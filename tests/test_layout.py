"""The layers, the cost of `import irc`, and what gets packaged."""

import ast
import importlib.util
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
HEAVY = {"numpy", "scipy", "llvmlite", "torch", "safetensors"}
# Each layer imports only from itself and from those above it.
LAYERS = [
    ["irc.errors"],
    ["irc.grammar"],
    ["irc.ir"],
    ["irc.script"],
    ["irc.ops"],
    ["irc.runtime"],
    ["irc.passes"],
    ["irc.gradient", "irc.rules"],
    ["irc.api"],
    ["irc.torch"],
    ["irc.loading"],
    ["irc"],
    ["irc.gradcheck", "irc.explain"],
    ["irc.cli"],
    ["irc.__main__"],
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}
SOURCES = sorted(
    path.relative_to(ROOT)
    for folder in ("irc", "grammar", "passes")
    for path in (ROOT / folder).rglob("*.py")
)


def dotted(path):
    """The name that a file or a folder is installed under."""
    parts = path.with_suffix("").parts
    name = ".".join(parts if parts[0] == "irc" else ("irc", *parts))
    return name.removesuffix(".__init__")


MODULES = set(map(dotted, SOURCES))


def layer(module):
    return ".".join(module.split(".")[:2])


def imports(path):
    """Every module that a file imports, within functions too."""
    for node in ast.walk(ast.parse((ROOT / path).read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            relative = "." * node.level + (node.module or "")
            base = importlib.util.resolve_name(relative, dotted(path.parent))
            for alias in node.names:
                yield f"{base}.{alias.name}" if f"{base}.{alias.name}" in MODULES else base


def test_every_module_is_in_a_layer():
    assert set(map(layer, MODULES)) - DEPTH.keys() == set()


def test_each_layer_imports_only_from_those_above():
    upward = [
        f"{path} imports {module}"
        for path in SOURCES
        for module in imports(path)
        if DEPTH.get(layer(module), 0) > DEPTH.get(layer(dotted(path)), len(LAYERS))
    ]
    assert upward == []


def test_only_the_bridge_imports_torch():
    users = {path for path in SOURCES for name in imports(path) if name.split(".")[0] == "torch"}
    assert {path for path in users if layer(dotted(path)) != "irc.torch"} == set()


@pytest.mark.parametrize(
    "code",
    [
        "import irc",
        "from irc.cli import main; main(['diff', 'examples/mlp.ir'], standalone_mode=False)",
    ],
    ids=["import", "diff"],
)
def test_nothing_heavy_is_loaded(code):
    script = f"import sys; {code}; print(*sys.modules, file=sys.stderr)"
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, check=True
    )
    loaded = set(done.stderr.split())
    assert "irc.api" in loaded
    assert loaded & HEAVY == set()


def test_every_package_is_listed_in_pyproject():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    folders = {dotted(path.parent) for path in SOURCES}
    assert set(project["tool"]["setuptools"]["packages"]) == folders
