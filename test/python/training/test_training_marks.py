"""What a front end can say of a training step in the IR, against PyTorch."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file

from commands import run

STEPS = 3
STYLES = {"parallelize_plan": {"net.0": "colwise", "net.1": "rowwise"}}
STAGES = {"split_spec": "net"}
PLANS = {
    "zero1_mp": {
        "mesh": {"dp": 2, "mp": 2},
        "dp_config": {"sharding_level": 1},
        "mp_config": STYLES,
    },
    "zero2_pp": {
        "mesh": {"dp": 2, "pp": 2},
        "dp_config": {"sharding_level": 2},
        "pp_config": STAGES,
        "micro_batches": 2,
    },
    "zero3_pp_mp": {
        "mesh": {"dp": 2, "pp": 2, "mp": 2},
        "dp_config": {"sharding_level": 3},
        "pp_config": STAGES | {"schedule": "zbh1"},
        "micro_batches": 3,
    },
}
ONE = {"mesh": {}}
each_plan = pytest.mark.parametrize("plan", PLANS.values(), ids=PLANS)

UP, DOWN = "net.0.weight", "net.1.weight"
PRELUDE = """!w = tensor<8x8xELEMENT>
!v = tensor<8xELEMENT>
!x = tensor<12x8xELEMENT>
!s = tensor<ELEMENT>
"""


def argument(value, kind, name, role="parameter", *marks):
    attributes = ", ".join([f'dist.name = "{name}"', f'dist.role = "{role}"', *marks])
    return f"{value}: {kind} {{{attributes}}}"


def network(*, more=(), first="", up="%up", last="", results=(), marks=("", ""), element="f32"):
    """Two layers, whose weights are in the opposite order of their stages.

    `first` and `last` are further ops, and `results` are triples of value, type and attributes.
    """
    arguments = [argument("%down", "!w", DOWN), argument("%up", "!w", UP), *more]
    arguments.append(argument("%x", "!x", "x", "input"))
    results = [("%loss", "!s", 'dist.name = "loss"'), *results]
    zero, one = (f'{{nn.module = "net.{i}"{mark}}}' for i, mark in enumerate(marks))
    return f"""{PRELUDE.replace("ELEMENT", element)}
    func.func @main({", ".join(arguments)})
        -> ({", ".join(f"{kind} {{{about}}}" for _, kind, about in results)}) {{
      {first}
      %a = nn.matmul "mk,nk->mn" %x, {up} {zero} : (!x, !w) -> !x
      %h = nn.gelu %a {zero} : !x
      %y = nn.matmul "mk,nk->mn" %h, %down {one} : (!x, !w) -> !x
      %squares = nn.mul %y, %y {one} : !x
      %loss = nn.reduce sum %squares over [0, 1] {one} : !x -> !s
      {last}
      return {", ".join(each[0] for each in results)} : {", ".join(each[1] for each in results)}
    }}"""


def loss_of(tensors):
    hidden = torch.nn.functional.gelu(tensors["x"] @ tensors[UP].T)
    return (hidden @ tensors[DOWN].T).square().sum()


@pytest.fixture
def tensors():
    return {DOWN: torch.randn(8, 8) / 3, UP: torch.randn(8, 8) / 3, "x": torch.randn(12, 8)}


class Runner:
    def __init__(self, folder):
        self.folder = folder

    def files(self, text, plan):
        (self.folder / "model.mlir").write_text(text)
        (self.folder / "plan.json").write_text(json.dumps(plan))
        return [self.folder / "model.mlir", "--plan", self.folder / "plan.json"]

    def __call__(self, text, plan, tensors, steps=STEPS):
        """The tensors that the steps wrote."""
        save_file({name: each.detach() for name, each in tensors.items()}, self.folder / "in")
        files = ["--inputs", self.folder / "in", "--outputs", self.folder / "out"]
        run("dist-run", *self.files(text, plan), *files, "--steps", steps)
        return {name: each.clone() for name, each in load_file(self.folder / "out").items()}

    def report(self, text, plan):
        run("dist-estimate", *self.files(text, plan), "--report", self.folder / "report.json")
        return json.loads((self.folder / "report.json").read_text())


@pytest.fixture
def train(tmp_path):
    return Runner(tmp_path)


def optimize(tensors, optimizer, loss=loss_of, steps=STEPS):
    for _ in range(steps):
        optimizer.zero_grad()
        loss(tensors).backward()
        optimizer.step()


def trained(tensors, *names):
    return [tensors[name].requires_grad_() for name in names]


def assert_same(actual, expected, *names):
    for name in names:
        torch.testing.assert_close(actual[name], expected[name].detach(), rtol=1e-4, atol=1e-5)


ADAMW = {"type": "adamw", "lr": 0.01, "weight_decay": 0.5}
SGD = {"type": "sgd", "lr": 0.001, "momentum": 0.9, "dampening": 0.5}


def make(settings, parameters):
    kind = {"adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}[settings["type"]]
    return kind(parameters, **{key: value for key, value in settings.items() if key != "type"})


@pytest.mark.parametrize(
    ("settings", "plan"), [*((ADAMW, plan) for plan in PLANS.values()), (SGD, PLANS["zero2_pp"])]
)
def test_a_layer_that_is_unfrozen_counts_its_own_steps(settings, plan, tensors, train):
    text = network(more=[argument("%unused", "!v", "unused", "frozen")])
    tensors["unused"] = torch.zeros(8)
    frozen = settings | {"groups": [{"params": DOWN}]}
    early = train(text, plan | {"optimizer": frozen}, tensors)
    assert early["optimizer.missed_steps"].tolist() == [0, STEPS, STEPS]
    late = train(text, plan | {"optimizer": settings}, tensors | early)
    assert late["optimizer.missed_steps"].tolist() == [0, STEPS, 2 * STEPS]

    optimizer = make(settings, [*trained(tensors, DOWN), tensors[UP]])
    optimize(tensors, optimizer)
    trained(tensors, UP)
    optimize(tensors, optimizer)
    assert_same(late, tensors, UP, DOWN)


def test_a_step_that_overflows_is_missed_by_no_weight(tensors, train):
    plan = {
        "precision": "f16",
        "loss_scale": 2**30,
        "optimizer": ADAMW | {"groups": [{"params": UP}]},
    }
    written = train(network(), ONE | plan, tensors, steps=30)
    skipped = written["optimizer.skipped_steps"].item()
    assert 0 < skipped < 30
    assert written["optimizer.missed_steps"].tolist() == [30 - skipped, 0]


def test_a_pipeline_lists_its_weights_in_the_order_of_the_arguments(train, tmp_path):
    text = network(more=[argument("%unused", "!v", "unused", "frozen")])
    files = train.files(text, PLANS["zero2_pp"] | {"optimizer": ADAMW})
    run("dist-compile", *files, "-o", tmp_path / "bundle")
    listed = json.loads((tmp_path / "bundle/manifest.json").read_text())["tensors"]
    weights = [each["name"] for each in listed if each["role"] in ("parameter", "frozen")]
    assert weights == [DOWN, UP, "unused"]


@each_plan
def test_a_parameter_that_is_always_updated_decays(plan, tensors, train):
    names = ["net.1.gain", "spare"]
    more = [
        argument(f"%p{i}", "!v", name, "parameter", "dist.always_updated")
        for i, name in enumerate(names)
    ]
    last = '%signs = nn.compare gt %p0, %p0 {nn.module = "net.1"} : !v'
    text = network(
        more=more, last=last, results=[("%signs", "tensor<8xi1>", 'dist.name = "signs"')]
    )
    tensors |= {name: torch.randn(8) for name in names}
    written = train(text, plan | {"optimizer": ADAMW, "clip_grad_norm": 1e9}, tensors)

    optimizer = make(ADAMW, trained(tensors, UP, DOWN, *names))
    optimize(tensors, optimizer, lambda t: loss_of(t) + 0 * sum(t[name].sum() for name in names))
    assert_same(written, tensors, UP, DOWN, *names)
    assert written["optimizer.state.spare.exp_avg"].tolist() == [0] * 8


@each_plan
def test_ops_in_full_precision_are_not_rounded(plan, tensors, train):
    settings = {"type": "sgd", "lr": 0.001}
    text = network(marks=[", nn.full_precision"] * 2)
    written = train(text, plan | {"optimizer": settings, "precision": "bf16"}, tensors)
    optimize(tensors, make(settings, trained(tensors, UP, DOWN)))
    for name in (UP, DOWN):
        torch.testing.assert_close(written[name], tensors[name].detach(), rtol=0, atol=1e-6)


def test_the_other_layers_are_rounded_as_under_autocast(tensors, train):
    text = network(marks=["", ", nn.full_precision"])
    written = train(text, ONE | {"optimizer": SGD, "precision": "bf16"}, tensors, steps=1)
    with torch.autocast("cpu", torch.bfloat16):
        hidden = tensors["x"] @ tensors[UP].T
    expected = (torch.nn.functional.gelu(hidden.float()) @ tensors[DOWN].T).square().sum()
    torch.testing.assert_close(written["loss"], expected, rtol=1e-5, atol=0)


@each_plan
def test_a_models_own_recomputation_is_as_the_plans(plan, tensors, train):
    plan = plan | {"optimizer": ADAMW}
    text = network(marks=[", dist.recompute = 0 : i64", ""])
    written = train(text, plan | {"recompute": "net.1"}, tensors)
    optimize(tensors, make(ADAMW, trained(tensors, UP, DOWN)))
    assert_same(written, tensors, UP, DOWN)
    own = train.report(text, plan | {"recompute": "net.1"})
    planned = train.report(network(), plan | {"recompute": "net.*"})
    assert own["matmul_flops"] == planned["matmul_flops"]
    assert own["matmul_flops"] > train.report(network(), plan)["matmul_flops"]


@each_plan
def test_settings_and_further_results_may_have_any_shape(plan, tensors, train):
    more = [
        argument("%rows", "!x", "net.0.rows", "setting"),
        argument("%flag", "tensor<i1>", "net.0.flag", "setting"),
        argument("%gain", "!v", "net.0.gain", "setting"),
    ]
    first = """%gains = nn.broadcast %gain to [0] {nn.module = "net.0"} : !v -> !w
      %flags = nn.broadcast %flag to [] {nn.module = "net.0"} : tensor<i1> -> tensor<8x8xi1>
      %scaled = nn.mul %up, %gains {nn.module = "net.0"} : !w
      %chosen = nn.select %flags, %scaled, %up {nn.module = "net.0"} : !w"""
    last = """%shifted = nn.add %y, %rows : !x
      %peak = nn.reduce max %h over [0] : !x -> !v
      %both = nn.mul %up, %down : !w"""
    kinds = {
        "h": "!x",
        "shifted": "!x",
        "peak": "!v",
        "both": "!w",
        "gain": "!v",
        "up": "!w",
        "x": "!x",
    }
    results = [(f"%{name}", kind, f'dist.name = "out.{name}"') for name, kind in kinds.items()]
    text = network(more=more, first=first, up="%chosen", last=last, results=results)
    rows, gain = torch.randn(12, 8), torch.randn(8)
    tensors |= {"net.0.rows": rows, "net.0.flag": torch.tensor(True), "net.0.gain": gain}
    written = train(text, plan | {"optimizer": ADAMW}, tensors, steps=1)

    up, down, x = tensors[UP].clone(), tensors[DOWN].clone(), tensors["x"]
    h = torch.nn.functional.gelu(x @ (up * gain[:, None]).T)
    values = [h, h @ down.T + rows, h.amax(0), up * down, gain, up, x]
    expected = {f"out.{name}": value for name, value in zip(kinds, values, strict=True)}
    assert_same(written, expected, *expected)
    optimizer = make(ADAMW, trained(tensors, UP, DOWN))
    optimize(tensors, optimizer, lambda t: loss_of(t | {UP: t[UP] * gain[:, None]}), steps=1)
    assert_same(written, tensors, UP, DOWN)


IN_UP = '{nn.module = "net.0"}'
CLAMP = f"""%limit = nn.constant dense<0.25> : !w
  %new = nn.min %up, %limit {IN_UP} : !w"""
NORMALIZE = f"""%square = nn.mul %up, %up {IN_UP} : !w
  %total = nn.reduce sum %square over [0] {IN_UP} : !w -> !v
  %scale = nn.rsqrt %total {IN_UP} : !v
  %scales = nn.broadcast %scale to [1] {IN_UP} : !v -> !w
  %new = nn.mul %up, %scales {IN_UP} : !w"""
WRITES = {
    CLAMP: lambda up: up.clamp_(max=0.25),
    NORMALIZE: lambda up: up.div_(up.norm(dim=0)),
}


def writing(write, **rest):
    first = f"""{write}
      %value = nn.stop_gradient %new {IN_UP} : !w
      %old = nn.stop_gradient %up {IN_UP} : !w
      %path = nn.sub %up, %old {IN_UP} : !w
      %read = nn.add %value, %path {IN_UP} : !w"""
    return network(
        first=first, up="%read", results=[("%new", "!w", "dist.updates = 1 : i64")], **rest
    )


@each_plan
@pytest.mark.parametrize("write", WRITES, ids=["clamp", "normalize"])
def test_the_optimizer_starts_from_what_the_model_wrote(write, plan, tensors, train):
    written = train(writing(write), plan | {"optimizer": ADAMW}, tensors)

    def loss(tensors):
        WRITES[write](tensors[UP].data)
        return loss_of(tensors)

    optimize(tensors, make(ADAMW, trained(tensors, UP, DOWN)), loss)
    assert_same(written, tensors, UP, DOWN)


@pytest.mark.parametrize("optimizer", [None, SGD | {"lr": 0}, SGD | {"groups": [{"params": DOWN}]}])
def test_a_write_is_not_rounded(optimizer, tensors, train):
    plan = PLANS["zero3_pp_mp"] | {"optimizer": optimizer, "precision": "bf16"}
    assert torch.equal(train(writing(CLAMP), plan, tensors)[UP], tensors[UP].clamp(max=0.25))


def test_a_master_takes_only_the_elements_that_were_written(tensors, train):
    master, name = tensors[UP], f"optimizer.state.{UP}.master_weight"
    narrow = {key: each.bfloat16() for key, each in tensors.items()}
    plan = PLANS["zero1_mp"] | {"optimizer": SGD | {"lr": 0}, "precision": "bf16"}
    written = train(writing(CLAMP, element="bf16"), plan, narrow | {name: master})
    assert torch.equal(written[name], torch.where(narrow[UP] > 0.25, 0.25, master))


@each_plan
def test_a_teacher_follows_the_unrounded_weights(plan, tensors, train):
    last = """%sum = nn.add %teacher, %up : !w
      %half = nn.constant dense<0.5> : !w
      %mean = nn.mul %sum, %half : !w"""
    more = [argument(f"%{name}", "!w", name, "frozen") for name in ("teacher", "twin")]
    results = [("%mean", "!w", "dist.updates = 2 : i64"), ("%down", "!w", "dist.updates = 3 : i64")]
    tensors |= {"teacher": torch.randn(8, 8), "twin": torch.randn(8, 8)}
    text = network(more=more, last=last, results=results)
    written = train(text, plan | {"optimizer": ADAMW, "precision": "bf16"}, tensors, steps=1)
    assert torch.equal(written["teacher"], (tensors["teacher"] + tensors[UP]) / 2)
    assert torch.equal(written["twin"], tensors[DOWN])


def test_a_teacher_is_updated_in_shards(train):
    more = [argument("%teacher", "!w", "teacher", "frozen")]
    results = [("%sum", "!w", "dist.updates = 2 : i64")]
    text = network(more=more, last="%sum = nn.add %teacher, %up : !w", results=results)
    plan = {"mesh": {"dp": 4}, "dp_config": {"sharding_level": 3}, "optimizer": ADAMW}
    assert train.report(text, plan)["comm_bytes"] == train.report(network(), plan)["comm_bytes"]


@pytest.mark.parametrize("styles", [STYLES, {}], ids=["given", "inferred"])
def test_styles_find_a_layer_behind_a_write(styles, train):
    plan = {"mesh": {"mp": 2}, "mp_config": styles, "optimizer": ADAMW}
    plain, clamped = (train.report(text, plan) for text in (network(), writing(CLAMP)))
    for figure in ("comm_bytes", "state_bytes", "matmul_flops"):
        assert clamped[figure] == plain[figure]


@pytest.mark.parametrize("limit", ["inf", torch.finfo(torch.float64).max])
def test_an_infinite_limit_gives_the_norm_and_clips_nothing(limit, tensors, train):
    plan = ONE | {"optimizer": SGD}
    written = train(network(), plan | {"clip_grad_norm": limit}, tensors)
    assert torch.equal(written[UP], train(network(), plan, tensors)[UP])
    parameters = trained(tensors, UP, DOWN)
    optimize(tensors, make(SGD, parameters))
    norm = torch.nn.utils.clip_grad_norm_(parameters, torch.inf)
    torch.testing.assert_close(written["optimizer.gradient_norm"], norm, rtol=1e-4, atol=0)
