"""`auto` finds plans that are right, that fit, and that keep what the user has fixed."""

import itertools
import json
import math
import re

import pytest
import torch
from torch import nn

import distopt
from commands import LLAMA, run
from estimates import styled, zero
from models import LLAMA_STYLES, Mixture, Regression, gpt2, llama, regression_batches, token_batches
from reference import adamw, assert_trains_like_pytorch

SLOW_LINKS = {"base": "cpu", "within_node": {"latency": 1e-6, "bandwidth": 1e7}}


def with_memory(size):
    return {"base": "cpu", "device": {"memory_bytes": size}}


def search(devices, model=None, rows=8, **plan):
    model = model or llama()
    batch = token_batches(rows)[0]
    return distopt.estimate(model, adamw(model), batch, auto={"devices": devices}, **plan)


@pytest.mark.parametrize(
    ("make", "devices", "plan"),
    [
        (llama, 4, {}),
        (llama, 3, {"cluster": SLOW_LINKS}),
        (gpt2, 8, {"cluster": "h100"}),
        (Mixture, 4, {"ep_config": {"experts": "layers.*.experts"}}),
    ],
)
def test_a_found_plan_trains_like_pytorch(make, devices, plan):
    found = assert_trains_like_pytorch(
        make(), token_batches(), mesh=None, auto={"devices": devices}, **plan
    )
    assert math.prod(found["plan"]["mesh"].values()) == found["ranks"] == devices
    assert found["runners_up"]


@pytest.mark.parametrize(
    ("devices", "cluster"), [(2, "cpu"), (4, SLOW_LINKS), (8, "a100"), (4, with_memory(1_000_000))]
)
def test_a_written_plan_passes_the_check(devices, cluster, tmp_path):
    given, found = tmp_path / "given.json", tmp_path / "found.json"
    given.write_text(json.dumps({"optimizer": {"type": "adamw"}, "cluster": cluster}))
    table = run("dist-estimate", LLAMA[0], "--plan", given, "--devices", devices, "-o", found)
    assert "Runners-up" in table
    assert "auto" not in json.loads(found.read_text())
    output = run("dist-run", LLAMA[0], "--plan", found, "--check", "--steps", 2)
    assert f"{devices} ranks equal one device" in output


def test_the_tools_search_too(tmp_path):
    plan = tmp_path / "plan.json"
    plan.write_text('{"auto": {"devices": 2}, "optimizer": {"type": "sgd"}}')
    assert "2 ranks equal one device" in run("dist-run", LLAMA[0], "--plan", plan, "--check")
    assert "dist.ranks" in run("dist-opt", LLAMA[0], f"--dist-pipeline=plan={plan}")


@pytest.mark.parametrize("cluster", ["cpu", SLOW_LINKS], ids=["cpu", "slow_links"])
def test_no_plan_of_a_grid_is_faster(cluster, tmp_path):
    def seconds(**plan):
        path, report = tmp_path / "plan.json", tmp_path / "report.json"
        path.write_text(json.dumps(plan | {"optimizer": {"type": "adamw"}, "cluster": cluster}))
        run("dist-estimate", LLAMA[0], "--plan", path, "--report", report)
        return json.loads(report.read_text())["estimated_seconds"]

    found = seconds(auto={"devices": 4})
    for pp, mp, level, count in itertools.product((1, 2, 4), (1, 2), (0, 1), (1, 2, 8)):
        if pp * mp <= 4 and (level == 0 or pp * mp < 4):
            plan = {"mesh": {"dp": 4 // (pp * mp), "pp": pp, "mp": mp}, "micro_batches": count}
            plan |= {"dp_config": zero(level), "pp_config": {"split_spec": "model.layers"}}
            assert found <= seconds(**plan), plan


def test_progress_and_runners_up(capfd):
    model = llama()
    found = search(4, model)
    lines = capfd.readouterr().err.splitlines()
    assert re.fullmatch(r"auto: searching \d+ plans for 4 x cpu", lines[0])
    assert lines[-1].startswith("auto: found")
    times = [each["estimated_seconds"] for each in [found, *found["runners_up"]]]
    assert times == sorted(times)
    second = found["runners_up"][0]
    again = distopt.estimate(model, adamw(model), token_batches()[0], plan=second["plan"])
    assert again["estimated_seconds"] == second["estimated_seconds"]


def contains(whole, part):
    if isinstance(part, dict):
        return all(contains(whole[key], value) for key, value in part.items())
    return whole == part


@pytest.mark.parametrize(
    "fixed",
    [
        {"mesh": {"mp": 2, "sep": 1}, "mp_config": styled(LLAMA_STYLES)},
        {"mesh": {"dp": 1}, "recompute": ["model.layers.0"], "precision": "bf16"},
        {"dp_config": zero(3), "micro_batches": 2},
        {"mp_config": {"sequence_parallel": True}},
        {"pp_config": {"schedule": "fthenb", "split_spec": {"model.layers.1.mlp": "beginning"}}},
        {"pp_config": {"schedule": "zbh1", "split_spec": "model.layers"}},
        {"order": ["mp", "sep", "ep", "sharding", "pp", "dp"], "overlap": False, "seed": 3},
    ],
    ids=str,
)
def test_what_is_fixed_is_kept(fixed):
    found = search(4, **fixed)
    for each in [found, *found["runners_up"]]:
        assert contains(each["plan"], fixed)
        assert math.prod(each["plan"]["mesh"].values()) == 4


def test_two_names_for_one_split_count_once():
    points = {"model.layers.0": "end", "model.layers.1": "beginning"}
    assert len(search(2, mesh={"pp": 2}, pp_config={"split_spec": points})["schedule"]) == 2


def test_stages_are_balanced_by_cost():
    """The head is about as much work as the six layers."""
    model = llama(num_hidden_layers=6)
    model.resize_token_embeddings(1536, mean_resizing=False)
    found = search(2, model, mesh={"pp": 2}, micro_batches=8, pp_config={"schedule": "1f1b"})
    assert found["plan"]["pp_config"]["split_spec"] == {"model.layers.5": "end"}


def test_no_more_is_recomputed_than_memory_needs():
    fixed = {"mesh": {"dp": 1}, "micro_batches": 1, "rows": 64}
    model = llama(num_hidden_layers=8)
    plain = search(1, model, **fixed)
    lean = search(1, model, recompute="model.layers.*", **fixed)
    room = (plain["peak_bytes"] + lean["peak_bytes"]) // 2
    found = search(1, model, cluster=with_memory(room), **fixed)
    assert plain["plan"]["recompute"] == []
    assert 3 <= len(found["plan"]["recompute"]) <= 5
    assert found["peak_bytes"] <= room


def test_if_nothing_fits_it_says_what_would():
    with pytest.raises(distopt.Error, match=r"no plan fits on 1 x .* more than its") as raised:
        search(1, cluster=with_memory(150_000))
    (devices,) = re.findall(r"it would fit on (\d+) devices", str(raised.value))
    assert search(int(devices), cluster=with_memory(150_000))["peak_bytes"] <= 150_000


class Centre(nn.Module):
    def forward(self, x):
        return x - x.mean(0)


def test_it_goes_around_what_the_model_refuses():
    model = Regression(nn.Linear(6, 64), Centre(), nn.Linear(64, 64), nn.Linear(64, 3))
    plan = {"mesh": {"pp": 2}, "auto": {"devices": 2}}
    found = assert_trains_like_pytorch(model, regression_batches(rows=512), **plan)
    assert found["plan"]["micro_batches"] == 1


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        ({"recompute": "model.layer.*"}, 'did you mean "model.layers.\\*"'),
        ({"pp_config": {"split_spec": {"model.layer.1": "end"}}}, 'did you mean "model.layers.1"'),
        ({"mesh": {"pp": 4}, "pp_config": {"split_spec": "model.layers"}}, "has 2 layers"),
    ],
)
def test_fixed_keys_that_allow_no_plan(plan, message):
    with pytest.raises(distopt.Error, match=message):
        search(4, **plan)


def test_a_forward_pass_alone():
    model, batch = llama(), token_batches()[0]
    with distopt.parallelize(model, None, batch, auto={"devices": 4}) as trainer, torch.no_grad():
        assert trainer.step(**batch) == pytest.approx(model(**batch).loss.item(), rel=1e-5)
