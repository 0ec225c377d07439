"""Checkpoints from Python: other plans, exact resumption, export, and damage."""

import copy
import json

import pytest
import torch
import transformers
from safetensors.torch import load_file

import distopt
from disks import full_disk
from models import (
    BLOCK_STYLES,
    GPT2_STYLES,
    Regression,
    SequenceFirst,
    gpt2,
    regression_batches,
    token_batches,
)
from reference import adamw, assert_same_training, sgd, snapshot, step_in_pytorch

ZERO3 = {"mesh": {"dp": 4}, "dp_config": {"sharding_level": 3}}


def start(model, batches, make_optimizer=adamw, **plan):
    optimizer = make_optimizer and make_optimizer(model)
    return distopt.parallelize(model, optimizer, batches[0], **{"mesh": {}} | plan)


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_training_moves_between_plans(tmp_path):
    model, batches = SequenceFirst(), token_batches(steps=4)
    twin, first = copy.deepcopy(model), snapshot(model)
    optimizer = adamw(twin)
    fused = {"mesh": {"mp": 2, "pp": 2}, "mp_config": {"parallelize_plan": BLOCK_STYLES}}
    uneven = {"mesh": {"dp": 3}, "dp_config": {"sharding_level": 1, "offload": True}}
    plans = [fused | {"pp_config": {"split_spec": "layers"}}, ZERO3, uneven, {}]
    state = None
    for step, (plan, batch) in enumerate(zip(plans, batches, strict=True)):
        with start(SequenceFirst() if step else model, batches, **plan) as trainer:
            if step:
                trainer.load(tmp_path)
                assert_equal(trainer.state_dict(), state)
            assert trainer.steps == step
            expected = step_in_pytorch(twin, optimizer, batch)
            assert trainer.step(**batch) == pytest.approx(expected, rel=1e-5)
            trainer.save(tmp_path)
            state = trainer.state_dict()
    assert_same_training(state, twin.state_dict(), first)
    assert len(list(tmp_path.glob("*.safetensors"))) == 1


@pytest.mark.parametrize(
    ("dtype", "precision"),
    [
        (torch.float32, {"precision": "f16", "loss_scale": 2**20}),
        (torch.bfloat16, {"precision": "bf16"}),
    ],
)
def test_a_resumed_run_has_its_dropout_scale_and_master_weights(dtype, precision, tmp_path):
    batches = token_batches(steps=8)
    plan = {"mesh": {"dp": 2, "mp": 2}, "mp_config": {"parallelize_plan": GPT2_STYLES}} | precision
    plan["dp_config"] = {"sharding_level": 1}
    straight = start(gpt2(dropout=0.2).to(dtype), batches, seed=5, **plan)
    for batch in batches[:6]:
        straight.step(**batch)
    straight.save(tmp_path)
    resumed = start(gpt2(dropout=0.2).to(dtype), batches, seed=6, **plan)
    resumed.load(tmp_path)
    if "loss_scale" in precision:
        assert resumed.loss_scale == straight.loss_scale < 2**20
        assert 0 < resumed.skipped_steps == straight.skipped_steps < 6
    for batch in batches[6:]:
        assert resumed.step(**batch) == straight.step(**batch)
    assert_equal(resumed.state_dict(), straight.state_dict())


def test_a_weight_that_would_overflow_is_refused(tmp_path):
    model, batches = Regression(), regression_batches()
    model.layers[0].weight.data[0, 0] = 1e6
    start(model, batches, sgd).save(tmp_path)
    halves = [{name: tensor.half() for name, tensor in batches[0].items()}]
    with pytest.raises(distopt.Error, match=r"F16, which cannot hold its element 1e\+06"):
        start(Regression().half(), halves, sgd).load(tmp_path)


def test_hugging_face_loads_the_export(tmp_path):
    model, batches = gpt2(), token_batches()
    plan = {"mesh": {"pp": 2, "mp": 2}, "mp_config": {"parallelize_plan": GPT2_STYLES}}
    trainer = start(model, batches, **plan, pp_config={"split_spec": "transformer.h"})
    trainer.step(**batches[0])
    trainer.save(tmp_path / "saved")
    model.config.save_pretrained(tmp_path / "hub")
    distopt.export_checkpoint(tmp_path / "saved", tmp_path / "hub" / "model.safetensors")
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "hub")
    assert_equal(dict(loaded.state_dict()), trainer.state_dict())


class TestSaved:
    @pytest.fixture(autouse=True)
    def _saved(self, tmp_path):
        self.batches, self.folder = regression_batches(), tmp_path / "run 1" / "é"
        self.trainer = start(Regression(), self.batches, **ZERO3)
        self.trainer.step(**self.batches[0])
        self.trainer.save(self.folder)
        self.saved = self.trainer.state_dict()
        self.trainer.step(**self.batches[1])
        self.index = json.loads((self.folder / "index.json").read_text())

    def assert_refused(self, message):
        before = self.trainer.state_dict()
        with pytest.raises(distopt.Error, match=message):
            self.trainer.load(self.folder)
        assert_equal(self.trainer.state_dict(), before)
        assert self.trainer.steps == 2

    def test_the_index_is_enough_to_join_a_tensor(self):
        entry = self.index["tensors"]["layers.0.weight"]
        assembled = torch.full(entry["shape"], torch.nan)
        for block in entry["blocks"]:
            rows, columns = ([i for run in dim for i in range(*run)] for dim in block["ranges"])
            values = load_file(self.folder / block["file"])["layers.0.weight"]
            assembled[torch.tensor(rows)[:, None], columns] = values
        assert_equal(assembled, self.saved["layers.0.weight"])

    @pytest.mark.parametrize("shards_fit", [False, True], ids=["in a shard", "in the index"])
    def test_a_full_disk_leaves_the_earlier_checkpoint_intact(self, shards_fit):
        files = {path: path.read_bytes() for path in self.folder.iterdir()}
        limit = shards_fit * max(len(v) for path, v in files.items() if path.suffix != ".json")
        message = ("json" if limit else "tensors") + ": error: cannot write"
        with full_disk(limit), pytest.raises(distopt.Error, match=message):
            self.trainer.save(self.folder)
        assert {path: path.read_bytes() for path in self.folder.iterdir()} == files
        self.trainer.save(self.folder)
        assert json.loads((self.folder / "index.json").read_text())["step"] == 2

    @pytest.mark.parametrize(
        ("damage", "message"),
        [
            (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "it is damaged: its shard of"),
            (lambda data: data[:-1], "it is cut short"),
            (lambda data: b"", "too short"),
            (None, "cannot read"),
        ],
    )
    def test_a_damaged_shard_changes_nothing(self, damage, message):
        shard = sorted(self.folder.glob("*.safetensors"))[2]
        shard.write_bytes(damage(shard.read_bytes())) if damage else shard.unlink()
        self.assert_refused(message)

    @pytest.mark.parametrize(
        ("damage", "message"),
        [
            (lambda index, blocks: index.update(format_version=3), "format_version is 3"),
            (lambda index, blocks: index.pop("format"), "not the index of a distopt checkpoint"),
            (lambda index, blocks: index.update(step=-1), "-1 is not a count"),
            (lambda index, blocks: blocks.pop(), "overlap, or leave a gap"),
            (lambda index, blocks: blocks[1].update(ranges=blocks[0]["ranges"]), "overlap"),
            (lambda index, blocks: blocks[0].update(ranges=[[[0, 99]]]), "do not ascend"),
            (lambda index, blocks: blocks[0].update(file="../x.safetensors"), "not a file of"),
            (lambda index, blocks: index["tensors"].pop("layers.0.bias"), "has no tensor"),
        ],
    )
    def test_a_damaged_index_changes_nothing(self, damage, message):
        damage(self.index, self.index["tensors"]["layers.0.bias"]["blocks"])
        (self.folder / "index.json").write_text(json.dumps(self.index))
        self.assert_refused(message)

    def test_other_files_are_left_alone(self, tmp_path):
        (self.folder / "model.safetensors").write_text("mine")
        self.trainer.save(self.folder)
        assert (self.folder / "model.safetensors").read_text() == "mine"
        (tmp_path / "index.json").write_text("[1]")
        with pytest.raises(distopt.Error, match="it is not replaced"):
            self.trainer.save(tmp_path)
        with pytest.raises(distopt.Error, match="is not a folder"):
            self.trainer.save(tmp_path / "index.json" / "below")

    @pytest.mark.parametrize("other", [sgd, lambda model: torch.optim.SGD(model.parameters())])
    def test_another_optimizer_takes_only_the_weights(self, other):
        trainer = start(Regression(), self.batches, other)
        with pytest.raises(distopt.Error, match=r"optimizer\.state.*\n.*load them alone"):
            trainer.load(self.folder)
        trainer.load(self.folder, weights_only=True)
        assert_equal(trainer.state_dict(), self.saved)
        assert trainer.steps == 0

    def test_a_forward_pass_needs_no_state(self):
        model = Regression()
        trainer = start(model, self.batches, None)
        trainer.load(self.folder)
        model.load_state_dict(self.saved)
        assert trainer.step(**self.batches[0]) == pytest.approx(model(**self.batches[0]).item())

    def test_another_model_is_refused(self):
        model = Regression(torch.nn.Linear(6, 3))
        with pytest.raises(
            distopt.Error, match=r"is F32\[10, 6\], but the program needs F32\[3, 6\]"
        ):
            start(model, self.batches).load(self.folder)
