"""Translates a PyTorch model to a function of `nn` ops, with no knowledge of particular models.

`objective` says how the model is called on a `batch`. `forward` then runs the steps: `capture`
exports the model, `translation` decides how each tensor enters and leaves the function,
`translator` converts the ops, and `bounds` adds the checks of indices.
"""

from distopt.torch.capture.batch_sizes import variable_dims
from distopt.torch.capture.tracing import Request
from distopt.torch.frontend.arguments import measure
from distopt.torch.frontend.batch import Batch
from distopt.torch.frontend.forward import Forward, check_model, translate
from distopt.torch.frontend.objective import Caller, Objective, training_objective
from distopt.torch.frontend.styles import own_styles
from distopt.torch.ir.values import Function
from distopt.torch.ir.writer import write, write_standalone

__all__ = [
    "Batch",
    "Caller",
    "Forward",
    "Function",
    "Objective",
    "Request",
    "check_model",
    "measure",
    "own_styles",
    "training_objective",
    "translate",
    "variable_dims",
    "write",
    "write_standalone",
]
