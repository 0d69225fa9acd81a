"""Files of named arrays. An item of a list, a tuple or a dict is named `NAME/KEY`."""

from __future__ import annotations

import io
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np

from irc.cli.output import write
from irc.errors import Document, Error, accessing

SEPARATOR = "/"
_HINT = "save arrays of numbers by name: numpy.savez('inputs.npz', x=x)"


def load(path: str) -> dict[str, Any]:
    """The contents decide what it is, whatever its name."""
    try:
        with accessing(path, "read"), open(path, "rb") as file:
            return _read_npz(file) if file.peek().startswith(b"PK") else _read_safetensors(path)
    except (ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise Error(f"cannot read it: {error}", hint=_HINT, document=Document(path, "")) from None


def _read_npz(file: BinaryIO) -> dict[str, Any]:
    if not zipfile.is_zipfile(file):
        raise ValueError("the .npz file is cut short, or comes through a pipe")
    with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        arrays = dict(archive)
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray):  # As in the zip file that `torch.save` writes.
            raise ValueError(f"'{name}' is not a NumPy array")
    return {name: a.astype(a.dtype.newbyteorder("="), copy=False) for name, a in arrays.items()}


def _read_safetensors(path: str) -> dict[str, Any]:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "numpy") as file:
            return {name: _tensor(file, name, path) for name in file.keys()}
    except SafetensorError as error:
        raise ValueError(f"it is no .npz file, and no whole .safetensors file ({error})") from None


def _tensor(file: Any, name: str, path: str) -> Any:
    try:
        return file.get_tensor(name)
    except (TypeError, AttributeError):
        cause = f"'{name}' is {file.get_slice(name).get_dtype()}, which NumPy cannot hold"
        raise Error(cause, hint="save it as float32", document=Document(path, "")) from None


def save(values: Mapping[str, Any], path: str) -> None:
    """As .safetensors if `path` says so, and otherwise as .npz. None is left out."""
    arrays = {k: np.asarray(v, order="C") for k, v in _flattened(values) if v is not None}
    write(
        _as_safetensors(arrays) if path.lower().endswith(".safetensors") else _as_npz(arrays), path
    )


def _as_npz(arrays: dict[str, Any]) -> bytes:
    """As `numpy.savez` does, which cannot take every name."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.save(entry, array, allow_pickle=False)
    return file.getvalue()


def _as_safetensors(arrays: dict[str, Any]) -> bytes:
    import safetensors.numpy

    for name, array in arrays.items():
        if array.dtype.kind == "U":
            raise Error(
                f"'{name}' is text, which .safetensors cannot hold", hint="write a .npz file"
            )
    return safetensors.numpy.save(arrays)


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
