"""Compares functions of tensors with PyTorch: every element of the value and of the gradients."""

import copy

import pytest
import torch

import distopt
from commands import run


def normal(*shape, dtype=torch.float32):
    """Different shapes give unrelated numbers."""
    generator = torch.Generator().manual_seed(hash(shape) % 2**32)
    return torch.randn(shape, generator=generator).to(dtype)


def integers(low, high, *shape):
    return torch.randint(low, high, shape, generator=torch.Generator().manual_seed(high))


class Expression(torch.nn.Module):
    """The loss weighs each element of each result by a parameter, whose gradient is that element.

    Operands of floats are parameters, and the others are the batch.
    """

    def __init__(self, function, operands):
        super().__init__()
        self.function = function
        self.names = [f"x{index}" for index in range(len(operands))]
        self.batch = {}
        for name, operand in zip(self.names, operands, strict=True):
            if operand.is_floating_point():
                self.register_parameter(name, torch.nn.Parameter(operand.clone()))
            else:
                self.batch[name] = operand
        generator = torch.Generator().manual_seed(0)
        self.probes = torch.nn.ParameterList(
            torch.randn(result.shape, generator=generator) for result in self.results(self.batch)
        )

    def results(self, batch):
        results = self.function(*(batch[n] if n in batch else getattr(self, n) for n in self.names))
        return results if isinstance(results, tuple | list) else [results]

    def forward(self, **batch):
        terms = zip(self.results(batch), self.probes, strict=True)
        return sum((result.float() * probe).sum() for result, probe in terms)


def assert_matches_pytorch(function, *operands, equal_nan=False, **plan):
    """One step of SGD with a rate of 1 subtracts each gradient from its parameter."""
    model = Expression(function, operands)
    twin = copy.deepcopy(model)
    twin(**twin.batch).backward()
    torch.optim.SGD(twin.parameters(), lr=1).step()
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    plan.setdefault("mesh", {})
    with distopt.parallelize(model, optimizer, model.batch, **plan) as trainer:
        trainer.step(**model.batch)
        actual = trainer.state_dict()
    for name, expected in twin.state_dict().items():
        tolerance = max(1e-5, 2 * torch.finfo(expected.dtype).eps)
        torch.testing.assert_close(
            actual[name],
            expected,
            rtol=tolerance,
            atol=tolerance,
            equal_nan=equal_nan,
            msg=lambda message, name=name: f"{name}: {message}",
        )


def cases(**named):
    """Parametrises a test by `case`, with the keywords as ids."""
    return pytest.mark.parametrize("case", named.values(), ids=named.keys())


def exported(model, batch, folder):
    distopt.export(model, batch, folder / "model.mlir")
    return (folder / "model.mlir").read_text()


def in_custom_syntax(text, folder):
    """Returns IR as `dist-opt` prints it. `export` writes MLIR's generic form."""
    (folder / "generic.mlir").write_text(text)
    return run("dist-opt", folder / "generic.mlir")


def ir_of(function, *operands, folder):
    model = Expression(function, operands)
    return exported(model, model.batch, folder)
