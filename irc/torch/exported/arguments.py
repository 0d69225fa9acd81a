"""The values that the nodes of an exported program take and give."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from irc.errors import Error
from irc.ir import op as ops
from irc.ir import types
from irc.ir.builder import Builder
from irc.ir.dtypes import DType
from irc.ir.nodes import NONE, Value, error_at, literal
from irc.ir.schema import Parameter
from irc.ir.types import Type

Json = dict[str, Any]


class _Numbered(dict[int, DType]):
    def __missing__(self, code: int) -> DType:
        raise Error(f"it holds a tensor of an unsupported dtype, number {code}")


# The format numbers its enums otherwise than TorchScript does.
DTYPES = _Numbered(enumerate(DType, 1))
_ENUMS: dict[str, dict[int, Any]] = {
    "as_scalar_type": DTYPES,
    "as_layout": {7: 0},
    "as_memory_format": {1: 0, 2: 2, 3: 3, 4: 1},
}
SYMBOLS = {"as_sym_int": types.INT, "as_sym_float": types.FLOAT, "as_sym_bool": types.BOOL}
_PLAIN = {"as_int": int, "as_float": float, "as_bool": bool, "as_string": str}


def tagged(union: Json) -> tuple[str, Any]:
    (entry,) = union.items()
    return entry


def name_in(content: Any) -> str | None:
    """The name of the value that an argument refers to, unless it is a constant."""
    found = content.get("name", content.get("as_name")) if isinstance(content, dict) else None
    return None if found is None else str(found)


class Arguments(Builder):
    def __init__(self) -> None:
        super().__init__(pure=False)
        self._named: dict[str, Value] = {}  # Both of these are of the graph that is being read.
        self._metadata: Json = {}

    def _define(self, targets: list[Json], values: Sequence[Value]) -> None:
        for (tag, content), value in zip(map(tagged, targets), values):
            if tag == "as_tensors":
                named = tuple(Value(types.TENSOR, item["name"]) for item in content)
                self._named.update(
                    zip((v.name for v in named), self.unpack(value, len(named), named))
                )
            elif name := name_in(content):
                self._named[name] = self._number_as(SYMBOLS.get(tag), value)

    def _number_as(self, wanted: Type | None, value: Value) -> Value:
        if wanted is None or value.type is wanted:
            return value
        if wanted is types.BOOL:
            return self.call("aten::Bool", self.call("aten::Float", value))
        return self.call("aten::Int" if wanted is types.INT else "aten::Float", value)

    def _tensor_type(self, name: str) -> Type:
        meta = self._metadata[name]
        shape = tuple(int(size["as_int"]) if "as_int" in size else None for size in meta["sizes"])
        return types.tensor(DTYPES[meta["dtype"]], shape)

    def _argument(self, argument: Json, declared: Type = types.ANY) -> Value:
        tag, content = tagged(argument)
        if tag == "as_none":
            return NONE
        if tag in _PLAIN:
            return literal(_PLAIN[tag](content))
        if tag in _ENUMS:
            return literal(int(_ENUMS[tag][content]))
        if tag == "as_device":
            index = "" if content["index"] is None else f":{content['index']}"
            return literal(f"{content['type']}{index}", types.DEVICE)
        if tag in ("as_tensor", "as_name"):
            return self._named[content["name"] if tag == "as_tensor" else content]
        if tag in SYMBOLS or tag == "as_optional_tensor":
            return self._argument(content)
        if isinstance(content, list) and tag.endswith("s"):
            return self._list([self._argument({tag[:-1]: item}) for item in content], declared)
        raise error_at(self.origin, f"an argument of the kind '{tag}' is not supported")

    def _list(self, items: list[Value], declared: Type) -> Value:
        declared = types.required(declared)
        if declared.kind != "List":
            return self.make_list(items)
        fitted = tuple(self._fitted(item, Parameter(declared.item)) for item in items)
        if declared.item is types.SCALAR:
            return self.make_list(fitted)
        return self.add(ops.LIST, fitted, (Value(declared, "list"),))[0]

    def _fitted(self, value: Value, parameter: Parameter) -> Value:
        """Python lets one kind of number stand for another, and an int for a list of them."""
        wanted = types.required(parameter.type)
        if value.type not in SYMBOLS.values():
            return value
        if wanted.kind == "List":
            return self._list([value] * (parameter.repeat or 1), wanted)
        return self._number_as(wanted if wanted in SYMBOLS.values() else None, value)

    def _truth(self, value: Value) -> Value:
        return value if value.type is types.BOOL else self.call("aten::Bool", value)

    def _items(self, argument: Json) -> list[Value]:
        """The values in a tuple of operands, or the one value."""
        tag, content = tagged(argument)
        if not isinstance(content, list):
            return [self._argument(argument)]
        return [self._argument({tag[:-1]: item}) for item in content]
