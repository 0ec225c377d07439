"""Models on the meta device, whose tensors the ranks draw."""

import copy
import math
import re
from functools import partial

import pytest
import torch
from torch import nn

import distopt
from expressions import exported
from models import LLAMA_STYLES, Regression, llama, regression_batches, token_batches
from reference import adamw, loss_of, sgd


def on_meta(build, *args, **kwargs):
    with torch.device("meta"):
        return build(*args, **kwargs)


def first_state(model, batch, **plan):
    with distopt.parallelize(model, None, batch, **{"mesh": {}} | plan) as trainer:
        return trainer.state_dict()


def init_of(text, name):
    line = next(line for line in text.splitlines() if f'dist.name = "{name}"' in line)
    mean, deviation, uniform = re.search(r"mean = (\S+), deviation = ([^,}]+)(.*?)}", line).groups()
    return pytest.approx((float(mean), float(deviation), uniform))


@pytest.fixture(scope="module")
def tied_llama():
    torch.manual_seed(0)
    changes = {"tie_word_embeddings": True, "pad_token_id": 3, "initializer_range": 0.05}
    build, batch = partial(on_meta, llama, num_hidden_layers=1, **changes), token_batches()[0]
    state = first_state(build(), batch, seed=5)
    return build, batch, state, llama(num_hidden_layers=1, **changes)


def test_clones_start_equal():
    def build():
        student = nn.Linear(6, 6)
        teacher = copy.deepcopy(student).requires_grad_(False)
        return Regression(
            student, teacher, copy.deepcopy(student), nn.Linear(6, 6), nn.Linear(6, 3)
        )

    with distopt.meta():
        model = build()
    plan = {"mesh": {"pp": 2, "mp": 2}, "pp_config": {"split_spec": {"layers.2": "beginning"}}}
    state = first_state(model, regression_batches()[0], **plan)
    for key in ("weight", "bias"):
        first, *others = (state[f"layers.{index}.{key}"] for index in range(4))
        assert [other.equal(first) for other in others] == [True, True, False]


def test_the_state_has_the_models_own_statistics(tied_llama):
    _, _, state, real = tied_llama
    assert state.keys() == real.state_dict().keys()
    for name, tensor in state.items():
        mean, deviation = (1, 0) if "norm" in name else (0, 0.05)
        noise = 4 * deviation / math.sqrt(tensor.numel())
        assert abs(tensor.mean() - mean) <= noise
        assert abs(tensor.std() - deviation) <= noise
    assert (state["lm_head.weight"] == 0).all(1).nonzero().tolist() == [[3]]


def test_another_plan_starts_from_the_same_state_and_trains(tied_llama):
    build, batch, state, real = tied_llama
    model = build()
    styles = LLAMA_STYLES | {"model.embed_tokens": "rowwise", "lm_head": "colwise"}
    plan = {"mesh": {"dp": 2, "mp": 2}, "mp_config": {"parallelize_plan": styles}, "seed": 5}
    with distopt.parallelize(model, adamw(model), batch, **plan) as trainer:
        torch.testing.assert_close(trainer.state_dict(), state, rtol=0, atol=0)
        losses = [trainer.step(**batch) for _ in range(10)]
    # The real model has its own rotary frequencies.
    real.load_state_dict(state)
    assert losses[0] == pytest.approx(loss_of(real, batch).item(), rel=1e-5)
    assert losses[-1] < 0.8 * losses[0]


def test_a_model_far_larger_than_memory(tmp_path):
    model = on_meta(llama, hidden_size=2**18, intermediate_size=2**20, num_hidden_layers=1)
    batch = {name: tensor.to("meta") for name, tensor in token_batches()[0].items()}
    tensors, generator = [*model.parameters(), *model.buffers()], torch.get_rng_state()
    versions = [tensor._version for tensor in tensors]
    text = exported(model, batch, tmp_path)
    assert "tensor<1048576x262144xf32>" in text
    assert init_of(text, "model.layers.0.mlp.up_proj.weight") == (0, 0.02, "")
    assert torch.equal(torch.get_rng_state(), generator)
    after = [*model.parameters(), *model.buffers()]
    assert [(id(t), t._version) for t in after] == list(
        zip(map(id, tensors), versions, strict=True)
    )


def test_pytorchs_layers_in_the_ir(tmp_path):
    model = on_meta(lambda: Regression(nn.Linear(6, 3), nn.LayerNorm(3)))
    text = exported(model, regression_batches()[0], tmp_path)
    assert init_of(text, "layers.0.weight") == (0, 1 / math.sqrt(18), ", uniform")
    assert init_of(text, "layers.1.weight") == (1, 0, "")


def test_pytorchs_layers_are_uniform():
    model = on_meta(lambda: Regression(nn.Linear(6, 400), nn.Linear(400, 3)))
    weight = first_state(model, regression_batches()[0], mesh={"dp": 2})["layers.0.weight"]
    assert 0.99 < weight.abs().max() * math.sqrt(6) <= 1 + 1e-6
    assert weight.std().item() == pytest.approx(1 / math.sqrt(18), rel=0.04)


class Custom(nn.Module):
    def __init__(self, initialise, is_buffer=False):
        super().__init__()
        self.initialise = initialise
        tensor = torch.empty(6, 3)
        self.weight = nn.Buffer(tensor, persistent=False) if is_buffer else nn.Parameter(tensor)

    def reset_parameters(self):
        self.initialise(self.weight)

    def forward(self, x):
        return x @ self.weight


def custom(initialise, **options):
    return on_meta(lambda: Regression(Custom(initialise, **options)))


@pytest.mark.parametrize(
    ("initialise", "expected"),
    [
        (lambda w: w.data.normal_(1, 2).mul_(-3).add_(1, alpha=2), (-1, 6, "")),
        (lambda w: w.uniform_().sub_(0.5).div_(2), (0, 1 / math.sqrt(48), ", uniform")),
        (lambda w: nn.init.xavier_normal_(w.T), (0, math.sqrt(2 / 9), "")),
        (lambda w: nn.init.trunc_normal_(w, 0.1, 0.02), (0.1, 0.02, "")),
        (lambda w: nn.init.orthogonal_(w).zero_(), (0, 0, "")),
        (lambda w: w.fill_(torch.tensor(2.5)), (2.5, 0, "")),
        (lambda w: w.copy_(torch.randn(6, 3) * 2), (0, 2, "")),
    ],
    ids=["scaled", "shifted", "transposed", "far_truncation", "overwritten", "tensor", "drawn"],
)
def test_a_distribution(initialise, expected, tmp_path):
    text = exported(custom(initialise), regression_batches()[0], tmp_path)
    assert init_of(text, "layers.0.weight") == expected


def with_patches(weight):
    weight.fill_(1)
    weight[2] = 5
    weight[:, 1].zero_()
    weight.mul_(2)


def computed(weight):
    weight.view(18).copy_(torch.arange(1, 19).log())


@pytest.mark.parametrize("initialise", [with_patches, computed, nn.init.eye_])
@pytest.mark.parametrize("is_buffer", [False, True], ids=["parameter", "buffer"])
def test_exact_values(initialise, is_buffer):
    model, batch = custom(initialise, is_buffer=is_buffer), regression_batches()[0]
    real = Regression(Custom(initialise, is_buffer))
    with torch.no_grad():
        real.layers[0].reset_parameters()
    with distopt.parallelize(model, None, batch, mesh={"dp": 2}) as trainer:
        torch.testing.assert_close(trainer.state_dict(), dict(real.state_dict()), rtol=0, atol=0)
        assert trainer.step(**batch) == pytest.approx(real(**batch).item(), rel=1e-5)


def test_real_and_meta_tensors_together():
    first, batch = nn.Linear(6, 6), regression_batches()[0]
    model = Regression(first, on_meta(nn.BatchNorm1d, 6).eval(), on_meta(Custom, nn.init.normal_))
    real = Regression(first, nn.BatchNorm1d(6).eval(), Custom(nn.init.normal_))
    with distopt.parallelize(model, sgd(model), batch, mesh={"dp": 2}) as trainer:
        state = trainer.state_dict()
        for name, expected in real.layers[:2].state_dict().items():
            torch.testing.assert_close(state[f"layers.{name}"], expected, rtol=0, atol=0)
        real.load_state_dict(state)
        loss = real(**batch).item()
        assert trainer.step(**batch) == pytest.approx(loss, rel=1e-5)
    assert not any(tensor.is_meta for tensor in model.state_dict().values())


class Tied(Regression):
    def __init__(self):
        super().__init__(nn.Linear(6, 3, bias=False))
        self.table = nn.Embedding(3, 6)
        self.layers[0].weight = self.table.weight


class TiedAndSet(Tied):
    def __init__(self):
        super().__init__()
        self.reset_parameters()

    def reset_parameters(self):
        nn.init.normal_(self.table.weight, std=0.5)


class NeverReset(Tied):
    def reset_parameters(self):
        nn.init.normal_(self.table.weight, std=0.5)


def tied_by_the_script():
    model = Regression(nn.Linear(6, 3))
    model.table = nn.Embedding(3, 6)
    model.layers[0].weight = model.table.weight
    return model


def set_by_the_script():
    model = Regression(nn.Linear(6, 3))
    nn.init.zeros_(model.layers[0].weight)
    return model


@pytest.mark.parametrize(
    ("build", "deviation"),
    [
        (Tied, 1),
        (TiedAndSet, 0.5),
        (NeverReset, 1),
        (tied_by_the_script, 1),
        (set_by_the_script, 0),
    ],
)
def test_a_weight_starts_as_the_script_leaves_it(build, deviation, tmp_path):
    text = exported(on_meta(build), regression_batches()[0], tmp_path)
    assert init_of(text, "layers.0.weight") == (0, deviation, "")


REFUSED = {
    "is in no constructor and no reset_parameters": lambda: custom(lambda w: None),
    "uses clamp_": lambda: custom(nn.init.trunc_normal_),
    "uses exp_": lambda: custom(lambda w: w.normal_().exp_()),
    "is skipped on the meta device": lambda: custom(nn.init.orthogonal_),
    "draws a real tensor": lambda: custom(lambda w: w.copy_(torch.randn(6, 3, device="cpu"))),
    "uses normal_ on a part": lambda: custom(lambda w: w.zero_()[:2].normal_()),
    "is random": lambda: custom(nn.init.normal_, is_buffer=True),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_an_initialisation_that_is_refused(reason, tmp_path):
    message = f'"layers.0.weight" has an initialisation that {reason}.*\n.*real values'
    with pytest.raises(distopt.Error, match=message):
        exported(REFUSED[reason](), regression_batches()[0], tmp_path)


@pytest.mark.parametrize(
    ("attribute", "value", "message"),
    [
        ("scale", torch.ones(3, device="meta"), '"layers.0.scale" is neither a parameter nor'),
        ("initialise", torch.Tensor.tolist, '"layers.0.weight" .* fails in reset_parameters'),
    ],
    ids=["attribute", "failure"],
)
def test_a_module_that_is_refused(attribute, value, message, tmp_path):
    model = custom(nn.init.normal_)
    setattr(model.layers[0], attribute, value)
    with pytest.raises(distopt.Error, match=message):
        exported(model, regression_batches()[0], tmp_path)


def test_the_default_device_must_have_values(tmp_path):
    with pytest.raises(distopt.Error, match="call it outside"):
        on_meta(exported, custom(nn.init.normal_), regression_batches()[0], tmp_path)
