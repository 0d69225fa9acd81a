"""Files of named arrays. An item of a list, a tuple or a dict is named `NAME/KEY`."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from irc.cli.output import destination
from irc.errors import Document, Error

SEPARATOR = "/"
_HINT = "save arrays of numbers by name: numpy.savez('inputs.npz', x=x)"


def load(path: str) -> dict[str, Any]:
    document = Document(path, "")
    try:
        return _safetensors(path) if path.lower().endswith(".safetensors") else _npz(path)
    except OSError as error:
        raise Error(f"cannot read it: {error.strerror or error}", document=document) from None
    except (ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise Error(f"cannot read it: {error}", hint=_HINT, document=document) from None


def _npz(path: str) -> dict[str, Any]:
    with open(path, "rb") as file:
        if not zipfile.is_zipfile(file):
            raise ValueError("it is neither a .npz nor a .safetensors file")
        with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            arrays = dict(archive)
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray):  # As in the zip file that `torch.save` writes.
            raise ValueError(f"'{name}' is not a NumPy array")
    return {name: a.astype(a.dtype.newbyteorder("="), copy=False) for name, a in arrays.items()}


def _safetensors(path: str) -> dict[str, Any]:
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    try:
        return load_file(path)
    except (SafetensorError, TypeError, AttributeError) as error:  # NumPy has no bfloat16.
        raise ValueError(str(error)) from None


def save(values: Mapping[str, Any], path: str) -> None:
    """As `numpy.savez` does, which cannot take every name. None is left out."""
    with destination(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, value in _flattened(values):
            if value is not None:
                with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                    np.save(entry, value, allow_pickle=False)


def as_text(values: Mapping[str, Any]) -> Iterator[str]:
    for name, value in _flattened(values):
        if isinstance(value, np.ndarray):
            text = np.array2string(value, separator=", ", max_line_width=100)
            lead = "\n" if "\n" in text else " "
            yield f"{name}: {value.dtype}{list(value.shape)} ={lead}{text}\n"
        else:
            yield f"{name} = {value!r}\n"


def _flattened(values: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A list of plain numbers or strings stays whole."""
    for key, value in values.items():
        name = f"{prefix}{key}"
        if isinstance(value, dict):
            yield from _flattened(value, name + SEPARATOR) if value else [(name, [])]
        elif isinstance(value, (list, tuple)) and not _is_plain(value):
            yield from _flattened(dict(enumerate(value)), name + SEPARATOR)
        else:
            yield name, value


def _is_plain(items: list[Any] | tuple[Any, ...]) -> bool:
    kinds = set(map(type, items))
    return len(kinds) <= 1 and kinds <= {bool, int, float, str}
