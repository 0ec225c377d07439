"""A trainer's `save_pretrained` writes the files that the model's own writes."""

import copy

import peft
import pytest
import torch
from safetensors.torch import load_file

import distopt
from disks import full_disk
from mixtures import EXPERTS, mixture
from models import GPT2_STYLES, Regression, gpt2, llama, regression_batches, token_batches
from reference import adamw


def assert_same_files(ours, theirs):
    names = {file.relative_to(theirs) for file in theirs.rglob("*")}
    assert {file.relative_to(ours) for file in ours.rglob("*")} == names
    for name in names:
        if name.suffix == ".safetensors":
            tensors = (load_file(folder / name) for folder in (ours, theirs))
            torch.testing.assert_close(*tensors, rtol=0, atol=0)
        elif name.suffix:
            assert (ours / name).read_text() == (theirs / name).read_text()


def trained(model, **plan):
    batch = token_batches()[0]
    trainer = distopt.parallelize(model, adamw(model), batch, **plan)
    trainer.step(**batch)
    return trainer


def assert_round_trip(trainer, folder):
    before = trainer.state_dict()
    trainer.step(**token_batches()[0])
    trainer.load(folder, weights_only=True)
    torch.testing.assert_close(trainer.state_dict(), before, rtol=0, atol=0)


def test_a_mixture_has_its_published_names(tmp_path):
    model = mixture(num_hidden_layers=1)
    with trained(model, mesh={"ep": 2, "mp": 2}, ep_config=EXPERTS) as trainer:
        trainer.save_pretrained(tmp_path / "ours")
        trainer.save_pretrained(tmp_path / "shards", max_shard_size="5KB")
        model.save_pretrained(tmp_path / "theirs")
        assert_same_files(tmp_path / "ours", tmp_path / "theirs")
        loaded = type(model).from_pretrained(tmp_path / "shards")
        torch.testing.assert_close(loaded.state_dict(), trainer.state_dict(), rtol=0, atol=0)
        assert_round_trip(trainer, tmp_path / "shards")


def test_shards_replace_earlier_weights_and_nothing_else(tmp_path):
    model, ours, theirs = gpt2(), tmp_path / "ours", tmp_path / "theirs"
    plan = {"mesh": {"pp": 2, "mp": 2}, "pp_config": {"split_spec": "transformer.h"}}
    with trained(model, **plan, mp_config={"parallelize_plan": GPT2_STYLES}) as trainer:
        for folder in ours, theirs:
            folder.mkdir()
            (folder / "tokenizer.json").write_text("mine")
        trainer.save_pretrained(ours, max_shard_size="10KB")
        trainer.save_pretrained(ours)
        assert [x.name for x in ours.glob("model*")] == ["model.safetensors"]
        trainer.save_pretrained(ours, max_shard_size="40KB")
        model.save_pretrained(theirs, max_shard_size="40KB")
        assert_same_files(ours, theirs)

        trainer.step(**token_batches()[0])
        with full_disk(20_000), pytest.raises(distopt.Error, match="cannot write: File too large"):
            trainer.save_pretrained(ours, max_shard_size="40KB")
        with pytest.raises(distopt.Error, match="only push_to_hub=False"):
            trainer.save_pretrained(ours, push_to_hub=True)
        assert_same_files(ours, theirs)


def with_lora(base):
    config = peft.LoraConfig(r=2, target_modules=["q_proj"], modules_to_save=["lm_head"])
    return peft.get_peft_model(base, config)


def with_named_adapter(base):
    return peft.get_peft_model(base, peft.IA3Config(task_type="CAUSAL_LM"), adapter_name="mine")


def with_injected_lora(base):
    base.add_adapter(peft.LoraConfig(r=2, target_modules=["q_proj"]))
    return base


def with_prompt(base):
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    return peft.get_peft_model(base, config)


@pytest.mark.parametrize("adapt", [with_lora, with_named_adapter, with_injected_lora, with_prompt])
def test_adapters(adapt, tmp_path):
    model = adapt(llama(num_hidden_layers=1))
    with trained(model, mesh={"dp": 2}, dp_config={"sharding_level": 3}) as trainer:
        trainer.save_pretrained(tmp_path / "ours")
        model.save_pretrained(tmp_path / "theirs")
        assert_same_files(tmp_path / "ours", tmp_path / "theirs")
        assert_round_trip(trainer, tmp_path / "ours")


def test_a_trained_weight_of_the_base_is_saved_or_named(tmp_path):
    model = peft.get_peft_model(llama(num_hidden_layers=1), peft.LoraConfig(r=2))
    model.get_output_embeddings().requires_grad_()
    with trained(model, mesh={}) as trainer:
        trainer.save_pretrained(tmp_path)
        assert_round_trip(trainer, tmp_path)
        model.get_base_model().model.norm.requires_grad_(False).weight.data.add_(1)
        with pytest.warns(UserWarning, match=r"has changed \S*model\.norm\.weight"):
            trainer.save_pretrained(tmp_path)


def test_a_plain_module_gets_its_weights_alone(tmp_path):
    model, batch = Regression(), regression_batches()[0]
    model.again = model.layers[0]
    twin = copy.deepcopy(model)
    with distopt.parallelize(model, adamw(model), batch, mesh={"dp": 2}) as trainer:
        trainer.save_pretrained(tmp_path)
        trainer.step(**batch)
        trainer.load(tmp_path, weights_only=True)
    torch.testing.assert_close(model.state_dict(), twin.state_dict(), rtol=0, atol=0)
    assert load_file(tmp_path / "model.safetensors").keys() == dict(twin.named_parameters()).keys()
