"""Random plans on batches of changing shapes: one bundle must equal one device on each of them.

DISTOPT_SEEDS=first:last runs other seeds, and then all of them over the CUDA mocks too.
"""

import json
import os
import random

import pytest

from changing_shapes import compile_for_any_shape, draw_inputs
from commands import needs_cuda, run
from mocks import needs_asan, preload
from random_plan import DROPLESS_FAMILIES, FAMILIES, MOST_RANKS, draw_plan

SEEDS = range(*map(int, os.environ.get("DISTOPT_SEEDS", "0:16").split(":")))
CUDA_SEEDS = SEEDS if "DISTOPT_SEEDS" in os.environ else SEEDS[:7:2]
ALL_FAMILIES = list((FAMILIES | DROPLESS_FAMILIES).values())


def check(seed, folder, backend):
    rng, family = random.Random(seed), ALL_FAMILIES[seed % len(ALL_FAMILIES)]
    plan = draw_plan(rng, family, rows=24)
    print(json.dumps(plan))
    bundle = compile_for_any_shape(family, plan, rng.choice((12, 13)), folder, backend)
    for inputs in draw_inputs(rng, family, bundle, folder):
        output = run("dist-run", bundle, "--inputs", inputs, "--check", "--steps", 2)
        assert "ranks equal one device" in output


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_plan_on_changing_shapes(seed, tmp_path):
    check(seed, tmp_path, "cpu")


@needs_cuda
@pytest.mark.parametrize("seed", CUDA_SEEDS)
def test_changing_shapes_over_the_cuda_mocks(seed, tmp_path, monkeypatch):
    preload(monkeypatch, gpus=MOST_RANKS)
    check(seed, tmp_path, "cuda")


@needs_asan
def test_changing_shapes_under_address_sanitizer(tmp_path, monkeypatch):
    preload(monkeypatch, gpus=MOST_RANKS, sanitized=True)
    check(SEEDS[1], tmp_path, "cuda")
