"""What it costs to follow the user's model, and who may use the model meanwhile.

The `test_habits*.py` files check that the results equal PyTorch's.
"""

import copy
import functools
import math
import os
import runpy
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn import functional as fn
from torch.utils.flop_counter import FlopCounterMode

import distopt
from distopt.runtime.session import Session
from distopt.torch import frontend
from distopt.torch.trainer import follower, programs
from expressions import cases
from models import Regression, llama, regression_batches, token_batches
from reference import adamw, assert_same_training, sgd, snapshot, step_in_pytorch

MESH = {"dp": 2}


@pytest.fixture
def counts(monkeypatch):
    """Counts traces, compilations, and the copies of weights and moments each way."""
    counts = Counter()

    def count(owner, name, key, applies=lambda *arguments: True):
        function = getattr(owner, name)

        def counted(*arguments):
            counts[key] += applies(*arguments)
            return function(*arguments)

        monkeypatch.setattr(owner, name, counted)

    count(frontend, "Forward", "traces")
    count(programs, "Session", "compilations")
    for name in ("read", "write"):
        count(Session, name, f"{name}s", lambda _, tensor, *rest: "layers." in tensor)
    return counts


def steps(trainer, batch, count=3):
    for _ in range(count):
        trainer.step(**batch)


def test_only_what_is_read_or_written_is_copied(counts):
    model, batch = Regression(), regression_batches()[0]
    optimizer = adamw(model)
    with distopt.parallelize(model, optimizer, batch, mesh=MESH) as trainer:
        counts.clear()
        steps(trainer, batch)
        optimizer.zero_grad()
        assert sum(weight.numel() for weight in model.parameters() if weight.requires_grad) == 103
        trainer.evaluate(**batch)
        model.layers[0].requires_grad_(False)
        steps(trainer, batch)
        assert (counts["reads"], counts["writes"]) == (0, 0)

        model.layers[2].weight.sum()
        steps(trainer, batch)
        assert (counts["reads"], counts["writes"]) == (1, 0)
        model.layers[2].bias.data.zero_()
        steps(trainer, batch)
        assert (counts["reads"], counts["writes"]) == (2, 1)


@cases(
    state_dict=lambda model, batch: model.state_dict(),
    graph=lambda model, batch: model(**batch),
)
def test_an_alias_that_lies_unused_stops_costing_copies(case, counts):
    model, batch = Regression(), regression_batches()[0]
    held = case(model, batch)
    with distopt.parallelize(model, sgd(model), batch, mesh=MESH) as trainer:
        steps(trainer, batch, 5)
        counts.clear()
        steps(trainer, batch)
        assert counts["reads"] == 0
        if isinstance(held, dict):
            with pytest.raises(RuntimeError, match="on distopt's ranks"):
                torch.asarray(held["layers.0.bias"], copy=True)
            assert torch.equal(held["layers.0.bias"], trainer.state_dict()["layers.0.bias"])


def test_reading_keeps_the_master_weights():
    def trained(reads):
        torch.manual_seed(0)
        model = Regression().bfloat16()
        batch = {name: x.bfloat16() for name, x in regression_batches()[0].items()}
        optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4)
        with distopt.parallelize(model, optimizer, batch, mesh=MESH, precision="bf16") as trainer:
            for _ in range(12):
                trainer.step(**batch)
                if reads:
                    model.load_state_dict(trainer.state_dict())
                    optimizer.load_state_dict(optimizer.state_dict())
        return model.state_dict()

    torch.testing.assert_close(trained(True), trained(False), rtol=0, atol=0)


class Annealed(Regression):
    def __init__(self, use):
        super().__init__()
        self.use, self.value = use, 0.1

    def forward(self, x, y):
        return fn.mse_loss(self.use(self.layers(x), self.value), y)


@cases(
    factor=lambda h, v: v * h / (1 + v) - v,
    cosine=lambda h, v: h * (1 + math.cos(math.pi * float(v))),
    numpy=lambda h, v: h * np.exp(-v),
    limited=lambda h, v: h.clamp(-v, v) * min(1.0, v),
    tensor=lambda h, v: h * torch.tensor([v, 1, 2 * v]) + torch.full_like(h, v),
    keyword=lambda h, v: torch.add(h, h.square(), alpha=v).lerp(h, v),
    slope=lambda h, v: fn.leaky_relu(h, v),
    smoothing=lambda h, v: h + fn.cross_entropy(h, h.argmax(1), label_smoothing=v),
    mask=lambda h, v: torch.where(h > v, h, v).masked_fill(h < -v, v),
)
def test_a_number_that_keeps_changing_is_compiled_in_once(case, counts):
    model, batch = Annealed(case), regression_batches()[0]
    twin, start = copy.deepcopy(model), snapshot(model)
    optimizer = sgd(twin)
    with distopt.parallelize(model, sgd(model), batch, mesh=MESH) as trainer:
        for step in range(6):
            model.value = twin.value = 0.1 + step / 10
            expected = step_in_pytorch(twin, optimizer, batch)
            assert trainer.step(**batch) == pytest.approx(expected, rel=1e-5)
    assert (counts["traces"], counts["compilations"]) == (2, 2)
    assert_same_training(model.state_dict(), twin.state_dict(), start)


@cases(array=np.linspace(1, 2, 9), tensor=torch.linspace(1, 2, 9), list=[1.5**i for i in range(9)])
def test_a_schedule_in_a_table_is_compiled_in_once(case, counts):
    model, batch = Annealed(lambda h, index: h * case[index]), regression_batches()[0]
    model.value = 0
    with distopt.parallelize(model, None, batch, mesh=MESH) as trainer:
        for model.value in range(5):
            assert trainer.step(**batch) == pytest.approx(model(**batch).item(), rel=1e-5)
    assert counts["compilations"] == 2


def test_a_dropout_rate_that_keeps_changing(counts):
    class Kept(nn.Dropout):
        def forward(self, ones):
            return (super().forward(ones) > 0).float().mean()

    model, batch = Kept(), {"ones": torch.ones(200, 200)}
    with distopt.parallelize(model, None, batch, mesh=MESH) as trainer:
        for model.p in (0.5, 0.1, 0.3, 0.8):
            assert trainer.step(**batch) == pytest.approx(1 - model.p, abs=0.01)
    assert counts["compilations"] == 2


def test_what_the_forward_pass_never_reads_may_change_freely(counts):
    model, batch = Regression(), regression_batches()[0]
    model.history = []
    with distopt.parallelize(model, sgd(model), batch, mesh=MESH) as trainer:
        for step in range(4):
            model.history.append(trainer.step(**batch))
            model.phase = f"step {step}"
    assert counts["traces"] == 1


def test_modes_that_take_turns_are_each_compiled_once(counts):
    model, batch = Regression(), regression_batches()[0]
    with distopt.parallelize(model, adamw(model), batch, mesh=MESH) as trainer:
        for step in range(8):
            model.layers[0].requires_grad_(step % 2 == 0)
            model.layers[2].requires_grad_(step % 2 == 1)
            trainer.step(**batch)
    assert (counts["traces"], counts["compilations"]) == (3, 3)


def test_the_user_is_told_what_is_traced_in_each_step():
    model = Annealed(lambda h, name: h * len(name))
    model.value, batch = "", regression_batches()[0]
    with distopt.parallelize(model, None, batch, mesh={}) as trainer:

        def go_on():
            for number in range(10, 16):
                model.value = str(number)
                trainer.step(**batch)

        with pytest.warns(UserWarning, match="since value keeps changing"):
            go_on()


def test_a_models_own_checkpointing_saves_memory():
    model, batch = llama(num_hidden_layers=3), token_batches(sequence=128)[0]
    plain = distopt.estimate(model, sgd(model), batch, mesh=MESH)
    planned = distopt.estimate(model, sgd(model), batch, mesh=MESH, recompute="model.layers.*")
    model.activation_checkpointing_enable()
    model.config.use_cache = False
    own = distopt.estimate(model, sgd(model), batch, mesh=MESH)
    assert own["temp_bytes"] == planned["temp_bytes"] < plain["temp_bytes"]


def test_the_default_seed_comes_from_pytorchs_generator():
    def first_loss(seed):
        torch.manual_seed(0)
        model, batch = Regression(nn.Linear(6, 3), nn.Dropout()), regression_batches(64)[0]
        torch.manual_seed(seed)
        with distopt.parallelize(model, None, batch, mesh=MESH) as trainer:
            return trainer.step(**batch)

    assert first_loss(1) == first_loss(1) != first_loss(2)


@cases(drawn={}, given={"seed": 3})
def test_each_evaluation_draws_its_own_numbers(case):
    model, batch = Annealed(lambda h, _: h + torch.randn_like(h)), regression_batches()[0]
    with distopt.parallelize(model, sgd(model), batch, mesh=MESH, **case) as trainer:
        assert len({trainer.evaluate(**batch) for _ in range(4)}) == 4
        seeded = {(torch.manual_seed(1), trainer.evaluate(**batch))[1] for _ in range(2)}
        assert len(seeded) == (2 if case else 1)


def test_a_distribution_checks_its_arguments_in_each_step():
    def surprise(h, scale):
        # Any earlier use of torch.compile in the process switches the default off.
        normal = torch.distributions.Normal(h, scale + h.square(), validate_args=True)
        return -normal.log_prob(h.new_zeros(()))

    model, batch = Annealed(surprise), regression_batches()[0]
    with distopt.parallelize(model, sgd(model), batch, mesh=MESH, micro_batches=2) as trainer:
        expected = model(**batch).item()
        with pytest.raises(distopt.Error, match="Expected parameter"):
            trainer.step(**batch | {"x": batch["x"] * torch.nan})
        assert trainer.step(**batch) == pytest.approx(expected, rel=1e-5)


def test_a_parameter_that_is_wrapped_anew_is_refused():
    model = Annealed(lambda h, _: h + nn.Parameter(model.layers[2].bias))
    with pytest.raises(distopt.Error, match="a new Parameter or Tensor around"):
        distopt.estimate(model, None, regression_batches()[0], mesh={})


@pytest.mark.parametrize("asks", [lambda h: torch.is_grad_enabled(), lambda h: h.requires_grad])
def test_a_forward_pass_that_asks_whether_it_has_gradients(asks):
    model, batch = Annealed(lambda h, _: 2 * h if asks(h) else h), regression_batches()[0]
    expected = model(**batch).item(), torch.no_grad(model)(**batch).item()
    assert expected[0] != expected[1]
    with distopt.parallelize(model, None, batch, mesh=MESH) as trainer:
        losses = trainer.step(**batch), torch.no_grad(trainer.step)(**batch)
        assert losses == pytest.approx(expected, rel=1e-5)
    with distopt.parallelize(model, sgd(model), batch, mesh=MESH) as trainer:
        losses = trainer.evaluate(**batch), trainer.step(**batch)
        assert losses[::-1] == pytest.approx(expected, rel=1e-5)


def test_a_second_optimizer_does_not_wait_in_vain():
    model, batch = Regression(), regression_batches()[0]
    second = torch.optim.RMSprop(model.layers[0].parameters())
    with distopt.parallelize(model, sgd(model.layers[2]), batch, mesh=MESH) as trainer:
        trainer.step(**batch)
        with pytest.raises(distopt.Error, match=r'another optimizer .* "layers\.0\.weight"'):
            second.step()


@cases(norm=nn.utils.clip_grad_norm_, value=nn.utils.clip_grad_value_)
def test_clipping_that_comes_too_late_is_refused(case):
    model, batch = Regression(), regression_batches()[0]
    with distopt.parallelize(model, sgd(model), batch, mesh=MESH) as trainer:
        trainer.step(**batch)
        with pytest.raises(distopt.Error, match="give parallelize a clip_grad_norm"):
            case(model.parameters(), 0.01)
        model.layers[0](batch["x"]).sum().backward()
        case(model.parameters(), 0.01)
        assert model.layers[0].weight.grad.abs().max() <= 0.01


def test_weights_that_are_mapped_from_a_file_are_not_copied(counts, tmp_path):
    model, batch = Regression(), regression_batches()[0]
    save_file(model.state_dict(), tmp_path / "weights")
    model.load_state_dict(load_file(tmp_path / "weights"), assign=True)
    with distopt.parallelize(model, sgd(model), batch, mesh=MESH) as trainer:
        steps(trainer, batch)
        assert counts["reads"] == 0


def test_a_first_use_may_be_under_vmap():
    model, batch = Regression(), regression_batches()[0]
    with distopt.parallelize(model, sgd(model), batch, mesh=MESH) as trainer:
        trainer.step(**batch)
        torch.testing.assert_close(torch.vmap(model.layers)(batch["x"]), model.layers(batch["x"]))


def test_a_model_that_draws_nothing_leaves_the_generator_alone():
    model, batch = Regression(), regression_batches()[0]
    before = torch.get_rng_state()
    distopt.parallelize(model, sgd(model), batch, mesh=MESH).close()
    assert torch.equal(torch.get_rng_state(), before)


def test_the_model_outlives_a_trainer_that_was_never_closed():
    model, batch = Regression(), regression_batches()[0]
    twin, start = copy.deepcopy(model), snapshot(model)
    distopt.parallelize(model, sgd(model), batch, mesh=MESH).step(**batch)
    step_in_pytorch(twin, sgd(twin), batch)
    assert_same_training(model.state_dict(), twin.state_dict(), start)


def test_state_that_the_host_has_no_room_for_stays_on_the_ranks(monkeypatch, counts):
    monkeypatch.setattr(follower.Follower, "_has_room", lambda self: False)
    model, batch = Regression(), regression_batches()[0]
    twin, start = copy.deepcopy(model), snapshot(model)
    with distopt.parallelize(model, sgd(model), batch, mesh=MESH) as trainer:
        trainer.step(**batch)
    assert counts["reads"] == 0
    step_in_pytorch(twin, sgd(twin), batch)
    assert_same_training(model.state_dict(), twin.state_dict(), start)


def test_old_values_are_never_shown():
    model, batch = Regression(), regression_batches()[0]
    trainer = distopt.parallelize(model, sgd(model), batch, mesh=MESH)
    trainer.step(**batch)
    with pytest.raises(RuntimeError, match=r"use tensor\.detach\(\)"):
        torch.as_tensor(model.layers[0].weight, dtype=torch.float64)
    trainer.close(keep_state=False)
    with pytest.raises(distopt.Error, match=r'"layers\.0\.weight" was not read .* keep_state'):
        model(**batch)


def test_a_signal_handler_sees_a_whole_step(monkeypatch):
    model, batch = Regression(), regression_batches()[0]
    twin, start, step, seen = copy.deepcopy(model), snapshot(model), Session.step, []

    def save_and_stop(number, frame):
        seen.append(snapshot(model))
        raise KeyboardInterrupt

    def interrupted_step(session):
        step(session)
        signal.raise_signal(signal.SIGUSR1)

    monkeypatch.setattr(Session, "step", interrupted_step)
    usual = signal.signal(signal.SIGUSR1, save_and_stop)
    trainer = distopt.parallelize(model, sgd(model), batch, mesh=MESH)
    with pytest.raises(KeyboardInterrupt), trainer:
        trainer.step(**batch)
    signal.signal(signal.SIGUSR1, usual)
    step_in_pytorch(twin, sgd(twin), batch)
    for state in (seen[0], model.state_dict()):
        assert_same_training(state, twin.state_dict(), start)


def test_other_threads_read_and_evaluate_while_one_trains():
    model, batches = Regression(), regression_batches(steps=60)
    twin, start, is_done = copy.deepcopy(model), snapshot(model), threading.Event()
    optimizer = sgd(twin)
    expected = [step_in_pytorch(twin, optimizer, batch) for batch in batches]

    def repeat(work):
        while not is_done.wait(0.001):
            assert math.isfinite(work())

    with (
        distopt.parallelize(model, sgd(model), batches[0], mesh=MESH) as trainer,
        ThreadPoolExecutor() as pool,
    ):
        readers = [
            pool.submit(repeat, lambda: trainer.evaluate(**batches[0])),
            pool.submit(repeat, lambda: sum(x.norm().item() for x in model.state_dict().values())),
            pool.submit(repeat, lambda: model.layers[0].weight.detach().sum().item()),
        ]
        try:
            losses = [trainer.step(**batch) for batch in batches]
        finally:
            is_done.set()
        for reader in readers:
            reader.result()
    assert losses == pytest.approx(expected, rel=1e-3)
    assert_same_training(model.state_dict(), twin.state_dict(), start)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_refused_and_harms_nothing():
    model, batch = Regression(), regression_batches()[0]
    with distopt.parallelize(model, sgd(model), batch, mesh=MESH) as trainer:
        first = trainer.step(**batch)
        if not (child := os.fork()):
            refusals = 0
            try:
                for use in (lambda: trainer.step(**batch), model.state_dict):
                    with pytest.raises(distopt.Error, match="forked"):
                        use()
                    refusals += 1
                trainer.close()
            finally:
                os._exit(refusals)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2
        assert trainer.step(**batch) < first


@cases(f32={}, bf16={"precision": "bf16", "dp_config": {"sharding_level": 1}})
def test_an_evaluation_that_writes_a_weight_is_trained_on(case):
    def clear_when_evaluating(layer, inputs):
        if not layer.training:
            layer.weight.data.zero_()

    model, batch = Regression(), regression_batches()[0]
    model.layers[2].register_forward_pre_hook(clear_when_evaluating)
    expected = fn.mse_loss(model.layers[2].bias.expand(6, 3), batch["y"]).item()
    with distopt.parallelize(model, sgd(model), batch, mesh=MESH, **case) as trainer:
        assert trainer.evaluate(**batch) == pytest.approx(expected, rel=0.01)
        assert not model.layers[2].weight.any()
        assert trainer.step(**batch) == pytest.approx(expected, rel=0.01)


def test_code_that_needs_a_plain_number_gets_one():
    model, batch = Annealed(lambda h, v: h * float.__abs__(v)), regression_batches()[0]
    with distopt.parallelize(model, None, batch, mesh=MESH) as trainer:
        for model.value in (0.1, -0.2, 0.3):
            assert trainer.step(**batch) == pytest.approx(model(**batch).item(), rel=1e-5)


def test_a_batch_that_awaits_a_gradient_is_refused():
    model, batch = Regression(), regression_batches()[0]
    with distopt.parallelize(model, sgd(model), batch, mesh=MESH) as trainer:
        encoded = nn.Linear(6, 6)(batch["x"])
        with pytest.raises(distopt.Error, match=r'"x" was computed from .* detach'):
            trainer.step(x=encoded, y=batch["y"])


def test_a_profiler_around_a_step_changes_nothing(counts):
    model, batch = Regression(), regression_batches()[0]
    with distopt.parallelize(model, sgd(model), batch, mesh=MESH) as trainer:
        with FlopCounterMode(display=False) as counter:
            trainer.step(**batch)
            trainer.evaluate(**batch)
        trainer.evaluate(**batch)
    assert (counter.get_total_flops(), counts["traces"]) == (0, 2)


def test_a_file_that_the_forward_pass_reads(tmp_path):
    model, batch = Annealed(lambda h, path: h * float(path.read_text())), regression_batches()[0]
    model.value = tmp_path / "gain"
    model.value.write_text("1")
    with distopt.parallelize(model, None, batch, mesh={}) as trainer:
        for text in ("1", "0.5"):
            model.value.write_text(text)
            assert trainer.step(**batch) == pytest.approx(model(**batch).item(), rel=1e-5)


def test_the_clock_is_read_in_each_step():
    model, batch = Annealed(lambda h, start: h + (time.time() - start)), regression_batches()[0]
    model.value = time.time() - 9
    with distopt.parallelize(model, None, batch, mesh={}) as trainer:
        assert trainer.step(**batch) < trainer.step(**batch) < model(**batch)


def test_a_global_variable_of_an_installed_package(tmp_path):
    source = tmp_path / "site-packages" / "framework.py"
    source.parent.mkdir()
    source.write_text("GAIN = 1.0\ndef scaled(h, _): return h * GAIN")
    scaled = runpy.run_path(str(source))["scaled"]
    model, batch = Annealed(scaled), regression_batches()[0]
    with distopt.parallelize(model, None, batch, mesh={}) as trainer:
        scaled.__globals__["GAIN"] = 0.5
        assert trainer.step(**batch) == pytest.approx(model(**batch).item(), rel=1e-5)


def test_hugging_faces_models_are_traced_once(counts):
    model, batch = llama(num_hidden_layers=1), token_batches()[0]
    with distopt.parallelize(model, sgd(model), batch, mesh={}) as trainer:
        steps(trainer, batch)
        model(**batch)
        steps(trainer, batch)
    assert counts["traces"] == 1


def test_a_chain_of_objects_may_be_deeper_than_the_stack():
    model, batch = Annealed(lambda h, chain: h * chain[0]), regression_batches()[0]
    model.value = functools.reduce(lambda rest, _: [2.0, rest], range(5000), None)
    with distopt.parallelize(model, None, batch, mesh={}) as trainer:
        assert trainer.step(**batch) == pytest.approx(model(**batch).item(), rel=1e-5)
