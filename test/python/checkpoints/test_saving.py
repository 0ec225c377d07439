"""`dist-run` resumes a run exactly, and loses neither its checkpoint nor another's."""

import json
import shutil
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from commands import BUILD, ROOT, ToolError, run

pytestmark = pytest.mark.quick

MODEL = """func.func @main(
    %a: tensor<2xf32> {dist.name = "net.a", dist.role = "parameter"},
    %b: tensor<2xf32> {dist.name = "net.b", dist.role = "parameter"},
    %floor: tensor<f32> {dist.name = "floor", dist.role = "frozen"},
    %x: tensor<4x2xf32> {dist.name = "x"}) -> (tensor<f32> {dist.name = "loss"}) {
  %0 = nn.mul %a, %b : tensor<2xf32>
  %1 = nn.matmul "mk,k->m" %x, %0 : (tensor<4x2xf32>, tensor<2xf32>) -> tensor<4xf32>
  %2 = nn.mul %1, %1 : tensor<4xf32>
  %3 = nn.reduce sum %2 over [0] : tensor<4xf32> -> tensor<f32>
  %4 = nn.max %3, %floor : tensor<f32>
  return %4 : tensor<f32>
}"""
WEIGHTS = {
    "net.a": torch.tensor([1.0, -2.0]),
    "net.b": torch.tensor([0.5, 1.5]),
    "floor": torch.tensor(-torch.inf),
}
ROWS = torch.randn(22, 2, generator=torch.Generator().manual_seed(0))
ADAM = {"type": "adam", "lr": 0.1, "betas": [0.8, 0.9]}
KEPT = ROOT / "test/compatibility"


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_file(WEIGHTS, "weights")
    save_file({"x": ROWS}, "rows")


def job(options, model=MODEL, optimizer=ADAM, batch=4, inputs="weights", data="rows", **plan):
    Path("model").write_text(model.replace("<4x", f"<{batch}x"))
    Path("plan").write_text(json.dumps({"mesh": {"dp": 2}, "optimizer": optimizer} | plan))
    files = ["--inputs", inputs] if inputs else []
    files += ["--data", data] if data else []
    return ["model", "--plan", "plan", *files, *options.split()]


def train(options, **program):
    return run("dist-run", *job(options, **program))


def without(name):
    """Returns the model with one parameter frozen."""
    return MODEL.replace(f'{name}", dist.role = "parameter', f'{name}", dist.role = "frozen')


def wrapped(model):
    return model.replace("net.", "_orig_mod.net._checkpoint_wrapped_module.")


def index_of(folder):
    return json.loads(Path(folder, "index.json").read_text())


def contents_of(folder):
    return {path: path.read_bytes() for path in Path(folder).iterdir()}


class InPyTorch:
    def __init__(self):
        self.weights = {name: WEIGHTS[name].clone() for name in ("net.a", "net.b")}
        self.optimizer = torch.optim.Adam(self.weights.values(), lr=0.1, betas=(0.8, 0.9))
        self.row = 0

    def train(self, steps, batch=4, lr=0.1, frozen=None):
        self.optimizer.param_groups[0]["lr"] = lr
        a, b = (each.requires_grad_(name != frozen) for name, each in self.weights.items())
        for _ in range(steps):
            x = ROWS[torch.arange(self.row, self.row + batch) % len(ROWS)]
            self.row += batch
            self.optimizer.zero_grad()
            (x @ (a * b)).square().sum().backward()
            self.optimizer.step()
        return self

    def assert_exported_from(self, folder):
        run("dist-export", folder, "-o", "exported")
        torch.testing.assert_close(load_file("exported"), WEIGHTS | self.weights)


def assert_refused(message, options, **program):
    """The job is refused, and the folder `run` stays as it is."""
    before = contents_of("run")
    with pytest.raises(ToolError, match=message):
        train(options, **program)
    assert contents_of("run") == before


class TestWhoseCheckpoint:
    def test_a_forgotten_resume_is_refused_before_any_step(self):
        train("--steps 2 --save run")
        assert_refused("another run's checkpoint, of step 2", f"--steps {10**12} --save run")
        assert_refused("another run's", "--steps 3 --resume run --weights-only --save run")
        train("--save run --overwrite")
        assert index_of("run")["step"] == 1

    def test_forgotten_data_is_refused_before_any_step(self):
        train("--steps 2 --save run")
        resuming, nothing = "--resume run --save run --steps", {"inputs": None, "data": None}
        assert_refused("trained on your data", f"{resuming} {10**12}", **nothing)
        assert "no step is left" in train(f"{resuming} 2", **nothing)
        train(f"{resuming} 3 --overwrite", **nothing)
        train(f"{resuming} 4", **nothing)

    def test_folders_may_take_turns(self):
        train("--steps 1 --save run")
        train("--steps 2 --resume run --save other")
        train("--steps 3 --resume other --save run")
        train("--steps 4 --resume run --save other")
        InPyTorch().train(4).assert_exported_from("other")

    def test_a_rewound_run_is_refused(self):
        train("--steps 1 --save early")
        train("--steps 2 --resume early --save run")
        assert_refused("holds step 2 of this run", "--steps 5 --resume early --save run")

    def test_a_branch_that_is_further_on_is_still_another(self):
        train("--steps 1 --save base")
        train("--steps 2 --resume base --save run")
        train("--steps 3 --resume base --save branch", optimizer=ADAM | {"lr": 0.2})
        assert_refused("holds step 2", "--steps 4 --resume branch --save run")

    def test_format_1_resumes_in_place(self):
        shutil.copytree(KEPT / "checkpoint-1", "run")
        program = [KEPT / "model.mlir", "--plan", KEPT / "plan.json", "--steps", 4, "--save", "run"]
        with pytest.raises(ToolError, match="another run's"):
            run("dist-run", *program)
        with pytest.raises(ToolError, match="trains on a random batch"):
            run("dist-run", *program, "--resume", "run")
        run("dist-run", *program, "--resume", "run", "--inputs", KEPT / "inputs.safetensors")
        index = index_of("run")
        assert (index["rows"], index["tensors"]["up.weight"]["updates"]) == (4 * 8, 4)


class TestDivergence:
    @pytest.fixture(autouse=True)
    def _poisoned_rows(self):
        save_file({"x": ROWS.index_fill(0, torch.tensor(13), torch.nan)}, "poisoned")

    @pytest.mark.parametrize("start", ["--resume run", "--overwrite"])
    def test_the_last_finite_checkpoint_stays(self, start):
        with pytest.raises(ToolError, match=r'diverged: after step 4, "net.a" holds NaN'):
            train(f"--steps 9 --save run --save-every 1 {start}", data="poisoned")
        InPyTorch().train(3).assert_exported_from("run")

    def test_it_fails_without_a_checkpoint_too(self):
        with pytest.raises(ToolError, match="diverged"):
            train("--steps 4 --outputs weights", data="poisoned")
        torch.testing.assert_close(load_file("weights"), WEIGHTS)

    @pytest.mark.parametrize("saving", ["", "--save run"])
    def test_it_is_seen_where_the_loss_is_finite(self, saving):
        with pytest.raises(ToolError, match="holds an infinity"):
            train(saving, optimizer={"type": "sgd", "lr": 3e38})
        assert not Path("run").exists()

    def test_a_step_that_f16_skips_is_none(self):
        options = "--steps 5 --save run --save-every 1"
        train(options, data="poisoned", precision="f16", loss_scale=1)
        assert index_of("run")["tensors"]["net.a"]["updates"] == 4


@contextmanager
def endless_job():
    options = job(f"--steps {10**12} --save run --save-every 1 --resume run")
    with subprocess.Popen([BUILD / "bin/dist-run", *options], stdout=subprocess.DEVNULL) as process:
        try:
            while not Path("run/index.json").exists():
                assert process.poll() is None
                time.sleep(0.01)
            yield
            assert process.poll() is None
        finally:
            process.kill()


def test_a_running_job_keeps_out_writers_but_not_readers():
    with endless_job():
        with pytest.raises(ToolError, match="another job is saving"):
            train("--save run --overwrite")
        for _ in range(5):
            run("dist-export", "run", "-o", "exported")
            assert "resumed after step" in train("--resume run")
    train(f"--steps {index_of('run')['step'] + 1} --resume run --save run")
    assert not Path("run/.lock").exists()


class TestResuming:
    def test_the_data_goes_on_after_the_batch_changes(self):
        train("--steps 3 --save run")
        train("--steps 6 --resume run --save run", batch=6)
        InPyTorch().train(3).train(3, batch=6).assert_exported_from("run")

    @pytest.mark.parametrize(("keeps_metadata", "batch"), [(True, 6), (False, 4)])
    def test_the_data_goes_on_from_outputs(self, keeps_metadata, batch):
        train("--steps 3 --outputs state")
        if not keeps_metadata:
            save_file(load_file("state"), "bare")
            Path("bare").replace("state")
        save_file({"floor": WEIGHTS["floor"]}, "floor")
        train("--steps 2 --inputs floor --save run", inputs="state", batch=batch)
        InPyTorch().train(3).train(2, batch=batch).assert_exported_from("run")

    @pytest.mark.parametrize(
        ("second", "lr"),
        [
            pytest.param({}, 0.3, id="saved"),
            pytest.param({"optimizer": ADAM | {"lr": 0.2}}, 0.2, id="edited"),
            pytest.param({"inputs": "slow"}, 0.01, id="given"),
            pytest.param(
                {"optimizer": ADAM | {"groups": [{"params": "net"}]}}, 0.3, id="other_groups"
            ),
        ],
    )
    def test_whose_learning_rate_counts(self, second, lr):
        for name, rate in [("fast", 0.3), ("slow", 0.01)]:
            setting = {"optimizer.groups.0.lr": torch.tensor(rate, dtype=torch.float64)}
            save_file(WEIGHTS | setting, name)
        train("--steps 2 --save run", inputs="fast")
        train("--steps 4 --resume run --save run", **second)
        InPyTorch().train(2, lr=0.3).train(2, lr=lr).assert_exported_from("run")

    def test_groups_with_different_rates_are_not_merged(self):
        rate = {"optimizer.groups.1.lr": torch.tensor(0.01, dtype=torch.float64)}
        save_file(WEIGHTS | rate, "slow")
        groups = [{"params": "net.a"}, {}]
        train("--save run", inputs="slow", optimizer=ADAM | {"groups": groups})
        assert_refused("0.01 and 0.1", "--steps 2 --resume run --save run")
        train("--steps 2 --resume run --save run", optimizer=ADAM | {"groups": groups[::-1]})
        settings = index_of("run")["settings"]
        assert [settings[f"optimizer.groups.{i}.lr"]["value"] for i in (0, 1)] == [0.01, 0.1]

    def test_outputs_that_replace_the_inputs_keep_the_rest_of_them(self):
        for _ in range(2):
            train("--outputs weights", model=without("net.a"))
        expected, saved = (
            WEIGHTS | InPyTorch().train(2, frozen="net.a").weights,
            load_file("weights"),
        )
        torch.testing.assert_close({name: saved[name] for name in expected}, expected)

    def test_a_frozen_layer_keeps_its_moments(self):
        train("--steps 2 --save run", dp_config={"sharding_level": 3})
        frozen = without("net.a")
        train("--steps 4 --resume run --save run --save-every 1", model=frozen, mesh={})
        train("--steps 5 --resume run --save other", model=wrapped(frozen), inputs=None)
        train("--steps 7 --resume other --save run")
        InPyTorch().train(2).train(3, frozen="net.a").train(2).assert_exported_from("run")
        assert not list(Path("run").glob("frozen-*"))

    def test_layers_are_unfrozen_and_frozen(self):
        train("--steps 2 --save run", model=without("net.a"))
        train("--steps 4 --resume run --save run", dp_config={"sharding_level": 3})
        train("--steps 6 --resume run --save run", model=without("net.b"), mesh={})
        expected = InPyTorch().train(2, frozen="net.a").train(2).train(2, frozen="net.b")
        expected.assert_exported_from("run")

    @pytest.mark.parametrize("momentum", [0, 0.9])
    def test_another_optimizer_is_refused_though_it_trains_other_layers(self, momentum):
        train("--save run", optimizer=ADAM | {"groups": [{"params": "net.a"}]})
        other = {"type": "sgd", "momentum": momentum, "groups": [{"params": "net.b"}]}
        assert_refused("load them alone", "--steps 2 --resume run --save run", optimizer=other)

    def test_wrappers_in_names_are_ignored(self):
        train("--steps 1 --save run")
        train("--steps 2 --resume run --save run", model=wrapped(MODEL), inputs=None)
        expected = InPyTorch().train(2)
        expected.assert_exported_from("run")
        train("--steps 3 --resume run --save run")
        expected.train(1).assert_exported_from("run")


class TestExport:
    def test_a_folder_gets_the_usual_name(self):
        train("--save run")
        run("dist-export", "run", "-o", "hub/")
        assert load_file("hub/model.safetensors").keys() == WEIGHTS.keys()

    def test_a_peft_model_is_not_passed_off_as_its_base(self):
        train("--save run", model=MODEL.replace("net.", "base_model.model."), inputs=None)
        with pytest.raises(ToolError, match="peft model"):
            run("dist-export", "run", "-o", "model.safetensors")
        run("dist-export", "run", "-o", "all.safetensors")
        assert "base_model.model.a" in load_file("all.safetensors")

    def test_a_description_outlasts_a_resumption(self):
        train("--save run")
        description = {"file": "a.safetensors", "tensors": {"A": "net.a"}, "beside": {"c": "text"}}
        Path("run/index.json").write_text(json.dumps(index_of("run") | {"export": description}))
        train("--steps 2 --resume run --save run")

        run("dist-export", "run", "-o", "hub/")
        expected = {"A": InPyTorch().train(2).weights["net.a"]}
        torch.testing.assert_close(load_file("hub/a.safetensors"), expected)
        assert Path("hub/c").read_text() == "text"
        with pytest.raises(ToolError, match=r"only from a file named a\.safetensors"):
            run("dist-export", "run", "-o", "hub/model.safetensors")
        Path("hub/c").write_text("mine")
        with pytest.raises(ToolError, match="would replace it with other contents"):
            run("dist-export", "run", "-o", "hub")
        assert Path("hub/c").read_text() == "mine"
