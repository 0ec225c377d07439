"""Runs a script with some habits twice, under a random plan and in plain PyTorch, and compares.

The runs come one after the other, so a habit may change global state if it puts that state back.
DISTOPT_SEEDS=first:last tries each habit under more plans, and draws more combinations.
"""

import contextlib
import copy
import json
import os
import random
import re
import warnings
from collections.abc import Callable, Iterator

import numpy as np
import pytest
import torch

import distopt
from habit import STEPS, Habit, Script
from reference import loss_of

SEEDS = range(*map(int, os.environ.get("DISTOPT_SEEDS", "0:1").split(":")))
MESHES = (
    {},
    {"dp": 2},
    {"dp": 3},
    {"mp": 2},
    {"pp": 2},
    {"dp": 2, "mp": 2},
    {"dp": 2, "pp": 2},
    {"pp": 2, "mp": 2},
    {"dp": 2, "sharding": 2},
)


def draw_plan(rng: random.Random, mixes_rows: bool) -> dict:
    mesh = rng.choice(MESHES)
    plan = {"mesh": mesh, "seed": 0, "micro_batches": 1 if mixes_rows else rng.randint(1, 3)}
    if "dp" in mesh:
        plan["dp_config"] = {"sharding_level": rng.randint(0, 3)}
    if "mp" in mesh and rng.random() < 0.7:
        styles = {"layers.*.up": "colwise", "layers.*.down": "rowwise"}
        plan["mp_config"] = {"parallelize_plan": styles}
    if "pp" in mesh:
        schedule = rng.choice(("1f1b", "fthenb", "zbh1"))
        plan["pp_config"] = {"split_spec": "layers", "schedule": schedule}
    if rng.random() < 0.3:
        plan["recompute"] = "layers.*"
    if rng.random() < 0.2:
        plan["clip_grad_norm"] = 0.5
    return plan


class EagerTrainer(contextlib.AbstractContextManager):
    """What a trainer's methods mean, in plain PyTorch."""

    def __init__(self, model, optimizer, example_batch, clip_grad_norm=None, **plan):
        self.model, self.optimizer, self.clip_grad_norm = model, optimizer, clip_grad_norm

    def step(self, **batch) -> float:
        """Gradients are cleared last, so a gradient that the script has accumulated counts."""
        loss = loss_of(self.model, batch)
        loss.backward()
        if self.clip_grad_norm:
            trained = [p for group in self.optimizer.param_groups for p in group["params"]]
            torch.nn.utils.clip_grad_norm_(trained, self.clip_grad_norm)
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.model.zero_grad()
        return loss.item()

    @torch.no_grad()
    def evaluate(self, **batch) -> float:
        modes = {module: module.training for module in self.model.modules()}
        loss = loss_of(self.model.eval(), batch)
        self.model.train(modes[self.model])
        for module, training in modes.items():
            module.training = training
        return loss.item()

    def close(self) -> None:
        pass

    def __exit__(self, *error) -> None:
        self.close()


def _turns(habit: Habit, script: Script) -> Iterator[None]:
    """Pauses the habit once while the trainer is made, and then once for each step."""
    for index, steps in enumerate(habit.act(script) or ()):
        yield from [None] * (steps + (index == 0))


def _note_state(script: Script, when: str) -> None:
    model = script.model
    script.note(f"{when}: parameter", dict(model.named_parameters(remove_duplicate=False)))
    script.note(f"{when}: buffer", dict(model.named_buffers(remove_duplicate=False)))
    script.note(f"{when}: requires_grad", {n: p.requires_grad for n, p in model.named_parameters()})
    for path, module in model.named_modules():
        public = {key: value for key, value in sorted(vars(module).items()) if key[0] != "_"}
        script.note(f"{when}: attribute {path}", public)
    script.note(f"{when}: optimizer", script.optimizer.state_dict())


class Run:
    """Takes a script through its turns: one makes the trainer, and each of the others is a step.

    It ends early if the trainer refuses a turn, or just before the trainer's part of turn `stop`.
    """

    def __init__(
        self, habits: list[Habit], key: str, plan: dict, trainer: Callable, stop: int | None = None
    ):
        random.seed(key)
        np.random.seed(0)
        torch.manual_seed(0)
        self.refusal = self.refused_turn = None
        with contextlib.ExitStack() as stack:

            def parallelize(*arguments, **plan):
                return stack.enter_context(trainer(*arguments, **plan))

            script = Script(
                random.Random(key), copy.deepcopy(plan), parallelize, stack.enter_context
            )
            actors = [stack.enter_context(contextlib.closing(_turns(h, script))) for h in habits]
            self._take_turns(script, actors, stop)
        _note_state(script, "closed")
        tensors = script.model.state_dict(keep_vars=True)
        script.note("closed: type", {name: type(t).__name__ for name, t in tensors.items()})
        self.notes = script.notes

    def _take_turns(self, script: Script, actors: list[Iterator], stop: int | None) -> None:
        for turn in range(STEPS + 2):
            # A trainer may draw from PyTorch's generator, and the habits must not see that.
            torch.manual_seed(turn)
            paused = [next(actor, "ended") is None for actor in actors]
            # One more step follows the reading, so that closing has something left to hand over.
            if turn > STEPS:
                assert not any(paused), f"A habit asks for more than {STEPS} steps."
                _note_state(script, "open")
            if turn == stop:
                return
            try:
                if turn == 0:
                    script.trainer = script.parallelize(script.optimizer)
                else:
                    script.note(f"loss {turn}", script.trainer.step(**script.batch(turn)))
            except distopt.Error as error:
                self.refusal, self.refused_turn = error, turn
                return


def _assert_same(name: str, actual, expected, tolerance: float) -> None:
    if isinstance(expected, torch.Tensor):
        inexact = expected.is_floating_point() and expected.numel()
        bound = tolerance * expected.nan_to_num().abs().max().item() + 1e-7 if inexact else 0
        torch.testing.assert_close(
            actual, expected, rtol=0, atol=bound, equal_nan=True, msg=lambda m: f"{name}: {m}"
        )
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=tolerance, nan_ok=True), name
    else:
        assert actual == expected, f"{name} is {actual!r}, not {expected!r}"


def assert_followed_or_refused(habits: list[Habit], seed: int) -> None:
    """After a refusal, the model and the optimizer must hold all the steps that came before it."""
    key = " ".join([*(habit.name for habit in habits), str(seed)])
    plan = draw_plan(random.Random(key), any(habit.mixes_rows for habit in habits))
    print(key, json.dumps(plan))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "distopt traces the model again for each step")
        actual = Run(habits, key, plan, distopt.parallelize)
    assert actual.refusal or not any(habit.is_certain for habit in habits), "Nothing was refused."
    if actual.refusal:
        # The name of the habit's file must not pass for the culprit's.
        words = re.sub(r"\S+\.py\b", "", str(actual.refusal))
        if not any(h.culprit and re.search(h.culprit, words, re.IGNORECASE) for h in habits):
            raise actual.refusal
    expected = Run(habits, key, plan, EagerTrainer, stop=actual.refused_turn)
    found, wanted = dict(actual.notes), dict(expected.notes)
    assert len(wanted) == len(expected.notes), "Two notes have one name."
    for name, value in wanted.items():
        assert name in found, f"{name} is missing"
        _assert_same(name, found[name], value, max(habit.tolerance for habit in habits))
    assert found.keys() == wanted.keys(), f"{found.keys() - wanted.keys()} should not be there"
