"""Operators, one file for each family. A family loads when one of its ops is first asked for.

index.txt says which families declare each name. `pytest tests/test_index.py --refresh` rewrites it.
Two overloads that take the same operands must stand in one file, in PyTorch's order.
"""

import importlib
import os

from irc.ir.op import TABLE

with open(os.path.join(__path__[0], "index.txt"), encoding="utf-8") as _index:
    _FAMILIES = {name: families for name, *families in map(str.split, _index)}


def _load(name: str) -> None:
    for family in _FAMILIES[name]:
        importlib.import_module(f"{__name__}.{family}")


TABLE.promise(_FAMILIES, _load)
