"""The values of a program. Each op refers to its operands, so a value is also its own graph."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import torch

from distopt.torch.ir.sizes import Formula, Size

Shape = tuple[Size, ...]
Scalar = bool | int | float
Role = Literal["parameter", "frozen", "input", "setting", "state"]

# The name of the result that a training step differentiates.
LOSS = "loss"

ELEMENT_TYPES = {
    torch.bool: "i1",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
}
# Maps a size in bytes to the integer type of that size.
BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


@dataclass(frozen=True)
class Type:
    shape: Shape
    dtype: torch.dtype


@dataclass(frozen=True)
class Origin:
    """Where in the model an op comes from."""

    # The dotted path of the innermost module; empty for the model itself.
    module: str = ""
    # A file's base name and a line in it.
    source: tuple[str, int] | None = None
    # The number of the model's own checkpointed region that the op is in.
    checkpoint: int | None = None
    # Whether the model has switched autocast off around the op.
    is_full_precision: bool = False

    def describe(self) -> str:
        place = f'in module "{self.module}"' if self.module else "in the model"
        if self.source is None:
            return place
        file, line = self.source
        return f"{place}, at {file}:{line}"


@dataclass(frozen=True)
class Bound:
    """Integers are valid if they are in [`lowest`, `limit`) or equal to `ignored`."""

    limit: Size
    ignored: int | None = None
    lowest: int = 0


@dataclass(frozen=True)
class Patch:
    """A strided part of a contiguous tensor that is set to one value, such as a padding row."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    value: float


@dataclass(frozen=True)
class Distribution:
    """A normal or uniform distribution. The ranks draw from it; the host patches and copies."""

    mean: float
    deviation: float
    is_uniform: bool = False
    patches: tuple[Patch, ...] = ()
    # Another of the model's tensors, whose sample this tensor copies.
    original: torch.Tensor | None = field(default=None, compare=False)

    def patched(self, sample: torch.Tensor) -> torch.Tensor:
        """Writes the patches into `sample`."""
        for patch in self.patches:
            sample.as_strided(patch.shape, patch.strides, patch.offset).fill_(patch.value)
        return sample


class EnumCase(str):
    """The keyword of a case of an enum attribute. A subclass names the dialect and the enum."""

    dialect: ClassVar[str]
    mnemonic: ClassVar[str]


class Comparison(EnumCase):
    dialect, mnemonic = "nn", "comparison"


class Reduction(EnumCase):
    dialect, mnemonic = "dist", "reduction"


class ScatterKind(EnumCase):
    dialect, mnemonic = "nn", "scatter_kind"


@dataclass(frozen=True)
class Dense:
    """The elements of a constant. `tensor` has the shape `shape`, or is a scalar that fills it."""

    tensor: torch.Tensor
    shape: Shape


# The value of an op's attribute. `literals.attribute` gives the MLIR type of each Python type.
Attribute = bool | int | float | str | Formula | Sequence[Size] | torch.Tensor | Dense | None


class Value:
    """A tensor of the program."""

    def __init__(self, shape: Sequence[Size], dtype: torch.dtype) -> None:
        self.shape: Shape = tuple(shape)
        self.dtype = dtype
        # Whether a gradient could flow from here to a parameter.
        self.reaches_parameter = False
        # A bound that a converter guarantees, beyond what interval analysis finds.
        self.promise: Bound | None = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def type(self) -> Type:
        return Type(self.shape, self.dtype)


class Known(Value):
    """A tensor whose elements are known now. It becomes ops only where an op needs it."""

    def __init__(self, tensor: torch.Tensor) -> None:
        super().__init__(tensor.shape, tensor.dtype)
        self.tensor = tensor


class Argument(Value):
    """An argument of the function; `tensor` is its present value, or an example."""

    def __init__(self, name: str, role: Role, tensor: torch.Tensor) -> None:
        super().__init__(tensor.shape, tensor.dtype)
        self.name = name
        self.role = role
        self.tensor = tensor
        # The distribution replaces the values of a tensor on the meta device.
        self.distribution: Distribution | None = None
        self.aliases: list[str] = []
        # Whether the optimizer updates the parameter even where no gradient reaches it.
        self.always_updated = False
        # Whether the program adds to the parameter's accumulated gradient, or applies it.
        self.accumulation: Literal["add", "apply"] | None = None
        self.reaches_parameter = role == "parameter"


class Op(Value):
    """The result of the `nn` op called `name`. Its attributes are named as in the op's `.td`."""

    def __init__(
        self,
        name: str,
        operands: list[Value],
        shape: Sequence[Size],
        dtype: torch.dtype,
        **attributes: Attribute,
    ) -> None:
        super().__init__(shape, dtype)
        self.name = name
        self.operands = operands
        self.attributes: dict[str, Any] = attributes
        self.reaches_parameter = (
            name != "stop_gradient"
            and dtype.is_floating_point
            and any(operand.reaches_parameter for operand in operands)
        )
        # The origin is set when the op is added to a function.
        self.origin: Origin | None = None


class Check(Op):
    """`value` itself, for an op that raises unless the integers of `subject` are within `bound`.

    `{}` in the message stands for an integer that is not. `bounds.guard_indices` replaces these.
    """

    def __init__(self, value: Value, subject: Value, bound: Bound, message: str) -> None:
        super().__init__("check", [value, subject], value.shape, value.dtype)
        self.bound = bound
        self.message = message
        # If the check is of indices into a dim whose size is a formula, this is that size.
        self.named_size: Size | None = None

    @property
    def subject(self) -> Value:
        return self.operands[1]


class MultiResultOp(Op):
    """It is no tensor itself, and has a `Result` for each of `types`."""

    def __init__(
        self, name: str, operands: list[Value], types: list[Type], **attributes: Attribute
    ) -> None:
        super().__init__(name, operands, (), torch.float32, **attributes)
        self.types = types


class CustomGradient(MultiResultOp):
    """An `nn.custom_gradient`, whose results are `values`."""

    def __init__(
        self,
        values: list[Value],
        others: list[Value],
        arguments: list[Value],
        body: list[Op],
        yielded: list[Value],
    ) -> None:
        super().__init__("custom_gradient", [*values, *others], [value.type for value in values])
        self.arguments, self.body, self.yielded = arguments, body, yielded


class Result(Op):
    def __init__(self, op: MultiResultOp, number: int) -> None:
        super().__init__("result", [op], op.types[number].shape, op.types[number].dtype)
        self.number = number


@dataclass
class Function:
    """A model as one function. Its ops are in order, and none of them is unused."""

    arguments: list[Argument]
    ops: list[Op]
    results: dict[str, Value]
    # The next values of the buffers and parameters that the forward pass changes.
    updates: dict[Argument, Value] = field(default_factory=dict)
    # The valid range of each input whose integers are indices.
    bounds: dict[Value, Bound] = field(default_factory=dict)
    # Scalars that must be zero, each with the error of a step in which it is not.
    checks: dict[Value, str] = field(default_factory=dict)
    # Of a function that runs with no Python around it: formulas that must not be negative.
    conditions: list[Formula] = field(default_factory=list)


def needed_by(results: set[Value], ops: list[Op]) -> list[Op]:
    needed = set(results)
    for op in reversed(ops):
        if op in needed:
            needed.update(op.operands)
    return [op for op in ops if op in needed]
