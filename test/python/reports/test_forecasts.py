"""Predicted times and memory, against values that follow from the definitions."""

import copy
import json
import pickle

import pytest
import torch
from torch import nn

import distopt
from commands import LLAMA, ToolError, needs_cuda, run
from estimates import zero
from kernel_programs import program
from models import Regression, llama, token_batches
from reference import adamw

FAST = {"latency": 0, "bandwidth": 1e30}
WIDTH, ROWS, LAYERS = 64, 32, 4


def cluster(flops=1e30, overlaps=True, **links):
    """Only what is named takes any time."""
    device = {"flops": {"f32": flops}, "operations": 1e30, "memory_bandwidth": 1e30}
    device |= {"memory_bytes": 2**30, "overlaps": overlaps}
    return {"device": device, "within_node": FAST} | links


class Stack(nn.Module):
    """Every layer needs both gradients, since a trained vector comes first."""

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(WIDTH))
        self.layers = nn.Sequential(*(nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(LAYERS)))

    def forward(self, x):
        return self.layers(x * self.gain).square().sum()


def estimate(**plan):
    model = Stack()
    return distopt.estimate(model, adamw(model), {"x": torch.ones(ROWS, WIDTH)}, **plan)


FLOPS = 6 * LAYERS * ROWS * WIDTH**2
GRADIENT_BYTES = 4 * (LAYERS * WIDTH**2 + WIDTH + 1)


def test_compute_is_the_flops_over_the_rate():
    report = estimate(mesh={"dp": 2}, cluster=cluster(flops=1e3))
    assert report["estimated_seconds"] == pytest.approx(FLOPS / 2 / 1e3)


def test_the_rates_count_the_models_own_work():
    """Recomputing the forward pass lowers the MFU, as the bubble of a pipeline does."""
    machine = cluster(flops=1e3) | {"efficiency": {"matmul": 0.5}}
    report = estimate(mesh={"dp": 2}, cluster=machine)
    assert report["mfu"] == pytest.approx(0.5)
    assert report["tokens_per_second"] == pytest.approx(ROWS / 2 / report["estimated_seconds"])
    again = estimate(mesh={"dp": 2}, cluster=machine, recompute="layers")
    assert again["mfu"] == pytest.approx(0.5 * report["matmul_flops"] / again["matmul_flops"])
    assert again["mfu"] < 0.45


def test_tokens_are_the_positions_of_a_batch():
    model, batch = llama(), token_batches(rows=4, sequence=24)[0]
    report = distopt.estimate(model, adamw(model), batch, mesh={"sep": 2})
    assert report["tokens_per_second"] * report["estimated_seconds"] == pytest.approx(4 * 24 / 2)


def test_launches_and_memory_traffic_are_what_takes_the_time():
    slow_launches, slow_memory = cluster(), cluster()
    slow_launches["device"]["launch_seconds"] = slow_memory["device"]["memory_bandwidth"] = 1
    for machine, key in [(slow_launches, "launches"), (slow_memory, "memory_traffic_bytes")]:
        report = estimate(mesh={}, micro_batches=2, cluster=machine)
        assert report["estimated_seconds"] == pytest.approx(report[key])


def seconds_of(folder, text, **device):
    (folder / "model.mlir").write_text(text)
    machine = {"base": "h100", "device": {"launch_seconds": 0} | device}
    (folder / "plan.json").write_text(json.dumps({"mesh": {}, "cluster": machine}))
    options = ["--plan", folder / "plan.json", "--report", folder / "report.json"]
    run("dist-estimate", folder / "model.mlir", *options)
    return json.loads((folder / "report.json").read_text())["estimated_seconds"]


def on_meta(*shape):
    return torch.empty(shape, dtype=torch.bfloat16, device="meta")


@pytest.mark.parametrize(("columns", "share"), [(8192, 0.75), (8191, 0.25)])
def test_a_gemm_with_unaligned_rows_is_slower(columns, share, tmp_path):
    text = program(
        '%c = nn.matmul "mk,kn->mn" %a, %b : (!a, !b) -> !c',
        {"a": on_meta(8192, 8192), "b": on_meta(8192, columns)},
        {"c": on_meta(8192, columns)},
    )
    assert seconds_of(tmp_path, text) == pytest.approx(2 * 8192**2 * columns / (share * 989e12))


def test_attention_is_no_faster_than_its_vendor_says(tmp_path):
    """NVIDIA gives 644 TFLOP/s for the forward pass of this causal attention."""
    text = program(
        "%o = nn.attention %q, %q, %q scale 1.0 causal : (!q, !q, !q) -> !o",
        {"q": on_meta(1, 32, 8192, 128)},
        {"o": on_meta(1, 32, 8192, 128)},
    )
    seconds = seconds_of(tmp_path, text, memory_bandwidth=1e30, operations=1e30)
    assert 630e12 < 4 * 32 * 128 * 8192**2 / 2 / seconds <= 644e12


def test_a_scan_waits_for_memory_at_each_step(tmp_path):
    tensors = {"x": on_meta(10001, 4)}, {"y": on_meta(10001, 4)}
    text = program("%y = nn.cumsum %x along 0 : !x", *tensors)
    assert seconds_of(tmp_path, text, memory_latency=1e-3) == pytest.approx(10, rel=1e-3)


@pytest.mark.parametrize("schedule", ["fthenb", "1f1b"])
@pytest.mark.parametrize(("stages", "count"), [(2, 2), (4, 8)])
def test_a_pipeline_has_its_bubble(schedule, stages, count):
    config = {"split_spec": "layers", "schedule": schedule}
    plan = {"mesh": {"pp": stages}, "micro_batches": count, "pp_config": config}
    seconds = estimate(**plan, cluster=cluster(flops=1e3))["estimated_seconds"]
    assert seconds == pytest.approx(FLOPS / stages / 1e3 * (count + stages - 1) / count)


def test_a_group_has_its_slowest_link():
    links = {"within_node": {"bandwidth": 1e4}, "between_nodes": {"bandwidth": 1e2}}
    received = 2 * 3 / 4 * GRADIENT_BYTES
    for per_node, bandwidth in [(4, 1e4), (2, 2e2), (1, 1e2)]:
        report = estimate(mesh={"dp": 4}, cluster=cluster(devices_per_node=per_node, **links))
        assert report["estimated_seconds"] == pytest.approx(received / bandwidth)


def test_overlap_hides_some_of_the_traffic():
    def seconds(overlaps, **plan):
        machine = cluster(FLOPS / 2, overlaps, within_node={"bandwidth": 4 * GRADIENT_BYTES})
        plan |= {"mesh": {"dp": 2}, "dp_config": {"bucket_bytes": 0}}
        return estimate(**plan, cluster=machine)["estimated_seconds"]

    assert seconds(False) == pytest.approx(1.25)
    assert seconds(True, overlap=False) == pytest.approx(1.25)
    assert 1 <= seconds(True) < 1.1


@pytest.mark.parametrize("shapes", [{}, {"dynamic_shapes": False}], ids=["all shapes", "one shape"])
def test_an_estimate_is_the_report_of_a_run(shapes):
    model, batch = llama(), token_batches()[0]
    plan = {"mesh": {"dp": 2, "mp": 2}, "dp_config": zero(3), "cluster": "a100", **shapes}
    with distopt.parallelize(model, adamw(model), batch, **plan) as trainer:
        assert distopt.estimate(model, adamw(model), batch, **plan) == trainer.report


def test_what_is_in_use_is_within_what_is_allocated():
    plan = {"mesh": {"pp": 2}, "micro_batches": 4, "pp_config": {"split_spec": "layers"}}
    report = estimate(**plan)
    assert report["peak_bytes"] == max(stage["peak_bytes"] for stage in report["stages"])
    weights = 4 * LAYERS // 2 * WIDTH**2
    for stage in report["stages"]:
        used = stage["bytes_in_use"]
        assert 0.8 * stage["peak_bytes"] < sum(used.values()) <= stage["peak_bytes"]
        assert [used["weights"], used["optimizer"] / 2, used["gradients"]] == pytest.approx(
            [weights] * 3, rel=0.01
        )


def test_a_model_that_fits_nowhere_gets_its_report(tmp_path, monkeypatch):
    monkeypatch.setenv("DISTOPT_CACHE", str(tmp_path))
    with torch.device("meta"):
        model = Regression(nn.Linear(2**20, 2**20, bias=False))
        batch = {"x": torch.ones(2, 2**20), "y": torch.ones(2, 2**20)}
    report = distopt.estimate(model, adamw(model), batch, mesh={}, cluster="h100")
    assert not report["fits"]
    assert report["state_bytes"] == pytest.approx(12 * 2**40)
    assert "too much by" in report.table()
    assert not list(tmp_path.iterdir())


def test_a_batch_that_fits_on_no_one_machine_gets_its_report():
    model, rows = Stack(), 2**34
    batch = {"x": torch.empty(rows, WIDTH, device="meta")}
    plan = {"mesh": {"dp": 1024}, "cluster": cluster(flops=1e3)}
    seconds = distopt.estimate(model, adamw(model), batch, **plan)["estimated_seconds"]
    assert seconds == pytest.approx(FLOPS / ROWS * rows / 1024 / 1e3)


def test_a_report_copies_as_a_dict():
    report = estimate(mesh={})
    assert pickle.loads(pickle.dumps(report)) == copy.deepcopy(report) == dict(report)


def test_a_plan_finds_its_cluster_beside_it(tmp_path):
    (tmp_path / "slow.json").write_text(json.dumps(cluster(flops=1e3) | {"name": "slow"}))
    (tmp_path / "plan.json").write_text('{"mesh": {"dp": 2}, "cluster": "slow.json"}')
    options = [LLAMA[0], "--plan", tmp_path / "plan.json"]
    assert run("dist-estimate", *options).startswith("dp 2 on slow\n")
    assert run("dist-estimate", *options, "--cluster", "a100").startswith("dp 2 on a100\n")
    with pytest.raises(ToolError, match='did you mean "a100"'):
        run("dist-estimate", *options, "--cluster", "a10")


def test_a_calibrated_cluster_can_be_used(tmp_path):
    path = tmp_path / "cluster.json"
    run("dist-calibrate", "--ranks", 2, "--devices-per-node", 1, "--seconds", 0, "-o", path)
    measured = json.loads(path.read_text())
    assert measured["devices_per_node"] == 1
    assert measured["between_nodes"]["bandwidth"] > 0
    assert "on measured cpu" in run("dist-estimate", *LLAMA, "--cluster", path)
    with pytest.raises(ToolError, match="the same number on each node"):
        run("dist-calibrate", "--ranks", 3, "--devices-per-node", 2, "-o", path)


@needs_cuda
def test_the_target_gives_the_usual_cluster(tmp_path):
    report = tmp_path / "report.json"
    options = ["--target", "cuda", "--arch", "sm_80", "--report", report, "-o", tmp_path / "bundle"]
    run("dist-compile", LLAMA[0], *options)
    assert json.loads(report.read_text())["cluster"] == "a100"


def test_a_calibration_takes_times_from_elsewhere(tmp_path):
    probes, times, path = tmp_path / "probes", tmp_path / "times.json", tmp_path / "cluster.json"
    run("dist-calibrate", "--ranks", 1, "--save-probes", probes)
    assert "median step" in run("dist-run", probes / "launches", "--steps", 3)

    def launch_seconds(seconds):
        times.write_text(json.dumps({probe.name: seconds for probe in probes.iterdir()}))
        run("dist-calibrate", "--ranks", 1, "--times", times, "-o", path)
        return json.loads(path.read_text())["device"]["launch_seconds"]

    assert launch_seconds(0.02) == pytest.approx(2 * launch_seconds(0.01), rel=0.05)
    with pytest.raises(ToolError, match='needs the seconds of "launches"'):
        launch_seconds(None)
