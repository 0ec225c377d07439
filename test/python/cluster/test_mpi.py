"""A process for each rank gives what one device gives."""

import json
import math
import random

import pytest
import torch
from safetensors.torch import load_file, save_file

import distopt
from changing_shapes import compile_for_any_shape, draw_inputs
from commands import LLAMA, run
from launching import dist_run, needs_mpi, python
from models import token_batches
from random_plan import DROPLESS_FAMILIES, FAMILIES, draw_plan

pytestmark = needs_mpi


@pytest.mark.parametrize("transport", ["vader", "tcp"])
def test_a_hybrid_job_trains_as_one_device(example, transport, tmp_path):
    options = ["--data", example.data, "--steps", 4, "--outputs"]
    run("dist-run", example.bundle(), *options, tmp_path / "one")
    bundle = example.bundle(dp=2, pp=2, mp=2)
    options += [tmp_path / "eight", "--report", tmp_path / "report.json"]
    with dist_run(tmp_path, 8, bundle, *options, transport=transport) as job:
        assert job.succeed().count("step 4/4") == 1

    actual, expected = load_file(tmp_path / "eight"), load_file(tmp_path / "one")
    assert actual.keys() == expected.keys()
    for name, tensor in expected.items():
        bound = 1e-4 * tensor.abs().max().item()
        torch.testing.assert_close(actual[name], tensor, rtol=0, atol=bound, msg=name)
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["measured_comm_bytes"] == report["comm_bytes"]


def test_processes_that_compile_apart_agree_in_16_bits(tmp_path):
    plan = json.loads(LLAMA[2].read_text()) | {"mesh": {"dp": 3}, "precision": "bf16"}
    plan |= {"micro_batches": 1, "dp_config": {"sharding_level": 3, "reduce_dtype": "bf16"}}
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    with dist_run(tmp_path, 3, *LLAMA[:2], tmp_path / "plan.json", "--check") as job:
        assert "3 ranks equal one device" in job.succeed()


@pytest.mark.parametrize("seed", range(3))
def test_a_random_plan_of_a_dropless_mixture(seed, tmp_path):
    rng, family = random.Random(seed), list(DROPLESS_FAMILIES.values())[seed]
    rows, plan = rng.choice((3, 7)), {"mesh": {}}
    while "ep" not in plan["mesh"] or math.prod(plan["mesh"].values()) > 6:
        plan = draw_plan(rng, family, rows)
    model, batch = family.build(), token_batches(rows)[0]
    distopt.export(model, batch, tmp_path / "model.mlir")
    weights = {name: weight.detach() for name, weight in model.named_parameters()}
    save_file(weights | batch, tmp_path / "inputs")
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    options = ["--plan", tmp_path / "plan.json", "--inputs", tmp_path / "inputs", "--check"]
    ranks = math.prod(plan["mesh"].values())
    with dist_run(tmp_path, ranks, tmp_path / "model.mlir", *options) as job:
        assert "ranks equal one device" in job.succeed()


@pytest.mark.parametrize("seed", range(2))
def test_one_bundle_of_a_random_plan_runs_changing_shapes(seed, tmp_path):
    rng, family = random.Random(seed), (FAMILIES["llama"], DROPLESS_FAMILIES["lopsided"])[seed]
    plan = {"mesh": {}}
    while not plan["mesh"].keys() & {"dp", "ep"} or math.prod(plan["mesh"].values()) > 6:
        plan = draw_plan(rng, family, rows=24)
    bundle, ranks = (
        compile_for_any_shape(family, plan, 12, tmp_path),
        math.prod(plan["mesh"].values()),
    )
    for inputs in draw_inputs(rng, family, bundle, tmp_path):
        with dist_run(tmp_path, ranks, bundle, "--inputs", inputs, "--check") as job:
            assert "ranks equal one device" in job.succeed()


def test_a_first_batch_that_could_be_rows_is_not_guessed_at(tmp_path):
    with python(tmp_path, 2, "starts_with_a_batch_as_small_as_its_rows") as job:
        job.succeed()


def test_python_trains_on_its_own_rows_and_resumes(tmp_path):
    with python(tmp_path, 4, "trains") as job:
        job.succeed()
    assert len(list((tmp_path / "saved").glob("*.safetensors"))) == 4


def test_processes_give_side_inputs_of_any_size_whole_or_as_rows(tmp_path):
    with python(tmp_path, 2, "gives_side_inputs") as job:
        job.succeed()


def test_a_process_may_read_and_edit_alone_but_not_differ(tmp_path):
    with python(tmp_path, 2, "differs_from_the_other") as job:
        job.succeed()
