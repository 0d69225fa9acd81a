"""Reads a file that holds IR text or a saved model. Only a model needs PyTorch."""

from __future__ import annotations

import io
import os
from collections.abc import Callable
from functools import cached_property
from typing import Any, BinaryIO

import attrs

import irc.api as api
from irc.errors import Document, Error, accessing
from irc.ir.limits import MAX_TEXT_BYTES
from irc.ir.nodes import Graph

_ZIP, _PICKLE = b"PK\x03\x04", b"\x80"
_CHUNK_BYTES = 1 << 20


@attrs.frozen
class Model:
    graph: Graph
    _read_weights: Callable[[], dict[str, Any]] = dict

    @cached_property
    def weights(self) -> dict[str, Any]:
        """The values that the file holds, by input name, with arrays for tensors. Text has none."""
        return self._read_weights()


def load(path: str | os.PathLike[str], *, graph: int | None = None, trust: bool = False) -> Graph:
    """Read IR text, a TorchScript archive or a `torch.export` program."""
    return load_model(path, graph=graph, trust=trust).graph


def load_model(
    path: str | os.PathLike[str], *, graph: int | None = None, trust: bool = False
) -> Model:
    """As `load`, with the weights. Unless you `trust` the file, none of its code runs."""
    name = os.fsdecode(path) if isinstance(path, (str, os.PathLike)) else ""
    if not name or "\n" in name or "\0" in name:
        raise Error(f"expected the path of a file, not {path!r:.60}", hint="irc.parse takes text")
    with accessing(name, "read"), open(name, "rb") as file:
        _refuse_long_text(file.peek(), os.fstat(file.fileno()).st_size, name)
        data = contents(file, name)
    return read_model(data, name, graph, trust)


def contents(file: BinaryIO, name: str) -> bytes:
    """A pipe has no size to ask for beforehand, and may never end."""
    data = io.BytesIO()
    head = chunk = file.read(_CHUNK_BYTES)
    while data.write(chunk):
        _refuse_long_text(head, data.tell(), name)
        # A short read was the end, and a terminal would wait for a second Ctrl-D.
        chunk = file.read(_CHUNK_BYTES) if len(chunk) == _CHUNK_BYTES else b""
    return data.getvalue()


def _refuse_long_text(head: bytes, size: int, name: str) -> None:
    if size > MAX_TEXT_BYTES and not head.startswith(_ZIP):
        cause = f"the file is over the limit of {MAX_TEXT_BYTES >> 30} GiB for IR text"
        raise Error(cause, document=Document(name, ""))


def read_model(data: bytes, name: str, index: int | None, trust: bool) -> Model:
    """The contents decide what it is, whatever its name."""
    if not data.startswith((_ZIP, _PICKLE)):
        return Model(api.parse(_decode(data, name), name=name, graph=index))
    try:
        if index not in (None, 1):
            raise Error("a saved model holds one graph", hint="leave out --graph")
        from irc.torch.archives import read_archive

        return Model(*read_archive(data, name, trust))
    except Error as error:
        error.document = error.document or Document(name, "")
        raise


def _decode(data: bytes, name: str) -> str:
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        cause = f"the text is not UTF-8: line {line} has the byte {data[error.start]:#04x}"
        hint = "save it as UTF-8. Besides text, only .pt and .pt2 files hold a graph"
        raise Error(cause, hint=hint, document=Document(name, "")) from None
