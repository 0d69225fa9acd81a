"""The methods of strings, and the rarer of Python's functions on numbers."""

from __future__ import annotations

from irc.ops.scalars import plain

# A negative `end` counts from one past the end, so that its default, -1, takes in everything.
_WITHIN = "{1}, {2}, {3} if {3} >= 0 else max(len({0}) + {3} + 1, 0)"
for _result, _names in (("int", "find rfind index rindex count"), ("bool", "startswith endswith")):
    for _name in _names.split():
        _schema = f"aten::{_name}(str self, str substr, int start=0, int end=-1) -> {_result}"
        plain(_schema, f"{{0}}.{_name}({_WITHIN})")
for _name in ("lower", "upper", "capitalize", "title", "swapcase"):
    plain(f"aten::{_name}(str self) -> str", f"{{0}}.{_name}()")
for _name in "isalnum isalpha isdecimal isdigit islower isnumeric isspace isupper".split():
    plain(f"aten::{_name}(str self) -> bool", f"{{0}}.{_name}()")
for _name in ("strip", "lstrip", "rstrip"):
    plain(f"aten::{_name}(str self, str chars=' \\n\\t\\f\\v') -> str", f"{{0}}.{_name}({{1}})")

plain("aten::split.str(str self, str? separator=None, int max=-1) -> str[]", "{0}.split({1}, {2})")
plain("aten::rsplit(str self, str separator=' ', int max=-1) -> str[]", "{0}.rsplit({1}, {2})")
plain("aten::replace(str self, str old, str new, int max=-1) -> str", "{0}.replace({1}, {2}, {3})")
plain("aten::join(str self, str[] values) -> str", "{0}.join({1})")
plain("aten::list(str t) -> str[]", "list({0})")
plain("aten::__getitem__.str(str s, int index) -> str", "{0}[{1}]")
plain(
    "aten::slice.str(str s, int? start=None, int? end=None, int step=1) -> str", "{0}[{1}:{2}:{3}]"
)
plain("aten::percentFormat(str self, t values) -> str", "{0} % {1}")
plain("aten::ord(str string) -> int", "ord({0})")
for _name in ("chr", "hex", "oct", "bin"):
    plain(f"aten::{_name}(int i) -> str", _name + "({0})")

plain("aten::divmod(int x, int y) -> (int, int)", "divmod({0}, {1})")
for _first, _second in (("float", "float"), ("int", "float"), ("float", "int")):
    plain(f"aten::divmod({_first} x, {_second} y) -> (float, float)", "divmod({0}, {1})")
plain("aten::mathremainder(Scalar a, Scalar b) -> float", "real(math.remainder, {0}, {1})")
plain("aten::gcd.int(int a, int b) -> int", "math.gcd({0}, {1})")
plain("aten::factorial(int a) -> int", "math.factorial(min({0}, 21))")  # 21! overflows already.
plain("aten::ldexp(float x, int i) -> float", "real(math.ldexp, {0}, {1})")
plain("aten::frexp(float a) -> (float, int)", "math.frexp({0})")
plain("aten::modf(float a) -> (float, float)", "math.modf({0})")
