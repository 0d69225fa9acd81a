"""Evaluates a script over IR values. What is known folds, and the rest becomes nodes."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FunctionType
from typing import Any

import attrs

from irc.ir import types
from irc.ir.builder import FOREVER, Builder
from irc.ir.emitter import LONGEST_FOLDED_LIST, constant
from irc.ir.nodes import FALSE, NONE, TRUE, Value, Values, literal
from irc.script import operators
from irc.script.builtins import BUILTINS, Iteration, collect, iterate
from irc.script.calls import as_value, call_op
from irc.script.language import Intrinsic, Macro, Namespace, Unsupported
from irc.script.source import Source, member, module_named, source_of
from irc.script.syntax import LIST_METHODS, assigned_in, check_loop, list_method_owner, returns

Env = dict[str, Any]

_DEEPEST_CALL = 100
# What comes of a script that calls a built-in or uses a value in a way that we do not support.
_MISUSES = (Unsupported, AttributeError, LookupError, TypeError, ValueError)


@attrs.frozen
class Closure:
    source: Source
    tree: ast.FunctionDef
    env: Env


class Interpreter:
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

    def _run(self, statements: list[ast.stmt], env: Env) -> Any:
        """What the statements return. A branch that may return takes all that follows with it."""
        for index, statement in enumerate(statements):
            try:
                if isinstance(statement, ast.Return):
                    return self._evaluate(statement.value, env) if statement.value else NONE
                if isinstance(statement, ast.If) and returns(statement):
                    return self._returning_if(statement, statements[index + 1 :], env)
                self._dispatch("_do", statement, env)
            except _MISUSES as error:
                raise self._located(statement, error) from error
            except _Raised:
                pass
            if self.out.raised:
                break
        return NONE

    def _evaluate(self, expression: ast.expr, env: Env) -> Any:
        try:
            result = self._dispatch("_get", expression, env)
        except _MISUSES as error:
            raise self._located(expression, error) from error
        if self.out.raised:
            raise _Raised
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

    # Control flow

    def _choose(
        self, condition: Value, then: Callable[[], Any], otherwise: Callable[[], Any]
    ) -> Any:
        """One of two results, which may be tuples, or the dicts of two arms' variables."""
        out = self.out
        decided = out.decided(condition)
        if decided is not None:
            return then() if decided else otherwise()
        results: list[Any] = []

        def build(compute: Callable[[], Any]) -> list[Value]:
            try:
                results.append(compute())
            except _Raised:
                results.append(NONE)
            return []

        arms = [
            out.capture(lambda: build(then), (condition, TRUE)),
            out.capture(lambda: build(otherwise), (condition, FALSE)),
        ]
        if arms[0].raised or arms[1].raised:
            out.merge(condition, arms)
            return results[arms[0].raised]
        pairs = list(_differences(*results))
        for side, arm in enumerate(arms):
            out.extend(arm, lambda: [as_value(out, pair[side]) for pair in pairs])  # noqa: B023
        return _merged(results[0], results[1], iter(out.merge(condition, arms)))

    def _returning_if(self, statement: ast.If, rest: list[ast.stmt], env: Env) -> Any:
        condition = self._test(statement.test, env)
        shared = self.out.decided(condition) is not None  # Closures must see later assignments.
        return self._choose(
            condition,
            lambda: self._run(statement.body + rest, env if shared else dict(env)),
            lambda: self._run(statement.orelse + rest, env if shared else dict(env)),
        )

    def _do_if(self, statement: ast.If, env: Env) -> None:
        def arm(statements: list[ast.stmt]) -> Env:
            inner = dict(env)
            self._run(statements, inner)
            return inner

        condition = self._test(statement.test, env)
        merged = self._choose(condition, lambda: arm(statement.body), lambda: arm(statement.orelse))
        if not self.out.raised:
            env.clear()
            for name, item in merged.items():
                self._define(name, item, env)

    def _do_for(self, statement: ast.For, env: Env) -> None:
        items = iterate(self.out, self._evaluate(statement.iter, env))

        def step(index: Value, inner: Env) -> Value:
            self._assign(statement.target, items.at(index), inner)
            self._run(statement.body, inner)
            return TRUE

        check_loop(statement)
        if not items.unrolls:
            return self._loop(statement, items.length, TRUE, step, env)
        for index in range(constant(items.length)):
            if not self.out.raised:
                step(literal(index), env)

    def _do_while(self, statement: ast.While, env: Env) -> None:
        def step(_: Value, inner: Env) -> Value:
            self._run(statement.body, inner)
            return FALSE if self.out.raised else self._test(statement.test, inner)

        check_loop(statement)
        condition = self._test(statement.test, env)
        for _ in range(LONGEST_FOLDED_LIST):
            if condition is TRUE:
                condition = step(NONE, env)
        self._loop(statement, FOREVER, condition, step, env)

    def _loop(
        self,
        statement: ast.stmt,
        trips: Value,
        condition: Value,
        step: Callable[[Value, Env], Value],
        env: Env,
    ) -> None:
        names = [name for name in assigned_in(statement) if name in env]

        def body(index: Value, carried: Values) -> list[Value]:
            inner = env | dict(zip(names, carried))
            goes_on = step(index, inner)
            return [goes_on, *(as_value(self.out, inner[name]) for name in names)]

        initial = [as_value(self.out, env[name]) for name in names]
        env.update(zip(names, self.out.loop(trips, condition, initial, body, names=["i", *names])))

    def _do_raise(self, statement: ast.Raise, env: Env) -> None:
        call = statement.exc
        if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name) and call.args):
            raise Unsupported('write it as `raise ValueError("...")`')
        self.out.fail(self._evaluate(call.args[0], env), f"builtins.{call.func.id}")

    # Other statements

    def _do_pass(self, statement: ast.Pass, env: Env) -> None:
        pass

    def _do_import(self, statement: ast.Import, env: Env) -> None:
        for alias in statement.names:
            path = alias.name if alias.asname else alias.name.partition(".")[0]
            env[alias.asname or path] = module_named(path)

    def _do_importfrom(self, statement: ast.ImportFrom, env: Env) -> None:
        module = module_named(statement.module or "")
        env.update(
            {alias.asname or alias.name: member(module, alias.name) for alias in statement.names}
        )

    def _do_functiondef(self, statement: ast.FunctionDef, env: Env) -> None:
        env[statement.name] = Closure(self.sources[-1], statement, env)

    def _do_assign(self, statement: ast.Assign, env: Env) -> None:
        item = self._evaluate(statement.value, env)
        for target in statement.targets:
            self._assign(target, item, env)

    def _do_annassign(self, statement: ast.AnnAssign, env: Env) -> None:
        if statement.value:
            self._assign(statement.target, self._evaluate(statement.value, env), env)

    def _do_augassign(self, statement: ast.AugAssign, env: Env) -> None:
        left, right = self._evaluate(statement.target, env), self._evaluate(statement.value, env)
        self._assign(statement.target, operators.binary(self.out, statement.op, left, right), env)

    def _do_expr(self, statement: ast.Expr, env: Env) -> None:
        owner = list_method_owner(statement.value)
        if owner and isinstance(statement.value, ast.Call):
            method: Any = statement.value.func
            args = [self._evaluate(arg, env) for arg in (owner, *statement.value.args)]
            if method.attr == "extend":
                env[owner.id] = operators.binary(self.out, ast.Add(), *args)
            else:
                env[owner.id] = call_op(self.out, LIST_METHODS[method.attr], args)
        else:
            self._evaluate(statement.value, env)

    def _assign(self, target: ast.expr, item: Any, env: Env) -> None:
        if isinstance(target, ast.Name):
            self._define(target.id, item, env)
        elif isinstance(target, (ast.Tuple, ast.List)):
            parts = self.out.unpack(item, len(target.elts)) if isinstance(item, Value) else item
            if len(parts) != len(target.elts):
                raise Unsupported(f"{len(parts)} values do not fit {len(target.elts)} names")
            for inner, part in zip(target.elts, parts):
                self._assign(inner, part, env)
        elif isinstance(target, ast.Subscript) and isinstance(target.value, ast.Name):
            container = self._evaluate(target.value, env)
            if operators.is_tensor(container):
                raise Unsupported("a script cannot write into a tensor: use select_scatter")
            key = self._evaluate(target.slice, env)
            env[target.value.id] = call_op(self.out, "irc::set_item", [container, key, item])
        else:
            raise Unsupported(f"cannot assign to `{ast.unparse(target)}`")

    def _define(self, name: str, item: Any, env: Env) -> None:
        env[name] = item
        if isinstance(item, Value) and name != "_":
            self.names.setdefault(item, name)

    # Expressions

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
            return self._choose(condition, lambda: self._test(following, env), lambda: FALSE)
        return self._choose(condition, lambda: TRUE, lambda: self._test(following, env))

    def _get_ifexp(self, tree: ast.IfExp, env: Env) -> Any:
        return self._choose(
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
        args: list[Any] = []
        if isinstance(tree.func, ast.Attribute):
            owner, name = self._evaluate(tree.func.value, env), tree.func.attr
            is_method = isinstance(owner, Value)
            function = Namespace(f"aten::{name}") if is_method else member(owner, name)
            args += [owner] * is_method
        else:
            function = self._evaluate(tree.func, env)
        args += self._spread(tree.args, env)
        keywords = {str(word.arg): self._evaluate(word.value, env) for word in tree.keywords}
        return self.call(function, args, keywords)

    def _spread(self, expressions: list[ast.expr], env: Env) -> Iterator[Any]:
        for expression in expressions:
            if not isinstance(expression, ast.Starred):
                yield self._evaluate(expression, env)
                continue
            items = iterate(self.out, self._evaluate(expression.value, env))
            if not items.unrolls:
                raise Unsupported("`*` needs a known length: join lists with +")
            yield from (items.at(literal(i)) for i in range(constant(items.length)))


class _Raised(Exception):
    """The code under evaluation has certainly raised, so the rest of its statement is skipped."""


def _differences(first: Any, second: Any) -> Iterator[tuple[Any, Any]]:
    """The pairs of parts in which the results of two arms differ."""
    if isinstance(first, dict):
        for name in first:
            if name in second:
                yield from _differences(first[name], second[name])
    elif isinstance(first, tuple) and isinstance(second, tuple) and len(first) == len(second):
        for pair in zip(first, second):
            yield from _differences(*pair)
    elif first is not second:
        if isinstance(first, Value) and isinstance(second, Value):
            if types.join(first.type, second.type) is types.ANY:
                raise Unsupported(f"one arm gives {first.type}, and the other {second.type}")
        yield first, second


def _merged(first: Any, second: Any, results: Iterator[Value]) -> Any:
    if isinstance(first, dict):
        return {k: _merged(item, second[k], results) for k, item in first.items() if k in second}
    if isinstance(first, tuple) and isinstance(second, tuple) and len(first) == len(second):
        return tuple(_merged(a, b, results) for a, b in zip(first, second))
    return first if first is second else next(results)
