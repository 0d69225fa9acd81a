"""An exported program as a whole: its inputs, what it assumes of them, and its outputs."""

from __future__ import annotations

import re

from irc.errors import Error
from irc.ir import types
from irc.ir.nodes import NONE, Graph, Value, Values
from irc.passes.requires_grad import varied
from irc.torch.exported.arguments import SYMBOLS, Json, name_in, tagged
from irc.torch.exported.nodes import Nodes

_SCHEMA_VERSION = 8
_HELD = {
    "parameter": "parameter_name",
    "buffer": "buffer_name",
    "tensor_constant": "tensor_constant_name",
}
_MUTATED = {"buffer_mutation": "buffer_name", "parameter_mutation": "parameter_name"}


class ExportedGraph(Nodes):
    """`payloads` gives, for each input that is no argument, its key among the file's tensors."""

    def __init__(self, program: Json, name: str) -> None:
        super().__init__(name)
        if program["schema_version"]["major"] != _SCHEMA_VERSION:
            cause = f"it is not in version {_SCHEMA_VERSION} of the export format"
            raise Error(cause, hint="export it again with this PyTorch")
        source, signature = (program["graph_module"][key] for key in ("graph", "signature"))
        self._ranges = program["range_constraints"]
        self.payloads: dict[str, str] = {}
        self._metadata = source["tensor_values"]
        inputs = self._inputs(signature["input_specs"], source["inputs"])
        results = self._graph(source, inputs)
        outputs = self._outputs(signature["output_specs"], results, inputs)
        own = tuple(value for value in inputs if value.name)
        attributes = frozenset(self.payloads)
        self.graph = Graph(
            own, tuple(self.nodes), outputs, attributes=attributes, origin=self._header
        )
        self._require_known_modes(signature["input_specs"], inputs)

    def _require_known_modes(self, specs: list[Json], inputs: list[Value]) -> None:
        sources = (v for s, v in zip(specs, inputs) if "parameter" in s or "user_input" in s)
        floats = [value for value in sources if value.type.holds_float]
        active = varied(self.nodes, floats) if self.in_lost_mode else set()
        for node in self.in_lost_mode:
            if not active.isdisjoint(node.outputs):
                cause = f"run_decompositions() has dropped the grad mode that {node.kind} ran under"
                raise node.error(cause, "save the program as torch.export.export gives it")

    def _inputs(self, specs: list[Json], arguments: list[Json]) -> list[Value]:
        taken = {name_in(tagged(a)[1]) for s, a in zip(specs, arguments) if "user_input" in s}
        inputs = []
        for (kind, spec), argument in zip(map(tagged, specs), arguments, strict=True):
            tag, content = tagged(argument)
            name = label = name_in(content)
            if kind == "token":  # It orders effects, as the order of nodes does here.
                inputs.append(NONE)
                continue
            if kind in _HELD:
                key = spec[_HELD[kind]]
                label = f"self.{key}" if key in taken else key
                self.payloads[label] = key
            elif kind not in ("user_input", "constant_input"):
                raise Error(f"it has an input of the unsupported kind '{kind}'")
            if name is None or label is None:  # Export has built its value into the program.
                inputs.append(self._argument(argument))
            elif tag in SYMBOLS:
                inputs.append(Value(SYMBOLS[tag], label))
            else:
                type_ = self._tensor_type(name)
                marks = types.Marks(requires_grad=bool(self._metadata[name]["requires_grad"]))
                inputs.append(
                    Value(types.make("Tensor", (), type_.dtype, type_.shape, marks), label)
                )
                if kind == "user_input":
                    self._guard_sizes(inputs[-1], self._metadata[name]["sizes"])
        return inputs

    def _guard_sizes(self, tensor: Value, sizes: list[Json]) -> None:
        """Export has built fixed sizes into the program, and decided branches by the ranges."""
        for dim, (tag, size) in enumerate(map(tagged, sizes)):
            tests = [("aten::eq", size, "")] if tag == "as_int" else []
            if symbol := tag == "as_expr" and re.match(r"Symbol\('(\w+)'", size["expr_str"]):
                bounds = self._ranges.get(symbol[1], {})
                if (bounds.get("min_val") or 0) > 2:  # Export states 2 for any size.
                    tests.append(("aten::ge", bounds["min_val"], "at least "))
                if bounds.get("max_val") is not None:
                    tests.append(("aten::le", bounds["max_val"], "at most "))
            for kind, bound, words in tests:
                holds = self.call(kind, self.call("aten::size", tensor, dim), int(bound))
                message = (
                    f"the input '{tensor.name}' must have size {words}{bound} in dimension {dim}"
                )
                self._require(holds, f"{message}, as when it was exported")

    def _outputs(self, specs: list[Json], results: list[Value], inputs: list[Value]) -> Values:
        by_name = {value.name: value for value in inputs}
        held = {key: by_name[name] for name, key in self.payloads.items()}
        outputs = []
        for (kind, spec), value in zip(map(tagged, specs), results, strict=True):
            if kind in ("user_output", "loss_output"):
                outputs.append(value)
            elif kind in _MUTATED:
                self.call(
                    "aten::copy_",
                    held[spec[_MUTATED[kind]]],
                    self.call("aten::detach", value),
                    False,
                )
            elif kind == "user_input_mutation":
                self.call("aten::copy_", by_name[spec["user_input_name"]], value, False)
            elif kind != "token":
                raise Error(f"it has an output of the unsupported kind '{kind}'")
        return tuple(outputs)
