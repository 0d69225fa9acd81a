"""Writes emitted graphs as a Python module that needs only PyTorch.

The user's text stays text: names are cut down to ASCII words, and strings and comments are escaped.
"""

from __future__ import annotations

import builtins
import inspect
import keyword
import linecache
import math
import re
import weakref
from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import Any

from irc.gradient import Gradient
from irc.ir import op as ops
from irc.ir import types
from irc.ir.emitter import constant
from irc.ir.expressions import NAMESPACE
from irc.ir.limits import compiling
from irc.ir.nodes import Block, Graph, Node, Value
from irc.ir.types import Type
from irc.runtime.statements import PythonWriter
from irc.torch.calls import ENUMS, number_to_tensor, torch_call

_FUNCTIONS = {
    name: function
    for name, function in (NAMESPACE | {"number_to_tensor": number_to_tensor}).items()
    if inspect.isfunction(function) and name != "promote"
}
_TABLES = {
    table: "\n".join([f"{table} = {{", *(f"    {k}: {v}," for k, v in members.items()), "}"])
    for table, members in ENUMS.values()
}
_TABLES["DTYPE_CODES"] = "DTYPE_CODES = {dtype: code for code, dtype in DTYPES.items()}"
_RESERVED = {*keyword.kwlist, *vars(builtins), *NAMESPACE, *_FUNCTIONS, *_TABLES, "torch"}
# Ops on plain data whose operands are objects here, and ints or strings in a graph.
_ON_OBJECTS = {
    "aten::device": "torch.device({})",
    "prim::type": "{}.type",
    "aten::promote_types": "DTYPE_CODES[torch.promote_types(DTYPES[{}], DTYPES[{}])]",
}
_MODULE_NUMBERS = count(1)


def gradient_source(gradient: Gradient) -> str:
    """A module with `forward` and `backward`, and the layout that the JSON format gives."""
    about = (
        "forward(inputs...) -> (outputs..., updates..., saved...)\n"
        "backward(saved..., cotangents...) -> (grads...)"
    )
    layout = [f"{field.upper()} = {value!a}" for field, value in gradient.layout.items()]
    return to_source({"forward": gradient.forward, "backward": gradient.backward}, about, layout)


def to_source(graphs: Mapping[str, Graph], about: str = "", constants: Sequence[str] = ()) -> str:
    """A module with a function of each name. None of them records anything for autograd."""
    writer = _Writer({*graphs, *(line.partition(" ")[0] for line in constants)})
    with compiling():
        for name, graph in graphs.items():
            writer.start_function()
            writer.function(name, graph)
    code = "\n".join(writer.lines)
    docstring = "Written by irc." + f"\n\n{about}\n" * bool(about)
    tables, functions = _support(code)
    parts = [f'"""{docstring}"""', _imports(code + "".join(functions))]
    parts += filter(None, ["\n".join(constants), "\n".join(tables)])
    return "\n\n".join(parts) + "".join(f"\n\n\n{text}" for text in functions) + f"\n{code}\n"


def to_function(graph: Graph, name: str) -> Callable[..., tuple[Any, ...]]:
    """Compile a graph's source, for a caller that has turned grad mode off."""
    text, file = to_source({name: graph}), f"<irc {name} {next(_MODULE_NUMBERS)}>"
    namespace: dict[str, Any] = {"__name__": file}
    exec(compile(text, file, "exec"), namespace)
    function: Callable[..., tuple[Any, ...]] = namespace[name].__wrapped__
    # A traceback then shows the line, whose comment says where in the model it comes from.
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    weakref.finalize(function, linecache.cache.pop, file, None)
    return function


def _support(code: str) -> tuple[list[str], list[str]]:
    """The tables and the functions that the code mentions, and those that they do."""
    words, functions = set(re.findall(r"\w+", code)), []
    renamed = {function.__name__: name for name, function in _FUNCTIONS.items()}
    for name, function in reversed(_FUNCTIONS.items()):  # Each calls only earlier ones.
        if name in words:
            text = re.sub(r"\w+", lambda m: renamed.get(m[0], m[0]), inspect.getsource(function))
            words.update(re.findall(r"\w+", text))
            functions.append(text.rstrip())
    if "DTYPE_CODES" in words:
        words.add("DTYPES")
    return [text for name, text in _TABLES.items() if name in words], functions[::-1]


def _imports(code: str) -> str:
    statements = {
        "math.": "import math\n",
        "Callable[": "from collections.abc import Callable\n",
        "Any": "from typing import Any\n",
        "warn(": "from warnings import warn\n",
    }
    standard = "".join(text for sign, text in statements.items() if sign in code)
    return standard + "\n" * bool(standard) + "import torch"


class _Writer(PythonWriter):
    def __init__(self, globals_: set[str]) -> None:
        super().__init__()
        self._globals = globals_ | _RESERVED
        self._taken: dict[str, int] = {}
        self._comment = ""

    def start_function(self) -> None:
        self._globals.update(re.findall(r"^def (\w+)", "\n".join(self.lines), re.MULTILINE))
        self._taken = dict.fromkeys(self._globals, 0)
        self.variables.clear()

    def identifier(self, wish: str) -> str:
        stem = name = re.sub(r"\W", "_", wish, flags=re.ASCII).strip("_") or "value"
        if stem[0].isdigit():
            stem = name = f"v{stem}"
        while name in self._taken:
            self._taken[stem] += 1
            name = f"{stem}_{self._taken[stem]}"
        self._taken[name] = 0
        return name

    def atom(self, item: Any, type_: Type) -> str:
        if type_ is types.DEVICE:
            return f"torch.device({item!a})"
        if isinstance(item, complex):
            return f"complex({self.atom(item.real, type_)}, {self.atom(item.imag, type_)})"
        if isinstance(item, float) and not math.isfinite(item):
            return repr(item).replace("inf", "math.inf").replace("nan", "math.nan")
        return ascii(item)

    def define(self, name: str, block: Block) -> None:
        self._comment = ""
        for text in ("", "", "@torch.no_grad()"):
            self.line(0, text, None)
        super().define(name, block)

    def line(self, depth: int, text: str, node: Node | None) -> None:
        comment = _comment(node)
        if comment and comment != self._comment:
            self._comment = comment
            text += f"  # {comment}"
        super().line(depth, text, node)

    def release(self, values: Sequence[Value], last: Node, depth: int) -> None:
        if depth == 1:  # Deeper down that would be clutter: each trip replaces the last one's.
            super().release(values, last, depth)

    def expression(self, node: Node) -> str:
        if node.kind in _ON_OBJECTS:
            return _ON_OBJECTS[node.kind].format(*map(self.name, node.inputs))
        return super().expression(node)

    def call(self, node: Node) -> str:
        if node.op is not ops.RAISE:
            return torch_call(node, self.name)
        message, kind = node.inputs
        found = vars(builtins).get(str(constant(kind)).removeprefix("builtins."))
        known = isinstance(found, type) and issubclass(found, Exception)
        return (
            f"raise {found.__name__ if known and found else 'RuntimeError'}({self.name(message)})"
        )


def _comment(node: Node | None) -> str:
    origin = node.origin if node else None
    if origin is None:
        return ""
    parts = [f"backward of {origin.op}" * origin.backward, origin.scope, origin.source]
    return ascii(" | ".join(filter(None, parts)))[1:-1]
