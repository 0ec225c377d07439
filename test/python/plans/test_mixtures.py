"""Stock mixtures of experts train as in PyTorch, however their tokens are routed."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as fn

import distopt
from mixtures import EXPERTS, MIXTURES, lopsided, mixture
from models import token_batches
from reference import assert_trains_like_pytorch, sgd, step_in_pytorch

STAGES = {"split_spec": "model.layers"}
BALANCED = {"output_router_logits": True, "router_aux_loss_coef": 0.5}


@pytest.mark.parametrize("name", MIXTURES)
def test_tokens_go_to_the_ranks_of_their_experts(name):
    plan = {"mesh": {"ep": 2, "mp": 2}, "micro_batches": 2, "ep_config": {"capacity_factor": 1}}
    report = assert_trains_like_pytorch(mixture(name), token_batches(), **plan)
    assert report["collectives"]["ragged_all_to_all"] > 0
    assert report["prepass"] is None
    assert all(".mlp.experts." in each for each in report["plan"]["ep_config"]["experts"])


@pytest.mark.parametrize(
    "plan",
    [
        {"mesh": {"ep": 3}},
        {"mesh": {"ep": 4}, "recompute": "model.layers.*"},
        {"mesh": {"ep": 2, "dp": 2}, "dp_config": {"sharding_level": 3}, "micro_batches": 3},
        {
            "mesh": {"ep": 3, "pp": 2},
            "pp_config": STAGES | {"schedule": "zbh1"},
            "micro_batches": 2,
        },
    ],
    ids=["even", "uneven", "zero", "zero_bubble"],
)
def test_no_token_is_dropped_when_one_rank_gets_all(plan):
    model = lopsided(mixture())
    report = assert_trains_like_pytorch(model, token_batches(), ep_config=EXPERTS, **plan)
    experts = report["experts"]
    assert experts["assumed_balance"] == 1
    assert experts["measured_balance"] == pytest.approx(plan["mesh"]["ep"], rel=0.05)
    assert experts["extra_rounds"] > 0


def test_ranks_without_rows_and_ranks_without_experts():
    model = mixture(num_local_experts=3)
    assert_trains_like_pytorch(model, token_batches(rows=2), mesh={"ep": 4}, ep_config=EXPERTS)


def test_the_balancing_loss_is_that_of_the_whole_batch():
    plan = {"mesh": {"ep": 2, "pp": 2}, "pp_config": STAGES, "micro_batches": 2}
    report = assert_trains_like_pytorch(mixture(**BALANCED), token_batches(), **plan)
    assert report["prepass"]


@pytest.mark.parametrize("implementation", ["eager", "batched_mm"])
def test_any_implementation_of_hugging_faces_is_dispatched(implementation):
    model = mixture(experts_implementation=implementation)
    report = assert_trains_like_pytorch(model, token_batches(), mesh={"ep": 2})
    assert report["collectives"]["ragged_all_to_all"] > 0


ENDS = {
    "histc": lambda ids: torch.histc(ids.float(), 4, 0, 3).cumsum(0),
    "histc_to_the_count": lambda ids: torch.histc(ids.float(), 4, 0, 4).cumsum(0),
    "bincount": lambda ids: ids.bincount(minlength=4).cumsum(0),
    "one_hot": lambda ids: fn.one_hot(ids, 4).sum(0).cumsum(0),
    "comparison": lambda ids: (ids[:, None] <= torch.arange(4)).sum(0),
    "search": lambda ids: torch.searchsorted(ids.sort().values, torch.arange(1, 5)),
}


class ByHand(nn.Module):
    def __init__(self, ends_of, between=lambda rows: rows):
        super().__init__()
        self.ends_of, self.between, self.router = ends_of, between, nn.Linear(8, 4)
        self.up, self.down = (nn.Parameter(torch.randn(4, 8, 8) / 3) for _ in range(2))

    def forward(self, x, y):
        gates, ids = self.router(x).softmax(-1).topk(2)
        order, ends = ids.flatten().argsort(stable=True), self.ends_of(ids.flatten()).int()
        tokens = torch.arange(len(x)).repeat_interleave(2)[order]
        hidden = self.between(fn.grouped_mm(x[tokens], self.up, offs=ends).tanh())
        rows = fn.grouped_mm(hidden, self.down, offs=ends) * gates.flatten()[order, None]
        return fn.mse_loss(x.index_add(0, tokens, rows), y)


def points():
    return [{"x": torch.randn(24, 8), "y": torch.randn(24, 8)} for _ in range(2)]


@pytest.mark.parametrize("spelling", ENDS)
def test_a_mixture_that_is_written_by_hand(spelling):
    plan = {"mesh": {"ep": 2}, "micro_batches": 2}
    report = assert_trains_like_pytorch(ByHand(ENDS[spelling]), points(), **plan)
    assert report["collectives"]["ragged_all_to_all"] > 0


@pytest.mark.parametrize(
    "model",
    [
        lambda: ByHand(lambda ids: ENDS["one_hot"](3 - ids)),
        lambda: ByHand(ENDS["one_hot"], lambda rows: rows * torch.linspace(0, 1, 48)[:, None]),
    ],
    ids=["other_groups", "sorted_places"],
)
def test_a_sort_that_matters_stays(model):
    assert_trains_like_pytorch(model(), points(), mesh={"ep": 2})


def test_counts_that_a_narrow_type_rounds_stay_rounded():
    """The groups end at 257, 320 and 640, of which bf16 rounds the first."""
    model = ByHand(lambda ids: ENDS["one_hot"](ids).bfloat16())
    x = torch.randn(320, 8)
    x[:, 0] = torch.where(torch.arange(320) < 257, 1, -1)
    with torch.no_grad():
        model.router.weight.zero_()[0, 0] = 1
        model.router.bias.copy_(torch.tensor([0, 0, 2, -2]))
    assert_trains_like_pytorch(model, [{"x": x, "y": torch.randn(320, 8)}])


@pytest.mark.parametrize("shift", [-1, 1])
def test_a_step_fails_on_an_id_outside_the_bins(shift):
    model, (batch, _) = ByHand(lambda ids: ENDS["bincount"](ids + shift)), points()
    with (
        distopt.parallelize(model, sgd(model), batch, mesh={}) as trainer,
        pytest.raises(distopt.Error, match="outside"),
    ):
        trainer.step(**batch)


class BiasUpdates(nn.Module):
    """Balances the load as DeepSeek-V3 does, by moving each router's bias against its load."""

    def __init__(self):
        super().__init__()
        self.inner = mixture("deepseek_v3")
        for layer in self.inner.model.layers:
            layer.mlp.gate.register_forward_hook(self.update)

    @staticmethod
    def update(router, _, outputs):
        bias = router.e_score_correction_bias
        ids = next(each for each in outputs if each.dtype == torch.long)
        load = fn.one_hot(ids, len(bias)).sum((0, 1)).float()
        bias += 0.05 * (load.mean() - load).sign()

    def forward(self, input_ids, labels):
        return self.inner(input_ids=input_ids, labels=labels).loss


def test_a_routers_bias_follows_the_load_of_the_whole_batch():
    plan = {"mesh": {"ep": 2}, "micro_batches": 2}
    report = assert_trains_like_pytorch(BiasUpdates(), token_batches(steps=3), **plan)
    assert report["prepass"] is None


def test_experts_in_16_bits():
    """The routing is too lopsided for a rounding to change it."""
    model, batches = lopsided(mixture(num_local_experts=4), favoured=(1, 2)), token_batches()
    twin = copy.deepcopy(model)
    optimizer = torch.optim.SGD(twin.parameters(), lr=0.1)
    own = torch.optim.SGD(model.parameters(), lr=0.1)
    with distopt.parallelize(model, own, batches[0], mesh={"ep": 2}, precision="bf16") as trainer:
        for batch in batches:
            expected = step_in_pytorch(twin, optimizer, batch)
            assert trainer.step(**batch) == pytest.approx(expected, rel=2**-7)


def estimate(rows, **plan):
    with torch.device("meta"):
        model = mixture("qwen3_moe", hidden_size=128, moe_intermediate_size=256, num_experts=16)
        ids = torch.empty(rows, 64, dtype=torch.long)
    return distopt.estimate(model, sgd(model), {"input_ids": ids, "labels": ids}, **plan)


def test_a_ranks_work_and_memory_do_not_grow_with_the_job():
    small, large = (estimate(8 * dp, mesh={"ep": 4, "dp": dp}) for dp in (2, 20))
    assert large["matmul_flops"] == small["matmul_flops"]
    assert large["temp_bytes"] <= 1.05 * small["temp_bytes"]


def test_the_search_spreads_experts_that_fit_nowhere_else():
    with torch.device("meta"):
        sizes = {"hidden_size": 2048, "moe_intermediate_size": 768, "num_experts": 128}
        model = mixture("qwen3_moe", **sizes, num_attention_heads=16, head_dim=128)
        ids = torch.empty(64, 1024, dtype=torch.long)
    batch, optimizer = {"input_ids": ids, "labels": ids}, torch.optim.AdamW(model.parameters())
    options = {"cluster": "h100", "precision": "bf16", "backend": "cuda"}
    report = distopt.estimate(model, optimizer, batch, auto={"devices": 8}, **options)
    assert report["plan"]["mesh"]["ep"] > 1
