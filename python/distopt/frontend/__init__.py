"""Translates a PyTorch model to a function of `nn` ops, knowing nothing of any one model."""

from distopt.frontend.arguments import measure
from distopt.frontend.capture import call_for_loss
from distopt.frontend.forward import Forward, check_model, translate
from distopt.frontend.ir import Function
from distopt.frontend.styles import own_styles
from distopt.frontend.tracing import Request
from distopt.frontend.writer import write

__all__ = [
    "Forward",
    "Function",
    "Request",
    "call_for_loss",
    "check_model",
    "measure",
    "own_styles",
    "translate",
    "write",
]
