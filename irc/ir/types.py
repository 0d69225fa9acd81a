"""Types. Each exists once, so they compare and hash by identity.

Beyond what TorchScript checks, a type may be *refined*: a tensor's dtype and shape, a list's
length, and whether no value of it exists yet. `erased` drops all that.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import attrs

from irc.ir.dtypes import DType

Shape = tuple[int | None, ...]


class Marks(NamedTuple):
    """What PyTorch saw of a tensor in one run. Inferred types have no marks."""

    strides: tuple[int, ...] | None = None
    requires_grad: bool | None = None
    device: str | None = None
    undefined: bool = False


NO_MARKS = Marks()


@attrs.frozen(eq=False, repr=False)
class Type:
    kind: str  # "Tensor", "List", "Optional", "Tuple", "Dict", "Union", ..., or a plain name.
    args: tuple[Type, ...]
    dtype: DType | None
    shape: Shape | None  # A tensor's sizes, or a list's length as its one size.
    marks: Marks
    fields: tuple[str, ...]  # Of a named tuple.
    vacant: bool  # No value has it: it types the items of an empty list, and yields in a join.
    text: str
    holds_tensor: bool
    holds_float: bool  # Whether it may hold a tensor that takes a gradient.
    mutable: bool  # Whether it may hold anything that an op can write.
    _erased: Type | None

    @property
    def erased(self) -> Type:
        return self._erased or self

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def length(self) -> int | None:
        return self.shape[0] if self.kind == "List" and self.shape else None

    @property
    def item(self) -> Type:
        """What a list, an optional or a dict holds."""
        return self.args[-1]

    @property
    def is_object(self) -> bool:
        return self.kind.startswith(("__torch__.", "ClassType<"))

    def __repr__(self) -> str:
        return self.text


_TYPES: WeakValueDictionary[tuple[Any, ...], Type] = WeakValueDictionary()


def make(
    kind: str,
    args: tuple[Type, ...] = (),
    dtype: DType | None = None,
    shape: Shape | None = None,
    marks: Marks = NO_MARKS,
    fields: tuple[str, ...] = (),
    vacant: bool = False,
) -> Type:
    key = (kind, args, dtype, shape, marks, fields, vacant)
    found = _TYPES.get(key)
    if found is None:
        plain = (kind, tuple(arg.erased for arg in args), None, None, NO_MARKS, (), False)
        hides = kind in ("Tensor", "Any") or kind.startswith(("__torch__.", "ClassType<"))
        integral = dtype is not None and dtype.category < 2
        found = _TYPES[key] = Type(
            *key,
            text=_tensor_text(dtype, shape, marks)
            if kind == "Tensor"
            else _text(kind, args, fields),
            holds_tensor=hides or any(arg.holds_tensor for arg in args),
            holds_float=(hides and not integral) or any(arg.holds_float for arg in args),
            mutable=hides or kind in ("List", "Dict") or any(arg.mutable for arg in args),
            erased=None if plain == key else make(*plain),
        )
    return found


def _tensor_text(dtype: DType | None, shape: Shape | None, marks: Marks) -> str:
    if marks.undefined:
        return "Tensor[Undefined]"
    complete = dtype is not None and shape is not None
    if not complete and marks == NO_MARKS:
        return "Tensor"  # PyTorch's parser takes no partial type.
    parts = ["*" if size is None else str(size) for size in shape or ()]
    if marks.strides:
        parts.append(f"strides={list(marks.strides)}")
    if marks.requires_grad is not None:
        parts.append(f"requires_grad={int(marks.requires_grad)}")
    if marks.device:
        parts.append(f"device={marks.device}")
    name = "Tensor" if dtype is None else dtype.name + "Tensor" * (shape is None)
    return f"{name}({', '.join(parts)})"


def _text(kind: str, args: tuple[Type, ...], fields: tuple[str, ...]) -> str:
    if fields:
        return f"NamedTuple({', '.join(f'{name} : {arg}' for name, arg in zip(fields, args))})"
    if kind == "Tuple":
        return f"({', '.join(arg.text for arg in args)})"
    # PyTorch's containers are invariant: `cat` refuses a `Float(2)[]`.
    inner = ", ".join(arg.erased.text for arg in args)
    if kind in ("List", "Optional"):
        return inner + ("[]" if kind == "List" else "?")
    return f"{kind}({inner})" if args else kind


def tensor(dtype: DType | None = None, shape: Shape | None = None) -> Type:
    return make("Tensor", (), dtype, shape)


def list_of(item: Type, length: int | None = None) -> Type:
    return make("List", (item,), None, None if length is None else (length,))


def optional(item: Type) -> Type:
    return item if item.kind in ("Optional", "NoneType", "Any") else make("Optional", (item,))


def tuple_of(items: Iterable[Type]) -> Type:
    return make("Tuple", tuple(items))


def dict_of(key: Type, item: Type) -> Type:
    return make("Dict", (key, item))


@lru_cache(maxsize=4096)
def vacant(like: Type) -> Type:
    """The type below every refinement of `like`."""
    if like.kind in ("Never", "NoneType"):
        return like
    return make(like.kind, tuple(map(vacant, like.args)), vacant=True)


TENSOR = tensor()
INT, FLOAT, BOOL, COMPLEX, SCALAR = map(make, ("int", "float", "bool", "complex", "Scalar"))
STR, DEVICE, NONE, ANY = map(make, ("str", "Device", "NoneType", "Any"))
NEVER = make("Never")  # The items of a script's `[]`, until something is appended.
INTS = list_of(INT)
_NUMBERS = ("int", "float", "complex", "Scalar")


def marked(tensor_type: Type, requires_grad: bool | None) -> Type:
    marks = tensor_type.marks._replace(requires_grad=requires_grad)
    return make("Tensor", (), tensor_type.dtype, tensor_type.shape, marks)


def unmarked(type_: Type, sizes: bool = False) -> Type:
    """An annotation cut down to what holds in other runs: dtype and rank, and `sizes` if asked."""
    if type_.kind != "Tensor":
        return type_.erased
    shape = type_.shape
    return tensor(type_.dtype, shape if sizes or shape is None else (None,) * len(shape))


def join(first: Type, second: Type) -> Type:
    """The most refined type that covers both."""
    if first is second or second is NEVER:
        return first
    if first is NEVER:
        return second
    kinds = (first.kind, second.kind)
    if "NoneType" in kinds:
        return optional(second if first.kind == "NoneType" else first)
    if "Optional" in kinds:
        return optional(join(required(first), required(second)))
    if first.kind != second.kind or len(first.args) != len(second.args):
        if first.vacant or second.vacant:
            return second if first.vacant else first
        if first.kind in _NUMBERS and second.kind in _NUMBERS:
            return SCALAR
        unions = [t for t in (first, second) if t.kind == "Union"]
        return next((t for t in unions if accepts(t, first) and accepts(t, second)), ANY)
    args = tuple(map(join, first.args, second.args))
    if first.vacant or second.vacant:
        kept = second if first.vacant else first
        return make(kept.kind, args, kept.dtype, kept.shape, vacant=kept.vacant)
    shape = None
    if first.shape is not None and second.shape is not None and first.rank == second.rank:
        shape = tuple(a if a == b else None for a, b in zip(first.shape, second.shape))
    if first.kind == "List" and shape == (None,):
        shape = None
    return make(first.kind, args, first.dtype if first.dtype is second.dtype else None, shape)


def join_all(types: Iterable[Type], start: Type = NEVER) -> Type:
    for type_ in types:
        start = join(start, type_)
    return start


def required(type_: Type) -> Type:
    """`T` for `T?`, and any other type itself."""
    return type_.item if type_.kind == "Optional" else type_


def is_variable(type_: Type) -> bool:
    """Whether a schema's type is a variable, such as `t` or `tVal`."""
    return type_.kind[0] == "t"


def accepts(wanted: Type, given: Type) -> bool:
    """Whether TorchScript lets a value of type `given` stand where `wanted` is declared."""
    kind = wanted.kind
    if wanted is given or kind == "Any" or is_variable(wanted):
        return True
    if kind == "Optional":
        return given.kind == "NoneType" or accepts(wanted.item, required(given))
    if kind == "Union":
        members = given.args if given.kind == "Union" else (given,)
        if given.kind == "Optional":
            members = (given.item, NONE)
        return all(any(accepts(arg, member) for arg in wanted.args) for member in members)
    if kind == "Scalar":
        return given.kind in _NUMBERS
    if kind != given.kind or len(wanted.args) != len(given.args):
        return False
    return all(map(accepts if kind == "Tuple" else _same, wanted.args, given.args))


def _same(wanted: Type, given: Type) -> bool:
    if is_variable(wanted) or wanted.erased is given.erased:
        return True
    alike = wanted.kind == given.kind and len(wanted.args) == len(given.args)
    return alike and all(map(_same, wanted.args, given.args))


def contains(type_: Type, matches: Callable[[Type], bool]) -> bool:
    return matches(type_) or any(contains(arg, matches) for arg in type_.args)
