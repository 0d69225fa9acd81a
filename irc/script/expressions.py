"""Evaluates a script's expressions over IR values, and inlines its calls."""

from __future__ import annotations

import ast
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FunctionType
from typing import Any

import attrs

from irc.ir.builder import Builder
from irc.ir.emitter import constant
from irc.ir.nodes import FALSE, NONE, TRUE, Value, literal
from irc.script import operators
from irc.script.arms import Raised, choose
from irc.script.builtins import BUILTINS, Iteration, collect, iterate
from irc.script.calls import as_value, call_op
from irc.script.language import Intrinsic, Macro, Namespace, Unsupported
from irc.script.source import Source, member, source_of

Env = dict[str, Any]

_DEEPEST_CALL = 100
# What comes of a script that calls a built-in or uses a value in a way that we do not support.
MISUSES = (Unsupported, AttributeError, LookupError, TypeError, ValueError)


@attrs.frozen
class Closure:
    source: Source
    tree: ast.FunctionDef
    env: Env


class Evaluator(ABC):
    def __init__(self, out: Builder, intrinsics: Mapping[str, Callable[..., Any]] | None = None):
        self.out, self.intrinsics = out, intrinsics or {}
        self.names: dict[Value, str] = {}  # The variable that first held each value.
        self.sources: list[Source] = []

    def call(self, function: Any, args: Sequence[Any], keywords: Env | None = None) -> Any:
        keywords = keywords or {}
        if isinstance(function, FunctionType):
            source = source_of(function)
            function = Closure(source, source.tree, {})
        if isinstance(function, Closure):
            return self._inline(function, args, keywords)
        if isinstance(function, Namespace):
            return call_op(self.out, function.name, args, keywords)
        if isinstance(function, Macro):
            return function.function(self.out, *args, **keywords)
        if isinstance(function, Intrinsic) and function.name in self.intrinsics:
            return self.intrinsics[function.name](*args)
        if callable(function) and function in BUILTINS and not keywords:
            return BUILTINS[function](self.out, *args)
        raise Unsupported(f"{getattr(function, '__name__', 'this')} cannot be called in a script")

    def _inline(self, closure: Closure, args: Sequence[Any], keywords: Env) -> Any:
        if len(self.sources) > _DEEPEST_CALL:
            raise Unsupported("this recursion does not end at compile time")
        self.sources.append(closure.source)
        try:
            env = closure.env | self._bind(closure, args, keywords)
            return self._run(closure.tree.body, env)
        finally:
            self.sources.pop()

    def _bind(self, closure: Closure, args: Sequence[Any], keywords: Env) -> Env:
        signature = closure.tree.args
        names = [arg.arg for arg in signature.args]
        defaults = dict(zip(reversed(names), reversed(signature.defaults)))
        # A schema's keyword-only parameters arrive by position, like all its others.
        names += [arg.arg for arg in signature.kwonlyargs]
        defaults |= {a.arg: d for a, d in zip(signature.kwonlyargs, signature.kw_defaults) if d}
        bound = dict(zip(names, args)) | keywords
        for name in defaults.keys() - bound.keys():
            bound[name] = self._evaluate(defaults[name], closure.env)
        if bound.keys() != set(names) or (len(args) > len(names) and not signature.vararg):
            cause = f"it takes ({', '.join(names)}), but gets {len(args) + len(keywords)} arguments"
            raise closure.source.error(closure.tree, cause)
        if signature.vararg:
            bound[signature.vararg.arg] = tuple(args[len(names) :])
        return bound

    @abstractmethod
    def _run(self, statements: list[ast.stmt], env: Env) -> Any:
        """What the statements return."""

    @abstractmethod
    def _assign(self, target: ast.expr, item: Any, env: Env) -> None:
        """Bind the variables of a target."""

    def _evaluate(self, expression: ast.expr, env: Env) -> Any:
        try:
            result = self._dispatch("_get", expression, env)
        except MISUSES as error:
            raise self._located(expression, error) from error
        if self.out.raised:
            raise Raised
        return result

    def _located(self, tree: ast.AST, error: Exception) -> Exception:
        code = ast.unparse(tree).splitlines()[0]
        cause = (
            str(error) if isinstance(error, Unsupported) else f"cannot compile `{code}`: {error}"
        )
        return self.sources[-1].error(tree, cause)

    def _dispatch(self, prefix: str, tree: ast.AST, env: Env) -> Any:
        method = getattr(self, f"{prefix}_{type(tree).__name__.lower()}", None)
        if method is None:
            raise Unsupported(f"`{ast.unparse(tree).splitlines()[0]}` is not supported")
        return method(tree, env)

    def _test(self, expression: ast.expr, env: Env) -> Value:
        return operators.truth(self.out, self._evaluate(expression, env))

    # One method for each kind of expression

    def _get_constant(self, tree: ast.Constant, env: Env) -> Any:
        return ... if tree.value is ... else literal(tree.value)

    def _get_name(self, tree: ast.Name, env: Env) -> Any:
        return env[tree.id] if tree.id in env else self.sources[-1].lookup(tree.id)

    def _get_attribute(self, tree: ast.Attribute, env: Env) -> Any:
        owner = self._evaluate(tree.value, env)
        if isinstance(owner, Value):
            return operators.attribute(self.out, owner, tree.attr)
        return member(owner, tree.attr)

    def _get_lambda(self, tree: ast.Lambda, env: Env) -> Any:
        body: list[ast.stmt] = [ast.copy_location(ast.Return(tree.body), tree)]
        function = ast.FunctionDef("lambda", tree.args, body, [])
        return Closure(self.sources[-1], ast.copy_location(function, tree), env)

    def _get_tuple(self, tree: ast.Tuple, env: Env) -> Any:
        return tuple(self._spread(tree.elts, env))

    def _get_list(self, tree: ast.List, env: Env) -> Any:
        return self.out.make_list([as_value(self.out, v) for v in self._spread(tree.elts, env)])

    def _get_slice(self, tree: ast.Slice, env: Env) -> Any:
        parts = (tree.lower, tree.upper, tree.step)
        return slice(*(self._evaluate(part, env) if part else NONE for part in parts))

    def _get_subscript(self, tree: ast.Subscript, env: Env) -> Any:
        target, index = self._evaluate(tree.value, env), self._evaluate(tree.slice, env)
        return operators.subscript(self.out, target, index)

    def _get_unaryop(self, tree: ast.UnaryOp, env: Env) -> Any:
        return operators.unary(self.out, tree.op, self._evaluate(tree.operand, env))

    def _get_binop(self, tree: ast.BinOp, env: Env) -> Any:
        left, right = self._evaluate(tree.left, env), self._evaluate(tree.right, env)
        return operators.binary(self.out, tree.op, left, right)

    def _get_compare(self, tree: ast.Compare, env: Env) -> Any:
        items = [self._evaluate(part, env) for part in (tree.left, *tree.comparators)]
        tests = [operators.binary(self.out, *part) for part in zip(tree.ops, items, items[1:])]
        for test in tests[1:]:
            tests[0] = call_op(self.out, "aten::__and__", [tests[0], test])
        return tests[0]

    def _get_boolop(self, tree: ast.BoolOp, env: Env) -> Any:
        first, *rest = tree.values
        condition = self._test(first, env)
        following = ast.copy_location(ast.BoolOp(tree.op, rest), tree) if rest[1:] else rest[0]
        if isinstance(tree.op, ast.And):
            return choose(self.out, condition, lambda: self._test(following, env), lambda: FALSE)
        return choose(self.out, condition, lambda: TRUE, lambda: self._test(following, env))

    def _get_ifexp(self, tree: ast.IfExp, env: Env) -> Any:
        return choose(
            self.out,
            self._test(tree.test, env),
            lambda: self._evaluate(tree.body, env),
            lambda: self._evaluate(tree.orelse, env),
        )

    def _get_joinedstr(self, tree: ast.JoinedStr, env: Env) -> Any:
        pattern = "".join(
            str(p.value) if isinstance(p, ast.Constant) else "{}" for p in tree.values
        )
        parts = [self._evaluate(p.value, env) for p in tree.values if type(p) is ast.FormattedValue]
        return call_op(self.out, "aten::format", [pattern, *parts])

    def _get_listcomp(self, tree: ast.ListComp | ast.GeneratorExp, env: Env) -> Any:
        (clause, *others), out = tree.generators, self.out
        if not others and not clause.ifs:
            items = iterate(out, self._evaluate(clause.iter, env))

            def at(index: Value) -> Any:
                inner = dict(env)
                self._assign(clause.target, items.at(index), inner)
                return self._evaluate(tree.elt, inner)

            return collect(out, Iteration(items.length, at, items.unrolls))
        append = ast.Attribute(ast.Name(".items"), "append")  # No script can use that name.
        body: ast.stmt = ast.Expr(ast.Call(append, [tree.elt], []))
        for clause in reversed(tree.generators):
            for test in reversed(clause.ifs):
                body = ast.If(test, [body], [])
            body = ast.For(clause.target, clause.iter, [body], [])
        inner = env | {".items": out.make_list([])}
        self._run([ast.copy_location(body, tree)], inner)
        return inner[".items"]

    _get_generatorexp = _get_listcomp

    def _get_call(self, tree: ast.Call, env: Env) -> Any:
        if isinstance(tree.func, ast.Attribute):
            owner = self._evaluate(tree.func.value, env)
            if isinstance(owner, Value):
                args, keywords = self._arguments(tree, env)
                return operators.method(self.out, tree.func.attr, [owner, *args], keywords)
            function = member(owner, tree.func.attr)
        else:
            function = self._evaluate(tree.func, env)
        return self.call(function, *self._arguments(tree, env))

    def _arguments(self, tree: ast.Call, env: Env) -> tuple[list[Any], Env]:
        args = list(self._spread(tree.args, env))
        return args, {str(word.arg): self._evaluate(word.value, env) for word in tree.keywords}

    def _spread(self, expressions: list[ast.expr], env: Env) -> Iterator[Any]:
        for expression in expressions:
            if not isinstance(expression, ast.Starred):
                yield self._evaluate(expression, env)
                continue
            items = iterate(self.out, self._evaluate(expression.value, env))
            if not items.unrolls:
                raise Unsupported("`*` needs a known length: join lists with +")
            yield from (items.at(literal(i)) for i in range(constant(items.length)))
