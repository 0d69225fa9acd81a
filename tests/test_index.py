"""The files that are generated from the declarations, and the loading of families on demand."""

import importlib
import pkgutil
import subprocess
import sys
from pathlib import Path

from click.testing import CliRunner

import irc.ops
from irc.cli import main
from irc.ir.op import TABLE
from irc.passes.dialects import core_ops

ROOT = Path(__file__).resolve().parents[1]
TABLE_HEAD = """# Operators

The ops that `irc` knows, as `irc ops` lists them. Their in-place and `out=` forms work too. Those
marked *core* make up the `core` dialect. [rules.md](rules.md) says how to add one.

`pytest tests/test_index.py --refresh` writes this page from the declarations.

| Op | Treatment | Core | Declared in `irc/ops/` |
|---|---|---|---|
"""


def families():
    """The files that declare each name."""
    for module in pkgutil.iter_modules(irc.ops.__path__):
        importlib.import_module(f"irc.ops.{module.name}")
    found = {
        name: sorted({each.family.rpartition(".")[2] for each in TABLE.declarations(name)})
        for name in TABLE.names()
    }
    return {name: files for name, files in found.items() if files}


def assert_current(path, text, request):
    if request.config.getoption("--refresh"):
        (ROOT / path).write_text(text, encoding="utf-8")
    stale = f"{path} is stale: run `pytest tests/test_index.py --refresh`"
    assert (ROOT / path).read_text(encoding="utf-8") == text, stale


def test_the_index_is_current(request):
    lines = [f"{name} {' '.join(files)}\n" for name, files in families().items()]
    assert_current("irc/ops/index.txt", "".join(lines), request)


def test_the_op_table_is_current(request):
    files, core = families(), core_ops()
    listed = [
        line.split(maxsplit=1) for line in CliRunner().invoke(main, "ops").output.splitlines()
    ]
    rows = [
        f"| `{name}` | {treatment} | {'core' * (name in core)} | {', '.join(files[name])} |\n"
        for name, treatment in listed
        if name in files
    ]
    assert_current("docs/ops.md", TABLE_HEAD + "".join(rows), request)


def printed_by(code):
    script = f"import sys, irc; from irc.ir.op import TABLE\n{code}"
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, check=True
    )
    return done.stdout


def test_a_small_graph_loads_few_families():
    code = "str(irc.differentiate(irc.load('examples/mlp.ir')).joint); print(*sys.modules)"
    loaded = {name for name in printed_by(code).split() if name.startswith("irc.ops.")}
    assert "irc.ops.products" in loaded
    assert not loaded & {f"irc.ops.{name}" for name in ("convolutions", "solvers", "special")}


def test_overloads_do_not_depend_on_the_order_of_loading():
    show = "print([op.schema.text for name in TABLE.names() for op in TABLE.overloads(name)])"
    backwards = "for name in TABLE.names()[::-1]: TABLE.overloads(name)"
    assert printed_by(show) == printed_by(f"{backwards}\n{show}")


def test_a_late_family_changes_nothing_that_is_in_use():
    code = """
from irc.ir.schema import parse_schema
TABLE.override(parse_schema("aten::sin(Tensor self) -> Tensor"), {"custom": True})
before = TABLE.overloads("aten::sin")
for name in TABLE.names(): TABLE.overloads(name)
print(TABLE.overloads("aten::sin") is before, sum(op.custom for op in before))
"""
    assert printed_by(code).split() == ["True", "1"]
