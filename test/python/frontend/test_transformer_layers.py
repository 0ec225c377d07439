"""The layers of `torch.nn.Transformer`, whose eager code branches on its masks' values."""

import copy

import pytest
import torch
from torch import nn

import distopt
from distopt.torch import frontend
from reference import assert_same_training, sgd, snapshot, step_in_pytorch

pytestmark = pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")

ROWS, LENGTH, WIDTH = 8, 5, 8
PIPELINE = {"mesh": {"dp": 2, "pp": 2}, "micro_batches": 2}
PIPELINE["pp_config"] = {"split_spec": "encoder.layers"}
AT_THE_END = torch.arange(LENGTH) >= torch.tensor([5, 2, 3, 1, 4, 5, 2, 3])[:, None]
PADDINGS = {
    "at_the_end": AT_THE_END,
    "at_the_start": AT_THE_END.flip(1),
    "with_one_hole": AT_THE_END.index_put((torch.tensor(5), torch.tensor(1)), torch.tensor(True)),
}


class Pooled(nn.Module):
    """The mean includes the padded positions."""

    def __init__(self, **options):
        super().__init__()
        layer = nn.TransformerEncoderLayer(WIDTH, 2, 16, dropout=0.0, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2, nn.LayerNorm(WIDTH), **options)
        nn.init.normal_(self.encoder.norm.bias)
        self.head = nn.Linear(WIDTH, 1)

    def forward(self, x, padding):
        return self.head(self.encoder(x, src_key_padding_mask=padding).mean(1)).square().mean()


def padded(padding=AT_THE_END):
    return {"x": torch.randn(ROWS, LENGTH, WIDTH), "padding": padding}


@torch.no_grad()
def validate(model, batch):
    return model.eval()(**batch).item()


@pytest.mark.parametrize("options", [{}, {"mask_check": False}, {"enable_nested_tensor": False}])
@pytest.mark.parametrize("plan", [{"mesh": {}}, PIPELINE], ids=["one_rank", "pipeline"])
def test_an_evaluation_drops_padding_where_pytorch_does(plan, options):
    model = Pooled(**options)
    twin = copy.deepcopy(model)
    with distopt.parallelize(model, sgd(model), padded(), **plan) as trainer:
        for name, padding in PADDINGS.items():
            batch = padded(padding)
            assert trainer.evaluate(**batch) == pytest.approx(validate(twin, batch), rel=1e-5), name


def test_the_switch_of_the_fast_path_is_followed():
    model, batch = Pooled(), padded()
    with distopt.parallelize(model, sgd(model), batch, mesh={}) as trainer:
        fast = trainer.evaluate(**batch)
        torch.backends.mha.set_fastpath_enabled(False)
        try:
            assert fast != trainer.evaluate(**batch) == pytest.approx(validate(model, batch))
        finally:
            torch.backends.mha.set_fastpath_enabled(True)


def test_padding_stays_under_a_default_device():
    model, batch = Pooled(), padded()
    with distopt.parallelize(model, sgd(model), batch, mesh={}) as trainer:
        fast = trainer.evaluate(**batch)
        with torch.device("cpu"):
            assert fast != trainer.evaluate(**batch) == pytest.approx(validate(model, batch))


@pytest.mark.parametrize("is_frozen", [False, True])
def test_training_with_an_encoder_in_eval_mode(is_frozen, monkeypatch):
    model, batch = Pooled(), padded()
    model.encoder.eval().requires_grad_(not is_frozen)
    twin, first = copy.deepcopy(model), snapshot(model)
    optimizer = sgd(twin)
    with distopt.parallelize(model, sgd(model), batch, **PIPELINE) as trainer:
        # The first trace must serve every step.
        monkeypatch.delattr(frontend, "Forward")
        for _ in range(2):
            expected = step_in_pytorch(twin, optimizer, batch)
            assert trainer.step(**batch) == pytest.approx(expected, rel=1e-5)
    assert_same_training(model.state_dict(), twin.state_dict(), first)


def test_the_model_itself_drops_padding_straight_after_a_step():
    model, batch = Pooled(), padded()
    twin = copy.deepcopy(model)
    step_in_pytorch(twin, sgd(twin), batch)
    with distopt.parallelize(model, sgd(model), batch, mesh={"dp": 2}) as trainer:
        trainer.step(**batch)
        assert validate(model, batch) == pytest.approx(validate(twin, batch), rel=1e-5)


class Translator(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Transformer(WIDTH, 2, 1, 1, 16, dropout=0.0, batch_first=True)
        self.register_buffer("band", torch.ones(LENGTH, LENGTH).triu(2).bool())

    def forward(self, x, y):
        causal = self.body.generate_square_subsequent_mask(LENGTH)
        return (self.body(x, y, src_mask=self.band, tgt_mask=causal) - x).square().mean()


def test_masks_without_the_hint_that_they_are_causal():
    model, batch = Translator(), {name: torch.randn(ROWS, LENGTH, WIDTH) for name in "xy"}
    twin, first = copy.deepcopy(model), snapshot(model)
    expected = step_in_pytorch(twin, sgd(twin), batch)
    with distopt.parallelize(model, sgd(model), batch, mesh={"dp": 2}) as trainer:
        assert trainer.step(**batch) == pytest.approx(expected, rel=1e-5)
    assert_same_training(model.state_dict(), twin.state_dict(), first)
