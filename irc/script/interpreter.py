"""Runs a script's statements over IR values. What is known folds, and the rest becomes nodes."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

from irc.ir.builder import FOREVER
from irc.ir.emitter import LONGEST_FOLDED_LIST, constant
from irc.ir.nodes import FALSE, NONE, TRUE, Value, Values, literal
from irc.script import operators
from irc.script.arms import Raised, choose
from irc.script.builtins import iterate
from irc.script.calls import as_value, call_op
from irc.script.expressions import MISUSES, Closure, Env, Evaluator
from irc.script.language import Unsupported
from irc.script.source import member, module_named
from irc.script.syntax import LIST_METHODS, assigned_in, check_loop, list_method_owner, returns


class Interpreter(Evaluator):
    def _run(self, statements: list[ast.stmt], env: Env) -> Any:
        """A branch that may return takes all that follows with it."""
        for index, statement in enumerate(statements):
            try:
                if isinstance(statement, ast.Return):
                    return self._evaluate(statement.value, env) if statement.value else NONE
                if isinstance(statement, ast.If) and returns(statement):
                    return self._returning_if(statement, statements[index + 1 :], env)
                self._dispatch("_do", statement, env)
            except MISUSES as error:
                raise self._located(statement, error) from error
            except Raised:
                pass
            if self.out.raised:
                break
        return NONE

    # Control flow

    def _returning_if(self, statement: ast.If, rest: list[ast.stmt], env: Env) -> Any:
        condition = self._test(statement.test, env)
        shared = self.out.decided(condition) is not None  # Closures must see later assignments.
        return choose(
            self.out,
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
        merged = choose(
            self.out, condition, lambda: arm(statement.body), lambda: arm(statement.orelse)
        )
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
