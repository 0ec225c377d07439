"""Every collective has its reason, and a strict plan refuses the conflicts."""

import pytest
import torch
from torch import nn

import distopt
from estimates import styled, zero
from models import (
    BY_VOCABULARY,
    GPT2_STYLES,
    LLAMA_STYLES,
    Mixture,
    Regression,
    gpt2,
    llama,
    regression_batches,
    token_batches,
)
from reference import adamw

MEGATRON = styled(LLAMA_STYLES, BY_VOCABULARY)
STAGES = {"split_spec": "model.layers"}


def explain(model, batch=None, **plan):
    return distopt.estimate(model, adamw(model), batch or token_batches()[0], **plan)


def rows_of(report, **wanted):
    return [row for row in report["explanations"] if wanted.items() <= row.items()]


@pytest.mark.parametrize(
    "plan",
    [
        {"mesh": {"dp": 2}, "clip_grad_norm": 1},
        {"mesh": {"dp": 2}, "dp_config": zero(1), "precision": "bf16"},
        {"mesh": {"dp": 2, "sharding": 2}, "dp_config": zero(2), "micro_batches": 2},
        {"mesh": {"dp": 2, "mp": 2}, "dp_config": zero(3), "mp_config": MEGATRON},
        {
            "mesh": {"dp": 2},
            "dp_config": zero(3),
            "precision": "f16",
            "recompute": "model.layers.*",
        },
        {"mesh": {"mp": 2}, "mp_config": MEGATRON | {"sequence_parallel": True}},
        {
            "mesh": {"mp": 2},
            "mp_config": MEGATRON | {"sequence_parallel": True},
            "precision": "bf16",
        },
        {"mesh": {"sep": 2}},
        {"mesh": {"sep": 4}},
        {"mesh": {"pp": 2}, "micro_batches": 2, "pp_config": STAGES},
        {
            "mesh": {"pp": 2, "mp": 2},
            "mp_config": MEGATRON,
            "pp_config": STAGES | {"enable_partial_send_recv": True},
        },
    ],
    ids=str,
)
def test_the_usual_plans_imply_all_that_they_move(plan):
    report = explain(llama(), strict=True, **plan)
    for row in report["explanations"]:
        assert row["op"].startswith("nn.")
        assert row["reason"].startswith(("mesh.", "dp_config.", "mp_config.", "pp_config.", '"'))
        assert row["seconds"] > 0
    # A stage's first rank represents all of its ranks, and a rank at the end of a shifted dim
    # fetches less, so the totals agree only roughly.
    explained = sum(row["bytes"] for row in report["explanations"])
    ranks_of_stage = report["ranks"] // len(report["stages"])
    assert explained * ranks_of_stage == pytest.approx(report["comm_bytes"], rel=0.01)


def test_experts_imply_their_all_to_alls():
    plan = {"mesh": {"ep": 2}, "ep_config": {"experts": "layers.*.experts"}, "strict": True}
    report = explain(Mixture(capacity=2), token_batches(sequence=64)[0], **plan)
    rows = rows_of(report, kind="all_to_all")
    assert sum(row["calls"] for row in rows) == 8
    assert all(row["reason"].startswith("ep_config.experts") for row in rows)


def test_a_reduction_names_the_layer_that_makes_the_partial_sums():
    report = explain(llama(), mesh={"mp": 2}, mp_config=styled(LLAMA_STYLES))
    (row,) = rows_of(report, module="model.layers.1.mlp.down_proj")
    assert row["reason"].startswith('"model.layers.*.mlp.down_proj" is rowwise')
    assert (row["op"], row["kind"], row["pass"]) == ("nn.matmul", "all_reduce", "forward")
    assert (row["calls"], row["bytes"]) == (1, 8 * 8 * 32 * 4)
    assert row["source"].startswith("modeling_llama.py:")
    assert "model.layers.*.mlp.down_proj (2 modules)" in report.table()


def test_a_bucket_is_attributed_to_its_members_by_bytes():
    report = explain(Regression(), regression_batches()[0], mesh={"dp": 2})
    for module, elements in [("layers.0", 70), ("layers.2", 33)]:
        rows = rows_of(report, module=module)
        assert sum(row["bytes"] for row in rows) == pytest.approx(4 * elements)
        assert all(row["reason"].startswith("mesh.dp splits the batch") for row in rows)


def test_a_conflict_names_both_entries():
    model = Regression(nn.Linear(6, 10), nn.Tanh(), nn.Linear(10, 4))
    batch = {"x": torch.ones(6, 6), "y": torch.ones(6, 4)}
    plan = {"mesh": {"mp": 2}, "mp_config": styled({"layers.0": "colwise", "layers.2": "colwise"})}
    both = '"layers.0" is colwise, but "layers.2" is colwise'
    rows = rows_of(explain(model, batch, **plan), conflict=True)
    assert (rows[0]["kind"], rows[0]["reason"]) == ("all_gather", f"conflict: {both}")
    with pytest.raises(distopt.Error, match=f"the plan is strict.*all_gather.*{both}"):
        explain(model, batch, strict=True, **plan)


def test_a_fused_projection_that_is_not_packed_is_a_conflict():
    with pytest.raises(distopt.Error, match=r'c_attn" is colwise'):
        explain(gpt2(), mesh={"mp": 2}, mp_config=styled(GPT2_STYLES), strict=True)


def test_a_forgotten_style_is_a_conflict():
    styles = {name: style for name, style in LLAMA_STYLES.items() if "down_proj" not in name}
    with pytest.raises(distopt.Error, match=r"conflict: .*mlp\..*_proj\" is colwise"):
        explain(llama(), mesh={"mp": 2}, mp_config=styled(styles), strict=True)
