"""The state of installed packages: what a checkpoint holds of it, and what is no model's."""

import contextlib

import jax
import pytest
import torch

import distopt
from habit import Net, points
from models import llama, token_batches
from package_habits import install
from reference import sgd

SOURCE = """
calls, table, is_ready = 0, None, False
class Table:
    gain = 2
def warmed(module, inputs, h):
    global calls, table, is_ready
    if not is_ready:
        table, is_ready = Table(), True
    calls += 1
    return h * table.gain / calls
"""


@contextlib.contextmanager
def new_run():
    with contextlib.ExitStack() as stack:
        torch.manual_seed(0)
        model = Net()
        model.stem.register_forward_hook(install(stack.enter_context, SOURCE).warmed)
        yield stack.enter_context(distopt.parallelize(model, sgd(model), points(0), mesh={}))


def test_a_resumed_run_has_the_counter_and_fills_the_cache_anew(tmp_path):
    with new_run() as trainer:
        for step in range(2):
            trainer.step(**points(step))
        trainer.save(tmp_path)
        unbroken = trainer.step(**points(2))
    with new_run() as trainer:
        trainer.load(tmp_path)
        assert trainer.step(**points(2)) == pytest.approx(unbroken, rel=1e-6)


def test_another_framework_in_the_process_is_no_part_of_the_model():
    def debug(module, inputs, h):
        if module.name == "shown":
            jax.debug.print("{}", jax.numpy.asarray(h.detach()))

    jax.jit(jax.numpy.sin)(1.0)
    model, batch = llama(), token_batches()[0]
    model.lm_head.name = "hidden"
    model.lm_head.register_forward_hook(debug)
    expected = model(**batch).loss.item()
    with distopt.parallelize(model, sgd(model), batch, mesh={}) as trainer:
        assert trainer.step(**batch) == pytest.approx(expected, rel=1e-5)
