"""Side inputs work the same whether or not they have as many rows as the batch."""

import copy
import json

import pytest
import torch
from safetensors.torch import save_file
from torch.nn import functional as fn

import distopt
from anchors import Anchored, anchored_batch, summed
from commands import run
from expressions import cases
from reference import assert_trains_like_pytorch, sgd, step_in_pytorch

ROWS = 8
of_both_sizes = pytest.mark.parametrize("anchors", [ROWS, 3])


def with_penalty(penalty):
    return lambda m, anchors, targets, x: (
        fn.mse_loss(m.layers(x), x) + penalty(m.layers(anchors) - targets)
    )


def towers(m, anchors, targets, x):
    keys = m.layers(anchors + targets)
    return (m.layers[0](x)[:, :3] @ keys.T).logsumexp(1).mean()


def joined(m, anchors, targets, x):
    return fn.mse_loss(m.layers(torch.cat([x, anchors])), torch.cat([x, targets]))


def penalty_first(m, anchors, targets, x):
    return (m.layers[0](anchors + targets)).norm() + fn.mse_loss(m.layers(x), x)


@of_both_sizes
@cases(
    summed=summed,
    towers=towers,
    joined=joined,
    penalty_first=penalty_first,
    norm=with_penalty(torch.norm),
    largest=with_penalty(torch.amax),
    pairs=with_penalty(lambda h: (h @ h.T).square().mean()),
    neighbours=with_penalty(lambda h: (h[1:] - h[:-1]).square().mean()),
    softmax=with_penalty(lambda h: (h.softmax(0) * h).sum()),
    product=with_penalty(lambda h: h.mean() * h.square().mean()),
)
def test_micro_batches_and_the_count_of_rows(case, anchors):
    model, batch = Anchored(case), anchored_batch(ROWS, anchors)
    twin = copy.deepcopy(model)
    optimizer, plan = sgd(twin), {"mesh": {"dp": 2}, "micro_batches": 2}
    with distopt.parallelize(model, sgd(model), batch, **plan) as trainer:
        assert trainer.step(**batch) == pytest.approx(step_in_pytorch(twin, optimizer, batch), 1e-5)
        assert trainer.rows_done == ROWS
    torch.testing.assert_close(model.state_dict(), twin.state_dict())


@of_both_sizes
@cases(summed=summed, norm=with_penalty(torch.norm))
def test_a_pipeline(case, anchors):
    assert_trains_like_pytorch(
        Anchored(case),
        [anchored_batch(ROWS, anchors)],
        mesh={"dp": 2, "pp": 2},
        micro_batches=3,
        pp_config={"split_spec": {"layers.2": "beginning"}},
    )


def test_short_batches_count_as_they_are():
    model, sizes = Anchored(), (ROWS, 3, 1)
    plan = {"mesh": {"dp": 2}, "micro_batches": 4}
    with distopt.parallelize(model, sgd(model), anchored_batch(ROWS, 3), **plan) as trainer:
        for rows in sizes:
            batch = anchored_batch(rows, 3)
            expected = model(**batch).item()
            assert trainer.step(**batch) == pytest.approx(expected, rel=1e-5)
        assert trainer.rows_done == sum(sizes)


def test_the_same_input_is_counted_throughout_a_run():
    def compared(m, anchors, targets, x):
        scores = m.layers[:2](x) @ m.side(anchors).T
        return scores.logsumexp(1).mean() + m.layers(x).mean()

    model, sizes = Anchored(compared), (ROWS, 1, ROWS)
    model.side = torch.nn.Linear(3, 5)
    with distopt.parallelize(model, sgd(model), anchored_batch(ROWS, 3), mesh={"dp": 2}) as trainer:
        for rows in sizes:
            trainer.step(**anchored_batch(rows, 3))
        model.layers.requires_grad_(False)
        trainer.step(**anchored_batch(ROWS, 3))
        assert trainer.rows_done == sum(sizes) + ROWS


@pytest.mark.parametrize("anchors", [ROWS, 4])
@cases(summed=(summed, 2), towers=(towers, 1))
def test_no_work_is_repeated(case, anchors):
    loss, micro_batches = case
    model, batch = Anchored(loss), anchored_batch(ROWS, anchors)
    single = distopt.estimate(model, sgd(model), batch, mesh={})
    split = distopt.estimate(model, sgd(model), batch, mesh={"dp": 2}, micro_batches=micro_batches)
    assert split["matmul_flops"] == single["matmul_flops"] / 2


@of_both_sizes
def test_a_data_file_may_have_them_once(anchors, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, data = Anchored(), anchored_batch(2 * ROWS, anchors)
    distopt.export(model, anchored_batch(ROWS, anchors), "model")
    save_file(model.state_dict(), "weights")
    save_file(data, "data")
    plan = {"mesh": {"dp": 2}, "optimizer": {"type": "sgd", "lr": 0.1, "momentum": 0.9}}
    (tmp_path / "plan").write_text(json.dumps(plan))
    optimizer = sgd(model)
    for x in data["x"].split(ROWS):
        step_in_pytorch(model, optimizer, data | {"x": x})
    save_file(model.state_dict(), "expected")
    files = ["--inputs", "weights", "--data", "data", "--expect", "expected"]
    run("dist-run", "model", "--plan", "plan", "--steps", 2, *files)
