"""Reads a file that holds IR text or a saved model. Only a model needs PyTorch."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cached_property
from typing import Any

import attrs

import irc.api as api
from irc.errors import Document, Error
from irc.ir.limits import MAX_TEXT_BYTES
from irc.ir.nodes import Graph

_ZIP, _PICKLE = b"PK\x03\x04", b"\x80"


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
    name = os.fspath(path)
    try:
        with open(name, "rb") as file:
            is_text = not file.peek().startswith(_ZIP)
            if is_text and os.fstat(file.fileno()).st_size > MAX_TEXT_BYTES:
                cause = f"the file is over the limit of {MAX_TEXT_BYTES >> 30} GiB for IR text"
                raise Error(cause, document=Document(name, ""))
            data = file.read()
    except OSError as error:
        raise Error(f"cannot read it: {error.strerror}", document=Document(name, "")) from None
    return read_model(data, name, graph, trust)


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
        cause = f"the text is not UTF-8: byte {error.start} is {data[error.start]:#04x}"
        raise Error(cause, hint="save it as UTF-8", document=Document(name, "")) from None
