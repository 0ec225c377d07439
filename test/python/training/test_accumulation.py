"""`accumulate` against repeated calls of `backward()`."""

import copy

import pytest
import torch
from torch import nn

import distopt
from models import Regression, llama, regression_batches, token_batches
from reference import adamw, assert_same_training, loss_of, sgd, snapshot

PIPELINE = {"pp_config": {"split_spec": "model.layers"}, "micro_batches": 2}


class Both:
    """Does each thing to a trainer's model and to a twin in PyTorch."""

    def __init__(self, model, batch, make_optimizer=sgd, **plan):
        self.start, self.clip = snapshot(model), plan.get("clip_grad_norm")
        self.models = model, copy.deepcopy(model)
        self.optimizers = tuple(map(make_optimizer, self.models))
        self.trainer = distopt.parallelize(model, self.optimizers[0], batch, **plan)

    def accumulate(self, batch):
        self.trainer.accumulate(**batch)
        loss_of(self.models[1], batch).backward()

    def step(self, batch):
        self.trainer.step(**batch)
        loss_of(self.models[1], batch).backward()
        if self.clip:
            norm = nn.utils.clip_grad_norm_(self.models[1].parameters(), self.clip)
            assert self.trainer.gradient_norm == pytest.approx(norm.item(), rel=0.02)
        self.optimizers[1].step()
        self.optimizers[1].zero_grad()

    def each(self, action):
        for model, optimizer in zip(self.models, self.optimizers, strict=True):
            action(model, optimizer)

    def check(self, tolerance=1e-3):
        self.trainer.close()
        states = (model.state_dict() for model in self.models)
        assert_same_training(*states, self.start, tolerance)


@pytest.mark.parametrize(
    ("plan", "tolerance"),
    [
        ({"mesh": {"dp": 2, "pp": 2, "mp": 2}, "dp_config": {"sharding_level": 3}}, 1e-3),
        (
            {"mesh": {"dp": 2, "pp": 2}, "dp_config": {"sharding_level": 2}, "precision": "f16"},
            0.02,
        ),
    ],
    ids=["zero3", "scaled_loss"],
)
def test_batches_of_several_shapes_add_up(plan, tolerance):
    shapes = [(8, 8), (4, 5), (6, 7)]
    batches = [token_batches(rows, 1, sequence)[0] for rows, sequence in shapes]
    model = llama(tie_word_embeddings=True)
    both = Both(model, batches[0], clip_grad_norm=0.5, **plan, **PIPELINE)
    for group in (batches, batches[:1], batches[1:]):
        for batch in group[:-1]:
            both.accumulate(batch)
        both.step(group[-1])
    assert (both.trainer.steps, both.trainer.rows_done) == (3, 18 + 8 + 10)
    both.check(tolerance)


def addresses_of(program, name):
    with program.session.buffer(name) as buffer:
        return [torch.from_dlpack(shard).data_ptr() for shard in buffer.shards()]


def test_a_call_that_accumulates_works_on_the_steps_own_memory():
    """Under mixed precision, the call reads neither a master weight nor a tied weight's sum."""
    model, (batch, _) = llama(tie_word_embeddings=True), token_batches()
    plan = {"mesh": {"dp": 2, "pp": 2}, "dp_config": {"sharding_level": 1}, "precision": "bf16"}
    with distopt.parallelize(model, sgd(model), batch, **plan, **PIPELINE) as trainer:
        trainer.accumulate(**batch)
        home, adding = trainer._follower.programs._compiled.values()
        for name, slot in adding.slots.items():
            if slot.role in ("parameter", "state"):
                assert addresses_of(adding, name) == addresses_of(home, name), name


class Heads(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk = nn.Linear(6, 4)
        self.heads = nn.ModuleList(nn.Linear(4, 3) for _ in range(3))

    def forward(self, x, y, head):
        return nn.functional.mse_loss(self.heads["abc".index(head)](self.trunk(x)), y)


@pytest.mark.quick
def test_a_parameter_is_updated_if_any_of_the_calls_has_reached_it():
    batches = [x | {"head": h} for x, h in zip(regression_batches(steps=4), "abba", strict=True)]
    both = Both(Heads(), batches[0], adamw, mesh={"dp": 2}, clip_grad_norm=0.1)
    both.accumulate(batches[0])
    both.step(batches[1])
    both.step(batches[2])
    both.step(batches[3])
    both.check()


def test_a_traced_optimizer_takes_the_sum():
    batches = [x | {"head": h} for x, h in zip(regression_batches(steps=4), "abca", strict=True)]
    both = Both(
        Heads(), batches[0], lambda x: torch.optim.NAdam(x.parameters(), eps=1e-3), mesh={"dp": 2}
    )
    for first, second in (batches[:2], batches[2:]):
        both.accumulate(first)
        both.step(second)
    both.check()


def scale_one(model, optimizer):
    model.layers[0].weight.grad *= 3


def replace_one(model, optimizer):
    model.layers[0].bias.grad = torch.ones(10)


def step_on_the_host(model, optimizer):
    nn.utils.clip_grad_norm_(model.parameters(), 0.1)
    optimizer.step()
    optimizer.zero_grad()


HABITS = [
    lambda model, optimizer: optimizer.zero_grad(),
    lambda model, optimizer: model.zero_grad(set_to_none=False),
    lambda model, optimizer: model(torch.ones(2, 6), torch.ones(2, 3)).backward(),
    scale_one,
    replace_one,
    step_on_the_host,
]


def test_the_gradients_are_in_grad_and_may_be_changed_there():
    batches = regression_batches()
    both = Both(Regression(), batches[0], mesh={"dp": 2}, dp_config={"sharding_level": 2})
    for habit in HABITS:
        both.accumulate(batches[0])
        both.each(habit)
        both.accumulate(batches[1])
        gradients = ([x.grad.clone() for x in model.parameters()] for model in both.models)
        torch.testing.assert_close(*gradients)
        both.step(batches[2])
        assert all(x.grad is None for x in both.models[0].parameters())
    both.check()


def shrink(model, inputs):
    model.layers[0].weight.data.mul_(0.9)


def test_the_forward_pass_changes_the_model_in_each_call():
    model = Regression(nn.Linear(6, 3), nn.BatchNorm1d(3))
    model.register_forward_pre_hook(shrink)
    batches = regression_batches()
    both = Both(model, batches[0], mesh={"dp": 2})
    both.accumulate(batches[0])
    both.step(batches[1])
    both.check()


def test_each_call_draws_its_own_dropout():
    model, (batch, *_) = Regression(nn.Dropout(), nn.Linear(6, 3)), regression_batches()
    frozen = torch.optim.SGD(model.parameters(), lr=0)
    with distopt.parallelize(model, frozen, batch, mesh={}, seed=1) as trainer:
        calls = (trainer.accumulate, trainer.accumulate, trainer.step) * 2
        assert len({call(**batch) for call in calls}) == 6


def test_an_overflow_in_any_call_skips_the_step():
    model, batches = Regression(), regression_batches()
    start, plan = snapshot(model), {"mesh": {}, "precision": "f16", "loss_scale": 8}
    with distopt.parallelize(model, sgd(model), batches[0], **plan) as trainer:
        trainer.accumulate(x=batches[0]["x"], y=batches[0]["y"] * 1e30)
        trainer.step(**batches[1])
        torch.testing.assert_close(trainer.state_dict(), start, rtol=0, atol=0)
        trainer.step(**batches[2])
        assert trainer.skipped_steps == 1


def test_a_checkpoint_has_no_gradients_and_a_load_drops_them(tmp_path):
    batches = regression_batches()
    both = Both(Regression(), batches[0], mesh={"dp": 2})
    both.step(batches[0])
    both.accumulate(batches[1])
    both.trainer.save(tmp_path / "run")
    both.trainer.load(tmp_path / "run")
    both.optimizers[1].zero_grad()
    both.step(batches[2])
    assert both.trainer.rows_done == 12
    both.check()
    with distopt.parallelize(model := Regression(), sgd(model), batches[0], mesh={}) as plain:
        plain.load(tmp_path / "run")
        assert plain.steps == 1


def test_a_closed_trainer_leaves_the_gradients():
    both = Both(Regression(), batch := regression_batches()[0], mesh={"dp": 2})
    both.accumulate(batch)
    both.trainer.close()
    torch.testing.assert_close(*([x.grad for x in model.parameters()] for model in both.models))


def test_refusals():
    model, (batch, *_) = Regression(), regression_batches()
    with (
        distopt.parallelize(model, None, batch, mesh={}) as trainer,
        pytest.raises(distopt.Error, match="nothing to accumulate"),
    ):
        trainer.accumulate(**batch)
    with distopt.parallelize(model, sgd(model), batch, mesh={}) as trainer:
        trainer.accumulate(**batch)
        model.layers[0].weight.requires_grad_(False)
        with pytest.raises(distopt.Error, match=r'"layers\.0\.weight" has been frozen since'):
            trainer.step(**batch)
