"""What each process of a job runs: `processes.py FUNCTION FOLDER`."""

import copy
import json
import os
import resource
import sys
import time
from pathlib import Path

import pytest
import torch
from torch import nn

import distopt
from anchors import Anchored, anchored_batch
from reference import adamw, assert_same_training, snapshot, step_in_pytorch


class Classifier(nn.Module):
    def __init__(self, reduction):
        super().__init__()
        self.reduction = reduction
        self.layers = nn.Sequential(
            nn.Embedding(11, 6), nn.Linear(6, 9), nn.Tanh(), nn.Linear(9, 4)
        )

    def forward(self, ids, labels):
        return nn.functional.cross_entropy(self.layers(ids), labels, reduction=self.reduction)


def start(rows=7, backend="mpi", reduction="mean", **plan):
    torch.manual_seed(0)
    model = Classifier(reduction)
    batches = [
        {"ids": torch.randint(11, (rows,)), "labels": torch.randint(4, (rows,))} for _ in "abc"
    ]
    trainer = distopt.parallelize(model, adamw(model), batches[0], backend=backend, **plan)
    return model, batches, trainer


def own_rows(trainer, batch):
    return {name: tensor[trainer.rows(len(tensor))] for name, tensor in batch.items()}


def trains(folder):
    stages = {"split_spec": {"layers.3": "beginning"}}
    plan = {"mesh": {"dp": 2, "pp": 2}, "micro_batches": 2, "pp_config": stages}
    model, batches, trainer = start(**plan, clip_grad_norm=0.5, dp_config={"sharding_level": 3})
    twin, first = copy.deepcopy(model), snapshot(model)
    optimizer = adamw(twin)
    losses = [step_in_pytorch(twin, optimizer, batch, 0.5) for batch in batches]

    assert trainer.rows(7) == (range(4) if trainer.rank % 2 == 0 else range(4, 7))
    assert trainer.step(**batches[0]) == pytest.approx(losses[0], rel=1e-5)
    with pytest.raises(distopt.Error, match=r"(?s)different values.*after trainer\.prepare"):
        trainer.step(**own_rows(trainer, batches[1]))
    trainer.prepare(batches[1])
    with trainer.trace(folder / "trace.json"):
        assert trainer.step(**own_rows(trainer, batches[1])) == pytest.approx(losses[1], rel=1e-5)
    if trainer.rank == 1:
        assert trainer.gradient_norm > 0
        assert trainer.report["measured_comm_bytes"] == trainer.report["comm_bytes"]

    # One rank's bad row is an error on all, after which all go on.
    bad = own_rows(trainer, batches[2] | {"ids": torch.tensor([0, 0, 0, 0, 0, 11, 0])})
    with pytest.raises(distopt.Error, match='element 5 of "ids" is 11'):
        trainer.step(**bad)
    with pytest.raises(distopt.Error, match="rank 0: saving a checkpoint"):
        trainer.save(folder / "saved") if trainer.rank == 0 else trainer.load(folder / "saved")
    trainer.save(folder / "saved")

    # With fewer rows than ranks, the last has none.
    fresh, few, other = start(rows=3, mesh={"dp": 4})
    loss = fresh(**few[0]).item()
    assert other.step(**own_rows(other, few[0])) == pytest.approx(loss, rel=1e-5)

    _, _, resumed = start(mesh={"dp": 4}, clip_grad_norm=0.5, dp_config={"sharding_level": 1})
    resumed.load(folder / "saved")
    assert resumed.step(**own_rows(resumed, batches[2])) == pytest.approx(losses[2], rel=1e-5)
    assert_same_training(resumed.state_dict(), twin.state_dict(), first)
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    assert {event["pid"] for event in events} == {0, 1, 2, 3}


def changes_shapes(folder, backend="mpi"):
    styles = {"parallelize_plan": {"layers.1": "colwise", "layers.3": "colwise"}}
    plan = {"mesh": {"dp": 2, "mp": 2}, "mp_config": styles, "dp_config": {"sharding_level": 2}}
    model, batches, trainer = start(backend=backend, **plan)
    twin, first = copy.deepcopy(model), snapshot(model)
    optimizer = adamw(twin)
    for batch, rows in zip(batches, (7, 2, 5), strict=True):
        whole = given = {name: tensor[:rows] for name, tensor in batch.items()}
        if rows == 5:
            trainer.prepare(whole)
            given = own_rows(trainer, whole)
        expected = step_in_pytorch(twin, optimizer, whole)
        assert trainer.step(**given) == pytest.approx(expected, rel=1e-5)
    assert trainer.evaluate(**given) == pytest.approx(twin(**whole).item(), rel=1e-5)
    assert_same_training(trainer.state_dict(), twin.state_dict(), first)


def starts_with_a_batch_as_small_as_its_rows(_folder):
    model, batches, trainer = start(rows=8, mesh={"dp": 2}, reduction="sum")
    small = {name: tensor[:4] for name, tensor in batches[0].items()}
    loss = model(**small).item()
    with pytest.raises(distopt.Error, match="a global batch or of this rank's rows"):
        trainer.evaluate(**small)
    trainer.prepare(batches[0], evaluation=True)
    assert trainer.evaluate(**small) == pytest.approx(2 * loss, rel=1e-5)
    trainer.prepare(small, evaluation=True)
    trainer.prepare(batches[0], evaluation=True)
    assert trainer.evaluate(**small) == pytest.approx(loss, rel=1e-5)


def gives_side_inputs(_folder):
    torch.manual_seed(0)
    model, example = Anchored(), anchored_batch(8, 8)
    twin, first = copy.deepcopy(model), snapshot(model)
    optimizer = adamw(twin)
    trainer = distopt.parallelize(model, adamw(model), example, backend="mpi", mesh={"dp": 2})

    def step(whole, as_rows=()):
        given = whole | own_rows(trainer, {name: whole[name] for name in as_rows})
        assert trainer.step(**given) == pytest.approx(step_in_pytorch(twin, optimizer, whole), 1e-5)

    # The second of these global batches has the shapes of one process's rows.
    step(example)
    step(anchored_batch(4, 8))
    for whole in example, anchored_batch(8, 5):
        trainer.prepare(whole)
        step(whole, as_rows=whole)
    trainer.prepare(example)
    step(example, as_rows=["x"])
    with pytest.raises(distopt.Error, match="a global batch or of this rank's rows"):
        step(anchored_batch(8, 4), as_rows=["x"])
    assert trainer.rows_done == 36
    assert_same_training(trainer.state_dict(), twin.state_dict(), first)


def goes_its_own_way(folder):
    """Each process in turn does alone what a script might, or differs from the other."""
    model, batches, trainer = start(rows=8, mesh={"dp": 2}, dp_config={"sharding_level": 3})
    twin, first = copy.deepcopy(model), snapshot(model)
    optimizer = adamw(twin)

    def step(batch):
        expected = step_in_pytorch(twin, optimizer, batch)
        assert trainer.step(**batch) == pytest.approx(expected, rel=1e-5)

    step(batches[0])
    if trainer.rank == 1:
        assert_same_training(model.state_dict(), twin.state_dict(), first)
        (folder / "has read").touch()
    # This stands for a barrier of the script's own.
    while not (folder / "has read").exists():
        time.sleep(0.01)
    step(batches[1])
    with pytest.raises(distopt.Error, match='ranks 0 and 1 give different values for "ids"'):
        trainer.step(**batches[trainer.rank])
    model.reduction = ("mean", "sum")[trainer.rank]
    with pytest.raises(distopt.Error, match="ranks 0 and 1 have different models"):
        trainer.step(**batches[0])
    model.reduction = "mean"

    for each in (twin, model)[: trainer.rank + 1]:
        nn.init.constant_(each.layers[1].bias, 0.5)
    step(batches[2])
    # The other process is at its exit by now.
    if trainer.rank == 0:
        assert_same_training(model.state_dict(), twin.state_dict(), first)


def agrees_on_the_start(folder):
    """The processes' generators differ, and so do their weights, masks and rates."""
    torch.manual_seed(int(os.environ.get("RANK") or os.environ["OMPI_COMM_WORLD_RANK"]))
    model = Classifier("mean")
    model.layers.append(nn.Dropout(0.5))
    batch, optimizer = {"ids": torch.arange(4), "labels": torch.arange(4)}, adamw(model)
    torch.manual_seed(0)
    expected = Classifier("mean").state_dict()
    torch.seed()
    with distopt.parallelize(model, optimizer, batch, backend="mpi", mesh={"mp": 2}) as trainer:
        torch.testing.assert_close(model.state_dict(), expected, rtol=0, atol=0)
        trainer.step(**batch)
        optimizer.param_groups[0]["lr"] = trainer.rank
        with pytest.raises(distopt.Error, match=r'groups\.0\.lr" differs between ranks 0 and 1'):
            trainer.step(**batch)
        # One process leaves early, which the other learns of at its next call.
        if trainer.rank == 1:
            with pytest.raises(distopt.Error, match="rank 0: closing the trainer"):
                trainer.step(**batch)
    assert optimizer.state[model.layers[1].weight]["step"] == 1


def differs_from_the_other(folder):
    agrees_on_the_start(folder)
    goes_its_own_way(folder)


def changes_shapes_on_gpus(folder):
    # PyTorch would take the mocks for GPUs of its own.
    torch.cuda.is_available = torch.accelerator.is_available = lambda: False
    changes_shapes(folder, "cuda")


def joins_the_hosts_job(folder):
    torch.distributed.init_process_group("gloo")
    trains(folder)
    changes_shapes(folder)
    total = torch.ones(())
    torch.distributed.all_reduce(total)
    assert total == 4
    torch.distributed.destroy_process_group()


def raises_on_one_rank(folder):
    _, batches, trainer = start(mesh={"dp": 2})
    trainer.step(**batches[0])
    if trainer.rank == 1:
        raise RuntimeError("the data loader has failed")
    trainer.step(**batches[1])


def stalls_on_one_rank(folder):
    _, batches, trainer = start(mesh={"dp": 2}, timeout=8)
    if trainer.rank == 1:
        time.sleep(1000)
    trainer.step(**batches[0])


def uses_files(folder, backend="mpi"):
    """The test has put a sharded mixture in the folder `published`."""
    import transformers

    expected = transformers.MixtralForCausalLM.from_pretrained(folder / "published")
    with torch.device("meta"):
        model = type(expected)(expected.config)
    torch.manual_seed(0)
    batch = dict.fromkeys(("input_ids", "labels"), torch.randint(61, (4, 8)))
    plan = {"mesh": {"dp": 2}, "dp_config": {"sharding_level": 3}}
    trainer = distopt.parallelize(model, adamw(model), batch, backend=backend, **plan)
    # Each process sets the padding row in its own shard, and gathers nothing for that.
    padded = trainer.state_dict()["model.embed_tokens.weight"]
    assert (padded == 0).nonzero()[:, 0].tolist() == [40] * padded.shape[1]
    trainer.load(folder / "published", weights_only=True)
    trainer.save_pretrained(folder / "again", max_shard_size="20KB")
    again = type(expected).from_pretrained(folder / "again")
    torch.testing.assert_close(again.state_dict(), expected.state_dict(), rtol=0, atol=0)
    with pytest.raises(distopt.Error, match="cannot write"):
        trainer.save_pretrained(folder / "again" / "config.json")
    trainer.prepare(batch)
    assert trainer.step(**batch) == pytest.approx(expected(**batch).loss.item(), rel=1e-5)

    trainer.save(folder / "run", wait=False)
    losses = [trainer.step(**batch) for _ in range(2)]
    while not (folder / "run" / "index.json").exists():
        time.sleep(0.01)
    trainer.load(folder / "run")
    assert [trainer.step(**batch) for _ in range(2)] == losses

    files, limits = set((folder / "run").iterdir()), resource.getrlimit(resource.RLIMIT_FSIZE)
    if trainer.rank == 1:
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    trainer.save(folder / "run", wait=False)
    with pytest.raises(distopt.Error, match="too large\nnote: on rank 1"):
        trainer.wait_for_save()
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert trainer.rank == 1 or set((folder / "run").iterdir()) == files
    # One process waits as it closes the trainer, and the other as it exits.
    trainer.save(folder / "run", wait=False)
    if trainer.rank == 1:
        trainer.close()


def uses_files_by_gloo(folder):
    uses_files(folder, "cpu")


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
