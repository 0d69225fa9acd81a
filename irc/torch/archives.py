"""Opens the files that PyTorch saves, without running the code that they may hold."""

from __future__ import annotations

import io
import json
import pickletools
import sys
from collections.abc import Callable
from typing import Any

import torch

from irc.errors import Error
from irc.ir.limits import compiling
from irc.ir.nodes import Graph
from irc.passes.prepare import as_function
from irc.torch.arrays import as_array
from irc.torch.capture import capture, locate, using_torchscript
from irc.torch.exported.arguments import DTYPES
from irc.torch.exported.program import ExportedGraph
from irc.torch.structures import leaves_of, mapped

Weights = Callable[[], dict[str, Any]]
_SAVE_THE_MODEL = "save the model with torch.jit.save or torch.export.save"


def read_archive(data: bytes, name: str, trust: bool) -> tuple[Graph, Weights]:
    if not data.startswith(b"PK"):
        cause = "it is a pickle, such as a state dict in PyTorch's old format, and holds no graph"
        raise Error(cause, hint=_SAVE_THE_MODEL)
    try:
        # The loader's own reader: another might see other contents in a crafted zip file.
        archive = torch._C.PyTorchFileReader(io.BytesIO(data))
        records = archive.get_all_records()
    except (RuntimeError, ValueError):
        cause = "it is a zip file that PyTorch did not write, or a damaged one"
        raise Error(cause, hint=_SAVE_THE_MODEL) from None
    try:
        if "archive_format" in records:
            return _exported(archive, name)
        if "constants.pkl" not in records:
            raise Error(f"it holds {_pickled(archive)}, and no graph", hint=_SAVE_THE_MODEL)
        if not trust:
            _refuse_setstate(archive)
        return _scripted(data, name)
    except (RuntimeError, LookupError, TypeError, ValueError, AttributeError) as error:
        first = next(iter(str(error).strip().splitlines()), "")
        cause = f"cannot read the archive: {type(error).__name__}: {first[:300]}"
        raise Error(cause, hint="check that it is whole, and save it with this PyTorch") from error


def _pickled(archive: Any) -> str:
    """What `torch.save` wrote, judged by the classes that it names. Nothing is unpickled."""
    steps = pickletools.genops(archive.get_record("data.pkl"))
    modules = {str(argument).partition(" ")[0] for op, argument, _ in steps if op.name == "GLOBAL"}
    plain = modules <= {"torch", "torch._utils", "torch._tensor", "collections"}
    return "only a state dict" if plain else "a pickled Python object"


def _refuse_setstate(archive: Any) -> None:
    for record in archive.get_all_records():
        if record.lower().endswith(".py") and b"__setstate__" in archive.get_record(record):
            cause = f"{record} defines __setstate__, which loading the archive would run"
            raise Error(cause, hint="pass --trust (trust=True in Python) if you trust the file")


def _scripted(data: bytes, name: str) -> tuple[Graph, Weights]:
    with using_torchscript():
        module = torch.jit.load(io.BytesIO(data), map_location="cpu")  # type: ignore[no-untyped-call]
    if not module._c._has_method("forward"):
        raise Error("the module has no forward method")
    graph, constants = capture(module.inlined_graph, name)

    def weights() -> dict[str, Any]:
        with compiling():
            function = as_function(graph)
        lifted = [value.name for value in function.inputs if value.name in function.attributes]
        return _as_arrays(
            {
                key: constants[key] if key in constants else getattr(*locate(module, key))
                for key in lifted
            }
        )

    return graph, weights


def _exported(archive: Any, name: str) -> tuple[Graph, Weights]:
    models = [
        r for r in archive.get_all_records() if r.startswith("models/") and r.endswith(".json")
    ]
    if len(models) != 1:
        cause = f"it holds {len(models)} exported programs"
        raise Error(cause, hint="save one with torch.export.save")
    model = models[0].removeprefix("models/").removesuffix(".json")
    payloads = {}
    for folder in ("weights", "constants"):
        config = f"data/{folder}/{model}_{folder}_config.json"
        if archive.has_record(f"data/{folder}/{model}.pt"):
            raise Error(f"its {folder} are pickled", hint="export it again with this PyTorch")
        for key, entry in json.loads(archive.get_record(config))["config"].items():
            if entry["use_pickle"]:
                cause = f"'{key}' is pickled, and unpickling it could run any code"
                raise Error(cause, hint="export a model that holds only plain tensors")
            payloads[key] = _raw_tensor(archive, f"data/{folder}", entry)
    with compiling():
        exported = ExportedGraph(json.loads(archive.get_record(models[0])), name)
    tensors = {name: payloads[key] for name, key in exported.payloads.items()}
    return exported.graph, lambda: _as_arrays(tensors)


def _raw_tensor(archive: Any, folder: str, entry: dict[str, Any]) -> torch.Tensor:
    if (
        archive.has_record("byteorder")
        and archive.get_record("byteorder").decode() != sys.byteorder
    ):
        raise Error("it was written on a machine of the other byte order")
    meta = entry["tensor_meta"]
    dtype = getattr(torch, DTYPES[meta["dtype"]].common_name)
    data = bytearray(archive.get_record(f"{folder}/{entry['path_name']}"))
    flat = torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)
    sizes, strides = ([size["as_int"] for size in meta[key]] for key in ("sizes", "strides"))
    offset = meta["storage_offset"]["as_int"]
    return flat.as_strided(sizes, strides, offset)  # It checks the bounds.


def _as_arrays(values: dict[str, Any]) -> dict[str, Any]:
    for key, value in values.items():
        if any(getattr(leaf, "dtype", None) is torch.bfloat16 for leaf in leaves_of([value])):
            cause = f"'{key}' is bfloat16, which NumPy cannot hold"
            raise Error(cause, hint="save the model after model.float()")
    return {
        key: mapped(lambda v: str(v) if isinstance(v, torch.device) else as_array(v), value)
        for key, value in values.items()
    }
