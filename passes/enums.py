"""A member of an enum becomes its name, a `str`: PyTorch's parser reads no enums."""

from __future__ import annotations

from collections.abc import Iterable

from irc.ir import types
from irc.ir.nodes import Graph, Node, literal
from irc.ir.op import CONSTANT
from irc.ir.types import Type
from irc.passes.retyping import Retyping


def enums_as_names(graph: Graph) -> Graph:
    """Needs a graph without objects. An enum input then takes the name of its member."""
    return _Naming().run(graph)


class _Naming(Retyping):
    def replacement(self, type_: Type) -> Type | None:
        return types.STR if type_.kind.startswith("Enum<") else None

    def visit(self, node: Node) -> Iterable[Node]:
        if node.kind == "prim::EnumValue":
            hint = "compare the members themselves, or hold the value in an attribute"
            raise node.error("the text does not tell the values of an enum", hint)
        if node.kind == "prim::EnumName":
            (self.env[node.outputs[0]],) = self.used(node.inputs)
        elif node.op is CONSTANT and self.replacement(node.outputs[0].type):
            self.env[node.outputs[0]] = literal(node.attr("value").text.rpartition(".")[2])
        else:
            yield from super().visit(node)
