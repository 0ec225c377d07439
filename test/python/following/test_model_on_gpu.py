"""Scripts whose model is on a GPU, against PyTorch on that GPU. They are skipped without one."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional

import distopt
from models import Regression, llama, regression_batches, token_batches
from reference import adamw, assert_same_training, sgd, snapshot, step_in_pytorch
from zoo import ZOO, build, normalised

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch sees no GPU")


@pytest.fixture(autouse=True)
def _without_tf32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


def on_gpu(batches):
    return [{name: tensor.cuda() for name, tensor in batch.items()} for batch in batches]


def parallelize(model, optimizer, batch, **options):
    return distopt.parallelize(model, optimizer, batch, backend="cuda", mesh={}, **options)


def assert_trains_like_pytorch(model, batches):
    """The model itself is compared, so its tensors must still be on the GPU."""
    twin, first = copy.deepcopy(model.cuda()), snapshot(model)
    optimizer, batches = sgd(twin), on_gpu(batches)
    with parallelize(model, sgd(model), batches[0]) as trainer:
        for batch in batches:
            expected = step_in_pytorch(twin, optimizer, batch)
            assert trainer.step(**batch) == pytest.approx(expected, rel=1e-5)
        assert_same_training(model.state_dict(), twin.state_dict(), first)


class NamesItsDevice(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(6, 3, device="cuda")
        self.table, self.on_host = torch.randn(3, device="cuda"), torch.randn(3)
        self.mean, self.temperature = torch.zeros(3, device="cuda"), 1.0

    def forward(self, x):
        h = self.layer(x.cuda()) * self.table + self.on_host.to("cuda") - self.mean
        h = h + torch.arange(3, device="cuda") + torch.tensor([1.0, 2, 3], device=h.device)
        self.mean = 0.9 * self.mean + 0.1 * h.detach().mean(0)
        self.seen = h.detach().cpu()
        return h / self.temperature + torch.full((3,), self.temperature, device="cuda")


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.gru, self.norm = nn.LSTM(6, 4), nn.GRU(4, 4), nn.RMSNorm(4)
        self.lstm_cell, self.gru_cell = nn.LSTMCell(4, 3), nn.GRUCell(4, 3)

    def forward(self, x):
        steps = self.gru(self.lstm(torch.stack([x, x * x]))[0])[0]
        first, last = self.norm(steps)
        return self.gru_cell(last, self.lstm_cell(last, self.lstm_cell(first))[0])


@pytest.mark.parametrize("name", ZOO)
def test_a_model_of_hugging_face(name):
    assert_trains_like_pytorch(build(name), ZOO[name][2]())


@pytest.mark.parametrize("length", [1000, 4096])
def test_a_llama_with_real_sizes(length):
    sizes = {"hidden_size": 512, "intermediate_size": 1408, "head_dim": 128, "vocab_size": 50257}
    mask = (torch.arange(length) < torch.tensor([[length], [length // 3], [length]])).long()
    batches = [each | {"attention_mask": mask} for each in token_batches(3, sequence=length)]
    assert_trains_like_pytorch(llama(**sizes), batches)


class Interacting(nn.Module):
    """Multiplies a small matrix of each row by its own transpose, as a recommender does."""

    def forward(self, x):
        features = x.unflatten(-1, (3, 2))
        return (features @ features.mT).mean(-1)


def test_more_matrices_than_a_grid_has_planes():
    model = Regression(nn.Linear(6, 6), Interacting())
    assert_trains_like_pytorch(model, regression_batches(rows=70_000))


@pytest.mark.parametrize("make", [normalised, lambda: Regression(Recurrent())])
def test_layers_that_pytorch_gives_to_cudnn(make):
    assert_trains_like_pytorch(make(), regression_batches())


@pytest.mark.parametrize("as_graph", [False, True])
def test_a_forward_pass_that_names_its_device(as_graph):
    model, batches = Regression(NamesItsDevice()), on_gpu(regression_batches(steps=5))
    twin = copy.deepcopy(model)
    optimizer = sgd(twin)
    (ours,), (theirs,) = (
        [module for module in each.modules() if isinstance(module, NamesItsDevice)]
        for each in (model, twin)
    )
    with parallelize(model, sgd(model), batches[0], cuda_graph=as_graph) as trainer:
        for step, batch in enumerate(batches):
            ours.temperature = theirs.temperature = 2.0 + step
            expected = step_in_pytorch(twin, optimizer, batch)
            assert trainer.step(**batch) == pytest.approx(expected, rel=1e-5)
            torch.testing.assert_close((ours.mean, ours.seen), (theirs.mean, theirs.seen))


def test_the_gpu_as_the_default_device():
    with torch.device("cuda"):
        assert_trains_like_pytorch(llama(), token_batches())


@pytest.mark.parametrize("fused", [False, True])
def test_the_script_reads_edits_and_goes_on_in_pytorch(fused, tmp_path):
    model, batches = llama().cuda(), on_gpu(token_batches(steps=4))
    twin, first = copy.deepcopy(model), snapshot(model)
    ours, theirs = (
        torch.optim.AdamW(each.parameters(), 1e-2, eps=1e-3, fused=fused) for each in (model, twin)
    )
    with parallelize(model, ours, batches[0]) as trainer:
        for batch in batches[:3]:
            expected = step_in_pytorch(twin, theirs, batch)
            assert trainer.step(**batch) == pytest.approx(expected, rel=1e-5)
            for each in model, twin:
                each.model.norm.weight.data.mul_(0.9)
            trainer.save(tmp_path / "run")
            trainer.load(tmp_path / "run")
    step_in_pytorch(model, ours, batches[3])
    step_in_pytorch(twin, theirs, batches[3])
    assert_same_training(model.state_dict(), twin.state_dict(), first)


def test_a_model_that_moves_between_steps():
    model, batches = normalised(), regression_batches()
    twin, first = copy.deepcopy(model), snapshot(model)
    optimizer = torch.optim.SGD(twin.parameters(), 0.1)
    with parallelize(model, torch.optim.SGD(model.parameters(), 0.1), batches[0]) as trainer:
        for batch, device in zip(batches, ["cuda", "cpu", "cuda"], strict=True):
            expected = step_in_pytorch(twin, optimizer, batch)
            assert trainer.step(**batch) == pytest.approx(expected, rel=1e-5)
            model.to(device)
    assert all(parameter.is_cuda for parameter in model.parameters())
    assert_same_training(model.cpu().state_dict(), twin.state_dict(), first)


def test_autocast_for_cuda_is_followed():
    """In bf16 the layer loses its input's last bits, and the loss is then 0."""
    model = Regression(nn.Linear(6, 3, bias=False)).cuda()
    nn.init.constant_(next(model.parameters()), 1.0)
    names = regression_batches()[0]
    values = [torch.full((4, 6), 1 + 2**-10), torch.full((4, 3), 6.0)]
    (batch,) = on_gpu([dict(zip(names, values, strict=True))])
    with parallelize(model, None, batch) as trainer:
        assert trainer.step(**batch) == pytest.approx(model(**batch).item(), rel=1e-3)
        with torch.autocast("cuda", torch.bfloat16):
            assert trainer.step(**batch) == model(**batch).item() == 0


def test_a_llama_trains_under_autocast():
    model, batches = llama().cuda(), on_gpu(token_batches())
    twin = copy.deepcopy(model)
    optimizer = adamw(twin)
    with parallelize(model, adamw(model), batches[0]) as trainer:
        for batch in batches:
            with torch.autocast("cuda", torch.bfloat16):
                expected = step_in_pytorch(twin, optimizer, batch)
                assert trainer.step(**batch) == pytest.approx(expected, rel=2**-8)


def test_dropout_keeps_its_share():
    class Kept(nn.Module):
        def forward(self, x):
            return (functional.dropout(x, 0.25) != 0).float().mean()

    model, batch = Kept(), {"x": torch.ones(1000, 1000, device="cuda")}
    model.register_buffer("place", torch.zeros((), device="cuda"))
    with parallelize(model, None, batch) as trainer:
        assert trainer.step(**batch) == pytest.approx(0.75, abs=3e-3)
