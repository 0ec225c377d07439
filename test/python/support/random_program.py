"""Draws a program op by op, as IR and as PyTorch's values at once."""

import math
import random
from dataclasses import dataclass
from string import ascii_lowercase as letters

import torch

SIZES = [1, 2, 3, 4, 5, 6, 8, 12]
MESHES = [{"x": 2}, {"x": 3}, {"x": 4}, {"x": 2, "y": 2}, {"x": 3, "y": 2}]
LARGEST = 2000
TYPES = {torch.float64: "f32", torch.int64: "i64", torch.bool: "i1"}


@dataclass(frozen=True)
class Value:
    """Floats are f32 in the program, and f64 in the reference."""

    name: str
    tensor: torch.Tensor

    @property
    def shape(self):
        return list(self.tensor.shape)

    @property
    def type(self):
        return f"tensor<{'x'.join([*map(str, self.shape), TYPES[self.tensor.dtype]])}>"


class Program:
    def __init__(self, seed, *, stages=1, micro_batches=1, trains=True):
        self.random = random.Random(seed)
        self.generator = torch.Generator().manual_seed(seed)
        self.axes = self.random.choice(MESHES if stages == 1 else MESHES[:2])
        self.stages, self.micro_batches, self.trains = stages, micro_batches, trains
        self.arguments, self.lines, self.values = [], [], []

    def sharded_dims(self, shape, axes):
        """Returns the dims of a sharding, with uneven shards, factors and sub-axes."""
        if self.axes.get("x") == 4 and "x" in axes and self.random.random() < 0.5:
            axes = ["x:(1)2", "x:(2)2"]
        dims = []
        for size in shape:
            major = self.random.choice([1, 1, 2, 3])
            dims.append({major: [], -1: []} if size % major == 0 < major - 1 else {-1: []})
        for axis in self.random.sample(axes, len(axes)):
            if dims and self.random.random() < 0.7:
                self.random.choice(list(self.random.choice(dims).values())).append(axis)
        return [
            " * ".join(
                f"{(factor if factor > 0 else size // max(dim)) if len(dim) > 1 else ''}"
                f"{{{', '.join(used)}}}"
                for factor, used in dim.items()
            )
            for size, dim in zip(shape, dims, strict=True)
        ]

    def sharding(self, shape, *, partial=False):
        axes = list(self.axes)
        summed_over = [axes.pop()] if partial and self.random.random() < 0.15 else []
        reduction = "".join(f", sum{{{axis}}}" for axis in summed_over)
        return f"<#mesh, [{', '.join(self.sharded_dims(shape, axes))}]{reduction}>"

    def argument(self, tensor, role, sharding=None):
        value = Value(f"%arg{len(self.arguments)}", tensor.requires_grad_(role == "parameter"))
        if sharding is None and self.random.random() < 0.7:
            sharding = self.sharding(value.shape, partial=role == "input")
        note = f", dist.sharding = #dist.sharding{sharding}" if sharding else ""
        self.arguments.append((value, f'{value.name}: {value.type} {{dist.role = "{role}"{note}}}'))
        return value

    def floats(self, shape):
        return torch.randn(shape, generator=self.generator).double()

    def weight(self, shape):
        return self.argument(self.floats(shape), "parameter")

    def indices(self, shape, low, high):
        return self.argument(torch.randint(low, high, shape, generator=self.generator), "input")

    def op(self, text, tensor, *operands, form="{0} -> {result}"):
        value = Value(f"%{len(self.lines)}", tensor)
        types = [operand.type for operand in operands]
        signature = form.format(*types, all=", ".join(types), result=value.type)
        self.lines.append(f"{value.name} = {text} : {signature}")
        return value

    def same(self, text, tensor):
        return self.op(text, tensor, form="{result}")

    def general(self, text, tensor, *operands):
        return self.op(text, tensor, *operands, form="({all}) -> {result}")

    def batch(self):
        """An input whose rows are sharded over the first axis, and split into micro-batches."""
        shape = [self.random.choice([4, 7, 12]), *self.random.choices(SIZES, k=2)]
        rows = self.argument(self.floats(shape), "input", "<#mesh, [{x}, {}, {}]>")
        if self.micro_batches > 1:
            layout = "<#mesh, [{x, mb}, {}, {}]>"
            rows = self.same(f"dist.constraint {rows.name} to {layout}", rows.tensor)
        self.values.append(rows)

    def grow(self, count):
        goal = len(self.values) + count
        while len(self.values) < goal:
            x = self.random.choice(self.values[-3:] if self.random.random() < 0.8 else self.values)
            if x.shape and x.tensor.numel() <= LARGEST:
                self.values.append(self.random.choice(STEPS)(self, x, self.dim(x)))
            elif x.shape:
                self.values.append(reduce(self, x, self.dim(x)))
            else:
                self.values.append(broadcast(self, x, 0))

    def dim(self, x):
        """Picks a dim, but rarely the rows, which micro-batches could not keep apart."""
        spares_rows = self.micro_batches > 1 and len(x.shape) > 1 and self.random.random() < 0.9
        return self.random.randrange(spares_rows, len(x.shape))

    def like(self, x):
        others = [value for value in self.values if value.shape == x.shape]
        return self.random.choice(others) if self.random.random() < 0.7 else self.weight(x.shape)

    def loss(self):
        """A weighted mean of the last few values, so that gradients differ by position."""
        total = None
        for x in self.values[-3:]:
            weights = self.argument(self.floats(x.shape) / x.tensor.numel(), "frozen")
            term = self.same(f"nn.mul {x.name}, {weights.name}", x.tensor * weights.tensor)
            every = list(range(len(x.shape)))
            term = self.op(f"nn.reduce sum {term.name} over {every}", term.tensor.sum(), term)
            if total:
                term = self.same(f"nn.add {total.name}, {term.name}", total.tensor + term.tensor)
            total = term
        return total

    def text(self, results, attributes=""):
        mesh = [f"{axis} = {size}" for axis, size in self.axes.items()]
        mesh += [f"pp = {self.stages} stages"] * (self.stages > 1)
        mesh += [f"mb = {self.micro_batches} time"] * (self.micro_batches > 1)
        declared = [
            f"{x.type} {{dist.sharding = #dist.sharding{self.sharding(x.shape, partial=True)}}}"
            if self.random.random() < 0.7
            else x.type
            for x in results
        ]
        return "\n".join(
            [
                f"#mesh = #dist.mesh<{', '.join(mesh)}>",
                f"module attributes {{dist.mesh = #mesh{attributes}}} {{",
                "func.func @main(",
                ",\n".join(text for _, text in self.arguments),
                f") -> ({', '.join(declared)}) {{",
                *self.lines,
                f"return {', '.join(x.name for x in results)}",
                f"  : {', '.join(x.type for x in results)}",
                "}\n}\n",
            ]
        )


def unary(p, x, _):
    name, function = p.random.choice(
        [("tanh", torch.tanh), ("neg", torch.neg), ("silu", torch.nn.functional.silu)]
    )
    return p.same(f"nn.{name} {x.name}", function(x.tensor))


def binary(p, x, _):
    name, y = p.random.choice(["add", "add", "sub", "mul"]), p.like(x)
    return p.same(f"nn.{name} {x.name}, {y.name}", getattr(torch, name)(x.tensor, y.tensor))


def mask(p, x, dim):
    view = [-1 if each == dim else 1 for each in range(len(x.shape))]
    iota = p.same(f"nn.iota along {dim}", torch.arange(x.shape[dim]).view(view).expand(x.shape))
    bound = p.same("nn.constant dense<2>", torch.full(x.shape, 2))
    low = p.op(f"nn.compare lt {iota.name}, {bound.name}", iota.tensor < 2, iota, form="{0}")
    y = p.like(x)
    return p.same(f"nn.select {low.name}, {x.name}, {y.name}", x.tensor.where(low.tensor, y.tensor))


def constrain(p, x, _):
    if p.micro_batches > 1 and p.random.random() < 0.7:
        return x
    return p.same(f"dist.constraint {x.name} to {p.sharding(x.shape, partial=True)}", x.tensor)


def reshape(p, x, dim):
    start = min(dim, p.random.randrange(2)) if p.micro_batches > 1 else 0
    shape, left = x.shape[:start], math.prod(x.shape[start:])
    for _ in range(p.random.randrange(3)):
        shape.append(p.random.choice([size for size in range(1, left + 1) if left % size == 0]))
        left //= shape[-1]
    return p.op(f"nn.reshape {x.name}", x.tensor.reshape([*shape, left]), x)


def transpose(p, x, dim):
    order = list(range(len(x.shape)))
    order.append(order.pop(dim))
    return p.op(f"nn.transpose {x.name} by {order}", x.tensor.permute(order), x)


def broadcast(p, x, dim):
    shape = [*x.shape[:dim], p.random.choice(SIZES[:4]), *x.shape[dim:]]
    dims = [each for each in range(len(shape)) if each != dim]
    return p.op(f"nn.broadcast {x.name} to {dims}", x.tensor.unsqueeze(dim).expand(shape), x)


def stepping(x, dim, start, step):
    starts, steps = [0] * len(x.shape), [1] * len(x.shape)
    starts[dim], steps[dim] = start, step
    return f"{x.name} from {starts} by {steps}"


def slice_(p, x, dim):
    start, step = p.random.randrange(x.shape[dim]), p.random.choice([1, 1, 2, -1])
    picked = torch.arange(start, x.shape[dim] if step > 0 else -1, step)
    return p.op(f"nn.slice {stepping(x, dim, start, step)}", x.tensor.index_select(dim, picked), x)


def pad(p, x, dim):
    start, step, fill = p.random.randrange(3), p.random.choice([1, 2]), p.random.choice([0.0, 1.5])
    shape = x.shape
    shape[dim] = start + step * shape[dim]
    at = torch.arange(start, shape[dim], step)
    padded = torch.full(shape, fill, dtype=torch.float64).index_copy(dim, at, x.tensor)
    return p.op(f"nn.pad {stepping(x, dim, start, step)} with ({fill} : f32)", padded, x)


def concat(p, x, dim):
    y = p.like(x)
    joined = torch.cat([x.tensor, y.tensor], dim)
    return p.general(f"nn.concat {x.name}, {y.name} along {dim}", joined, x, y)


def window(p, x, dim):
    """Takes a window at a start that may need clamping, and sometimes puts it back changed."""
    size, start = p.random.randint(1, x.shape[dim]), p.indices([], -1, x.shape[dim] + 1)
    first = start.tensor.clamp(0, x.shape[dim] - size).item()
    starts = [start] * len(x.shape)
    at = f"{x.name}[{', '.join(each.name for each in starts)}]"
    part = p.general(f"nn.dynamic_slice {at}", x.tensor.narrow(dim, first, size), x, *starts)
    if p.random.random() < 0.5:
        return part
    part = unary(p, part, dim)
    updated = x.tensor.slice_scatter(part.tensor, dim, first, first + size)
    return p.general(f"nn.update_slice {at} = {part.name}", updated, x, part, *starts)


def reduce(p, x, dim):
    kind = p.random.choice(["sum", "sum", "max", "min"])
    if kind != "sum":
        # Distinct weights break ties, which rounding would settle either way.
        y = p.weight(x.shape)
        x = p.same(f"nn.add {x.name}, {y.name}", x.tensor + y.tensor)
    function = {"sum": torch.sum, "max": torch.amax, "min": torch.amin}[kind]
    return p.op(f"nn.reduce {kind} {x.name} over [{dim}]", function(x.tensor, dim), x)


def along(p, x, dim):
    name = p.random.choice(["cumsum", "softmax"])
    return p.same(f"nn.{name} {x.name} along {dim}", getattr(torch, name)(x.tensor, dim))


def matmul(p, x, dim):
    own = letters[: len(x.shape)]
    sizes = dict(zip(own, x.shape, strict=True)) | {"z": p.random.choice(SIZES)}
    summed = own[dim] if p.random.random() < 0.9 else ""
    shared = [letter for letter in own[1:] if letter != summed and p.random.random() < 0.3]
    other = [*summed, *shared, *"z" * (p.random.random() < 0.8)]
    p.random.shuffle(other)
    result = [letter for letter in sizes if letter != summed and letter in [*own, *other]]
    result[1:] = p.random.sample(result[1:], len(result[1:]))
    shape = [sizes[letter] for letter in other]
    earlier = [value for value, _ in p.arguments if value.tensor.requires_grad]
    tied = [value for value in earlier if value.shape == shape]
    operands = [(own, x), ("".join(other), p.random.choice(tied) if tied else p.weight(shape))]
    p.random.shuffle(operands)
    (left, lhs), (right, rhs) = operands
    spec = f"{left},{right}->{''.join(result)}"
    product = torch.einsum(spec, lhs.tensor, rhs.tensor)
    return p.general(f'nn.matmul "{spec}" {lhs.name}, {rhs.name}', product, lhs, rhs)


def indexing(p, x, dim):
    """Some indices are out of range, and so select or add nothing."""
    own = letters[: len(x.shape)]
    spec = f'"{own.replace(own[dim], "*")},{own[dim]}->{own}"'
    gathers, other = p.random.random() < 0.5, p.random.choice(SIZES)
    rows, count = (x.shape[dim], other) if gathers else (other, x.shape[dim])
    ids = p.indices([count], -1, rows + 1)
    hot = (ids.tensor[:, None] == torch.arange(rows)).double()
    moved = (x.tensor.movedim(dim, -1) @ (hot.T if gathers else hot)).movedim(-1, dim)
    name = "gather" if gathers else "scatter_add"
    return p.general(f"nn.{name} {spec} {x.name}[{ids.name}]", moved, x, ids)


def windows(p, x, dim):
    length, step, spacing = (p.random.randint(1, bound) for bound in (3, 2, 2))
    start, count = p.random.randint(-2, 1), p.random.choice(SIZES)
    at = start + step * torch.arange(count)[:, None] + spacing * torch.arange(length)
    rows = torch.nn.functional.pad(x.tensor.movedim(dim, -1), (0, 1), value=1.5)
    taken = rows[..., at.where((at >= 0) & (at < x.shape[dim]), -1)].movedim(-2, dim)
    text = f"along [{dim}] from [{start}] by [{step}] spaced [{spacing}] with (1.5 : f32)"
    return p.op(f"nn.windows {x.name} {text}", taken, x)


def body(p, x, y):
    """Returns a body that makes another `x` from the two, and the function that it computes."""
    dim, name = p.dim(x), f"%in{len(p.lines)}_{p.random.randrange(10**6)}"
    text, function = p.random.choice(
        [
            (f"nn.tanh {name}y", torch.tanh),
            (f"nn.cumsum {name}y along {dim}", lambda y: y.cumsum(dim)),
            (f"nn.softmax {name}y along {dim}", lambda y: y.softmax(dim)),
        ]
        + [(f"dist.constraint {name}y to {p.sharding(x.shape, partial=True)}", lambda y: y)]
        * (p.micro_batches == 1)
    )
    lines = [
        f"^body({name}x: {x.type}, {name}y: {y.type}):",
        f"{name}a = {text} : {x.type}",
        f"{name}b = nn.sub {name}a, {name}x : {x.type}",
        f"nn.yield {name}b : {x.type}",
    ]
    return "\n".join(["{", *lines, "}"]), lambda x: function(y.tensor) - x


def loop(p, x, _):
    y, count = p.like(x), p.random.randrange(4)
    (text, function), carried = body(p, x, y), x.tensor
    for _ in range(count):
        carried = function(carried)
    result = p.general(f"nn.for {count} ({x.name}, {y.name})", carried, x, y)
    p.lines[-1] += text
    return result


def branch(p, x, _):
    """A branch has no gradient."""
    if p.trains:
        return x
    y, condition = p.like(x), p.argument(p.floats([]) > 0, "input", "<#mesh, []>")
    bodies = [body(p, x, y) for _ in range(2)]
    taken = bodies[0 if condition.tensor else 1][1](x.tensor)
    result = p.general(f"nn.if {condition.name} ({x.name}, {y.name})", taken, x, y)
    p.lines[-1] += " else ".join(text for text, _ in bodies)
    return result


def local_region(p, x, dim):
    """Each rank takes the running sum of its own shard."""
    axis, ranks = p.random.choice(list(p.axes.items()))
    if x.shape[dim] % ranks:
        return x
    dims = ", ".join(f"{{{axis * (each == dim)}}}" for each in range(len(x.shape)))
    shards = x.tensor.unflatten(dim, (ranks, -1))
    own = p.op(f"dist.to_local {x.name} as <#mesh, [{dims}]>", shards.select(dim, 0), x)
    own = p.same(f"nn.cumsum {own.name} along {dim}", own.tensor)
    expected = shards.cumsum(dim + 1).flatten(dim, dim + 1)
    return p.op(f"dist.from_local {own.name} as <#mesh, [{dims}]>", expected, own)


def other_mesh(p, x, dim):
    """Some of the ranks, in any order, as a mesh of one axis."""
    if p.stages > 1 or p.micro_batches > 1:
        return x
    count = math.prod(p.axes.values())
    ranks = p.random.sample(range(count), p.random.randint(1, count))
    dims = ", ".join(f"{{{'z' * (each == dim)}}}" for each in range(len(x.shape)))
    mesh = f"#dist.mesh<z = {len(ranks)}, ranks {ranks}>"
    return p.same(f"dist.constraint {x.name} to <{mesh}, [{dims}]>", x.tensor)


STEPS = [
    *[unary, binary, binary, mask, constrain, constrain, reshape, reshape, transpose, broadcast],
    *[slice_, pad, concat, window, reduce, along, matmul, matmul, matmul, indexing],
    *[windows, loop, branch, local_region, other_mesh],
]
