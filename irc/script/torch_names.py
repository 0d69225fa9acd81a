"""What PyTorch's Python names mean in a script. PyTorch itself is never imported."""

from __future__ import annotations

import inspect
import math
from typing import Any

from irc.ir.dtypes import BY_COMMON_NAME, DType
from irc.ir.nodes import literal
from irc.script.language import Namespace, Unsupported

_FUNCTIONAL = "torch.nn.functional"
_PREFIXES = {
    "torch": "",
    "torch.special": "special_",
    "torch.linalg": "linalg_",
    "torch.fft": "fft_",
}
_MODULES = {*_PREFIXES, "torch.nn", _FUNCTIONAL, "torch.ops"}
_CONSTANTS: dict[str, Any] = {
    **{name: int(dtype) for name, dtype in BY_COMMON_NAME.items()},
    **{dtype.name.lower(): int(dtype) for dtype in DType},  # `torch.long` and its kin.
    **{name: getattr(math, name) for name in ("pi", "e", "inf", "nan")},
}
# The functions that take their op's operands in its order. `embedding`, for one, does not.
_SAME_AS_OP = """relu relu6 elu celu selu gelu silu mish glu softplus sigmoid tanh hardtanh
hardsigmoid hardswish hardshrink softshrink leaky_relu prelu threshold softmax log_softmax linear
bilinear layer_norm group_norm rms_norm pad one_hot conv1d conv2d conv3d conv_transpose1d
conv_transpose2d conv_transpose3d avg_pool1d avg_pool2d avg_pool3d max_pool1d max_pool2d max_pool3d
adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d pixel_shuffle pixel_unshuffle
cosine_similarity pairwise_distance scaled_dot_product_attention""".split()
_FUNCTIONAL_OPS = {name: name for name in _SAME_AS_OP} | {"logsigmoid": "log_sigmoid"}


def from_module(module: str, name: str) -> Any:
    """`module.name`, such as `torch.sin` or `torch.nn.functional.relu`."""
    if f"{module}.{name}" in _MODULES:
        return Namespace(f"{module}.{name}")
    if module == "torch.ops":
        return Namespace(name)
    if module == "torch" and name in _CONSTANTS:
        return literal(_CONSTANTS[name])
    if module in _PREFIXES:
        return Namespace(f"aten::{_PREFIXES[module]}{name}")
    if module == _FUNCTIONAL and name in _FUNCTIONAL_OPS:
        return Namespace(f"aten::{_FUNCTIONAL_OPS[name]}")
    raise Unsupported(
        f"{module}.{name} is not supported: call its ops, as `torch.ops.aten.op(...)`"
    )


def from_object(item: Any) -> Any:
    """A module, a function or a dtype that was imported from PyTorch."""
    if hasattr(item, "_qualified_op_name"):
        return Namespace(item._qualified_op_name)
    if inspect.ismodule(item):
        return Namespace(item.__name__.replace("torch.ops.", ""))
    if inspect.isbuiltin(item):  # Those written in C++ have the name and the operands of their op.
        return Namespace(f"aten::{item.__name__}")
    if inspect.isfunction(item):
        return from_module(item.__module__, item.__name__)
    if type(item).__name__ == "dtype":
        return from_module(*str(item).split("."))
    raise Unsupported(f"a {type(item).__name__} from outside cannot be used: make it an operand")
