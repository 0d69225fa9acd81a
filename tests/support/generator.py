"""Seeded random programs, as Python source that both runs eagerly and scripts.

They mix views, writes, lists, dicts, branches, loops, early exits, broadcasting and dtypes.
"""

import math
import random

import torch

SIGNATURE = "def program(a, b, c, d, k, xs: List[Tensor], n: int, flag: bool):"
_INPUTS = {"a": (3, 4), "b": (4,), "c": (3, 4), "d": (3, 1)}
_ITEM = (4,)  # The shape of the items of `xs`.


def arguments(seed):
    """`c` is float32, `k` holds integers, and `d` takes no gradient."""
    generator = torch.Generator().manual_seed(seed)

    def draw(shape, dtype=torch.float64, requires_grad=True):
        tensor = torch.randn(shape, generator=generator, dtype=torch.float64).to(dtype)
        return tensor.requires_grad_(requires_grad)

    tensors = (
        draw((3, 4)),
        draw((4,)),
        draw((3, 4), torch.float32),
        draw((3, 1), requires_grad=False),
    )
    items = [draw(_ITEM) for _ in range(1 + seed % 3)]
    return (
        *tensors,
        torch.randint(0, 3, (4,), generator=generator),
        items,
        seed % 4,
        seed % 3 == 1,
    )


def _fits(small, large):
    return len(small) <= len(large) and all(s in (1, n) for s, n in zip(small[::-1], large[::-1]))


class _Scope:
    def __init__(self, tensors, lists, dicts, ints, in_loop=False):
        self.tensors, self.lists, self.dicts = dict(tensors), dict(lists), dict(dicts)
        self.ints, self.in_loop = list(ints), in_loop

    def child(self, in_loop=False):
        return _Scope(self.tensors, self.lists, self.dicts, self.ints, self.in_loop or in_loop)


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.count = 0
        self.frozen = set()  # Lists that a loop is going over.

    def source(self):
        scope = _Scope(_INPUTS, {"xs": _ITEM}, {}, ["n"])
        lines = self.block(scope, self.random.randint(4, 14), 0)
        results = [self.tensor(scope)[0] for _ in range(3)] + [*scope.tensors][-2:]
        lists = [name for name in scope.lists if name == "xs" or self.chance(0.4)]
        lines.append(f"return {', '.join(results + lists)}")
        return "\n".join([SIGNATURE, *(f"    {line}" for line in lines)]) + "\n"

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, options):
        return self.random.choice(list(options))

    def name(self, prefix):
        self.count += 1
        return f"{prefix}{self.count}"

    def tensor(self, scope):
        names = list(scope.tensors)
        name = self.pick(names[-4:] if self.chance(0.6) else names)
        return name, scope.tensors[name]

    def index(self, scope, size):
        if self.chance(0.5):
            return f"{self.pick(scope.ints)} % {size}"
        return str(
            self.random.randrange(-size, size) if isinstance(size, int) else self.pick([0, -1])
        )

    def operand(self, scope, shape):
        """An expression that broadcasts to `shape`."""
        name, own = self.view(scope) if self.chance(0.3) else self.tensor(scope)
        return name if _fits(own, shape) else f"{name}.{self.pick(['mean', 'sum'])}()"

    def fresh(self, scope, shape, base=None):
        """A new tensor that broadcasts to `shape`, and has it if `base` has."""
        x, y = base or self.operand(scope, shape), self.operand(scope, shape)
        return self.pick(
            [
                f"torch.tanh({x} * {y})",
                f"torch.sin({x}) + {y}",
                f"({x} - {y} * 0.5)",
                f"({x} * 0.7)",
                f"torch.sigmoid({x})",
                f"({x} / ({y} * {y} + 1.5))",
                f"torch.where({y} > 0.123, {x}, {x} * {y})",
                f"torch.cos({x} + {self.pick(scope.ints)})",
                f"{x}.clone()",
                f"torch.zeros_like({x})" if self.chance(0.5) else f"torch.relu({x} + 0.321)",
                f"({x} * k[{self.index(scope, 4)}])",
            ]
        )

    def view(self, scope):
        """An expression that may share memory with a variable, and its shape."""
        x, shape = self.tensor(scope)
        count = math.prod(shape)
        options = (
            [(x, shape), (f"{x}.unsqueeze(0)", (1, *shape))] if len(shape) < 3 else [(x, shape)]
        )
        if shape:
            options += [(f"{x}[{self.index(scope, shape[0])}]", shape[1:])] * 3
            options += [(f"{x}[..., {self.index(scope, shape[-1])}]", shape[:-1])]
            options += [(f"{x}[::2]", ((shape[0] + 1) // 2, *shape[1:]))]
            if shape[0] > 1:
                options += [(f"{x}[1:]", (shape[0] - 1, *shape[1:]))] * 2
                options += [(f"{x}.unbind(0)[1]", shape[1:])] * self.chance(0.3)
        if len(shape) == 2:
            options += [(f"{x}.t()", shape[::-1])] * 2 + [(f"{x}.diagonal()", (min(shape),))]
        rare = [(f"{x}.detach()", shape), (f"{x}.double()", shape), (f"{x}.float()", shape)]
        rare += [(f"{x}.reshape([{count}])", (count,)), (f"{x}.contiguous()", shape)]
        for name, item in scope.lists.items():
            options += [(f"{name}[{self.index(scope, f'len({name})')}]", item)] * self.chance(0.5)
        options += [(f"{name}['p']", item) for name, item in scope.dicts.items()]
        return self.pick(rare if self.chance(0.12) else options)

    def with_shape(self, scope, shape):
        """A variable or a new tensor of exactly this shape."""
        names = [name for name, own in scope.tensors.items() if own == shape]
        base = self.pick(names) if names else f"torch.ones({list(shape)}, dtype=torch.float64)"
        return base if self.chance(0.35) else self.fresh(scope, shape, base)

    def condition(self, scope):
        return self.pick(
            [
                "flag",
                f"{self.pick(scope.ints)} % 2 == 0",
                f"bool({self.tensor(scope)[0]}.sum() > 0.137)",
                f"bool({self.tensor(scope)[0]}.mean() < 0.291)",
            ]
        )

    def block(self, scope, length, depth):
        kinds = [self.define] * 5 + [self.write] * 3 + [self.rebind] * 2 + [self.container] * 2
        if depth < 3:
            kinds += [self.branch, self.branch, self.loop, self.loop]
            kinds += [self.no_grad] * self.chance(0.3)
        return [line for _ in range(length) for line in self.pick(kinds)(scope, depth)]

    def nested(self, scope, depth):
        return [f"    {line}" for line in self.block(scope, self.random.randint(1, 4), depth + 1)]

    def define(self, scope, depth):
        x, shape = self.tensor(scope)
        options = [(self.fresh(scope, shape, x), shape)] * 4 + [self.view(scope)] * 4
        if shape:
            options += [(f"{x}.sum(0)", shape[1:]), (f"{x}[k % {shape[0]}]", (4, *shape[1:]))]
            options += [(f"torch.cat([{x}, {x} * 0.5])", (2 * shape[0], *shape[1:]))] * (
                shape[0] < 5
            )
        if len(shape) == 2:
            options += [(f"torch.tanh({x} @ {x}.t())", (shape[0], shape[0]))]
        for name, item in scope.lists.items():
            options += [(f"torch.stack([t.double() for t in {name}]).mean(0)", item)]
        expression, shape = self.pick(options)
        name = self.name("v")
        scope.tensors[name] = shape
        return [f"{name} = {expression}"]

    def rebind(self, scope, depth):
        name, shape = self.tensor(scope)
        return [f"{name} = {self.with_shape(scope, shape)}"]

    def write(self, scope, depth):
        x, shape = self.view(scope) if self.chance(0.6) else self.tensor(scope)
        value = self.fresh(scope, shape)
        options = [f"{x}.add_({value})", f"{x}.mul_({value})", f"{x}.copy_({value})"] * 2
        options += [
            f"{x}.tanh_()",
            f"{x}.mul_(0.5)",
            f"{x}.fill_(0.25)",
            f"{x}.clamp_(-0.71, 0.83)",
        ]
        options += [f"{x}.masked_fill_({value} > 0.213, 0.5)"]
        if shape:
            row = self.fresh(scope, shape[1:])
            options += [f"{x}[{self.index(scope, shape[0])}] = {row}"] * 3
            options += [f"{x}.index_put_([k % {shape[0]}], {row}.to({x}.dtype), True)"]
        return [self.pick(options)]

    def container(self, scope, depth):
        free = [name for name in scope.lists if name not in self.frozen]
        if not free or self.chance(0.35):
            shape, name = self.tensor(scope)[1], self.name("box")
            first, second = self.with_shape(scope, shape), self.with_shape(scope, shape)
            if self.chance(0.25):
                scope.dicts[name] = shape
                return [f"{name} = {{'p': {first}, 'q': {second}}}"]
            scope.lists[name] = shape
            return [f"{name} = [{first}, {second}]"]
        if scope.dicts and self.chance(0.3):
            name = self.pick(scope.dicts)
            return [f"{name}['{self.pick('pr')}'] = {self.with_shape(scope, scope.dicts[name])}"]
        name = self.pick(free)
        item = self.with_shape(scope, scope.lists[name])
        options = [f"{name}.append({item})"] * 4 + [
            f"{name}.insert(1, {item})",
            f"{name}.reverse()",
        ]
        options += [f"{name}[{self.index(scope, f'len({name})')}] = {item}", f"{name} += [{item}]"]
        options += [f"if len({name}) > 1:\n    {name}.pop()"]
        if self.chance(0.1) and not self.frozen:
            other = self.name("box")
            scope.lists[other] = scope.lists[name]
            return [f"{other} = {name} if {self.condition(scope)} else {name}[::-1]"]
        return self.pick(options).split("\n")

    def branch(self, scope, depth):
        lines = [f"if {self.condition(scope)}:", *self.nested(scope.child(), depth)]
        if scope.in_loop and self.chance(0.3):
            lines.append(f"    {self.pick(['break', 'continue'])}")
        if self.chance(0.6):
            lines += ["else:", *self.nested(scope.child(), depth)]
        return lines

    def loop(self, scope, depth):
        inner, counter = scope.child(in_loop=True), self.name("i")
        kind = self.pick(["range", "range", "while", "items"])
        if kind == "items":
            name = self.pick(scope.lists)
            inner.tensors[counter] = scope.lists[name]
            frozen, self.frozen = self.frozen, set(scope.lists)
            body, self.frozen = self.nested(inner, depth), frozen
            return [f"for {counter} in {name}:", *body]
        inner.ints.append(counter)
        if kind == "range":
            return [
                f"for {counter} in range({self.pick(['n', '2', '3'])}):",
                *self.nested(inner, depth),
            ]
        header = f"while {counter} < 3 and {self.condition(scope)}:"
        return [f"{counter} = 0", header, f"    {counter} += 1", *self.nested(inner, depth)]

    def no_grad(self, scope, depth):
        inner = scope.child()
        x, shape = self.tensor(inner)
        name = self.name("v")
        lines = [*self.write(inner, depth), f"{name} = {self.fresh(inner, shape, x)}"]
        scope.tensors[name] = shape
        return ["with torch.no_grad():", *(f"    {line}" for line in lines)]
