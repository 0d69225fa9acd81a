"""Operators, one file for each family. Importing this package declares them all."""

import importlib
import os

# Two overloads that take the same operands must stand in one file, in PyTorch's order.
for _file in sorted(os.listdir(__path__[0])):
    if _file.endswith(".py") and not _file.startswith("_"):
        importlib.import_module(f"{__name__}.{_file[:-3]}")
