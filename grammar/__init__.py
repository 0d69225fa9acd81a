"""The Lark grammars of the IR text and of operator schemas."""

from pathlib import Path
from typing import Any

from lark import Lark, Transformer


def load(name: str, transformer: Transformer[Any, Any]) -> Lark:
    """An LALR parser for `name`.lark that applies `transformer` as it reduces."""
    text = Path(__file__).with_name(f"{name}.lark").read_text(encoding="utf-8")
    return Lark(text, parser="lalr", transformer=transformer)
