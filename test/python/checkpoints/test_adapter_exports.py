"""The export of a model with an adapter loads as the trained model, or is refused."""

import copy

import numpy as np
import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file

import distopt
from models import VOCABULARY, llama, token_batches
from reference import adamw

LENGTH = token_batches()[0]["input_ids"].shape[1]


def lora(**options):
    return peft.LoraConfig(**{"r": 2, "target_modules": ["q_proj", "down_proj"]} | options)


def train_and_save(model, folder):
    batch = token_batches()[0]
    with distopt.parallelize(model, adamw(model), batch, mesh={"mp": 2}) as trainer:
        untrained = trainer.step(**batch)
        trainer.save(folder / "run")
    assert copy.deepcopy(model)(**batch).loss.item() < untrained


def assert_exports(model, base, folder):
    train_and_save(model, folder)
    with pytest.raises(distopt.Error, match=r"adapter_model\.safetensors"):
        distopt.export_checkpoint(folder / "run", folder / "model.safetensors")
    distopt.export_checkpoint(folder / "run", f"{folder}/adapter/")
    loaded, batch = peft.PeftModel.from_pretrained(base, folder / "adapter"), token_batches()[0]
    assert torch.equal(loaded(**batch).logits, model(**batch).logits)
    return load_file(folder / "adapter" / "adapter_model.safetensors")


@pytest.fixture
def base():
    return llama(num_hidden_layers=1)


@pytest.mark.parametrize("options", [{"modules_to_save": ["lm_head"]}, {"use_dora": True}])
def test_lora(base, options, tmp_path):
    assert_exports(peft.get_peft_model(copy.deepcopy(base), lora(**options)), base, tmp_path)


def test_an_adapter_that_transformers_has_added(base, tmp_path):
    model = copy.deepcopy(base)
    model.add_adapter(lora())
    assert_exports(model, base, tmp_path)


def test_a_head_that_is_unfrozen(base, tmp_path):
    model = peft.get_peft_model(copy.deepcopy(base), lora())
    model.get_output_embeddings().requires_grad_()
    assert_exports(model, base, tmp_path)


@pytest.mark.parametrize("new_tokens", [0, 4])
def test_frozen_embeddings_are_there_if_they_were_resized(base, new_tokens, tmp_path):
    base.save_pretrained(tmp_path / "base")
    ours, other = (
        transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "base") for _ in range(2)
    )
    for each in ours, other:
        each.resize_token_embeddings(VOCABULARY + new_tokens, mean_resizing=False)
    tensors = assert_exports(peft.get_peft_model(ours, lora()), other, tmp_path)
    assert any("embed_tokens" in name for name in tensors) == bool(new_tokens)


def test_embeddings_under_an_adapter_are_there(base, tmp_path):
    model = peft.get_peft_model(copy.deepcopy(base), lora(target_modules=["embed_tokens"]))
    model.get_input_embeddings().base_layer.weight.data.mul_(2)
    assert_exports(model, base, tmp_path)


def test_the_export_names_its_base_model(base, tmp_path):
    base.save_pretrained(tmp_path / "base")
    model = peft.get_peft_model(base.from_pretrained(tmp_path / "base"), lora())
    assert_exports(model, base, tmp_path)
    loaded, batch = peft.AutoPeftModel.from_pretrained(tmp_path / "adapter"), token_batches()[0]
    assert torch.equal(loaded(**batch).logits, model(**batch).logits)


def test_a_layer_that_was_trained_before_a_resume(base, tmp_path):
    model = with_a_trained_norm(base)
    train_and_save(model, tmp_path)
    base.model.norm.requires_grad_(False)
    with distopt.parallelize(model, adamw(model), token_batches()[0], mesh={}) as trainer:
        trainer.load(tmp_path / "run")
        trainer.save(tmp_path / "run")
    with pytest.raises(distopt.Error, match=r'changes ".*model\.norm\.weight"'):
        distopt.export_checkpoint(tmp_path / "run", f"{tmp_path}/adapter/")


def test_base_weights_count_as_changed_from_the_first_step_on(base, tmp_path):
    model, batch = peft.get_peft_model(base, lora()), token_batches()[0]
    with distopt.parallelize(model, adamw(model), batch, mesh={}, precision="bf16") as trainer:
        trainer.evaluate(**batch)
        base.model.norm.weight.data.mul_(2)
        trainer.step(**batch)
        trainer.save(tmp_path / "run")
        distopt.export_checkpoint(tmp_path / "run", f"{tmp_path}/adapter/")
        model.merge_adapter()
        trainer.save(tmp_path / "run")
    with pytest.raises(distopt.Error, match=r'changes ".*base_layer\.weight"'):
        distopt.export_checkpoint(tmp_path / "run", f"{tmp_path}/adapter/")


def test_a_run_is_saved_after_its_adapter_is_merged(base, tmp_path):
    model, batch = peft.get_peft_model(base, lora()), token_batches()[0]
    with distopt.parallelize(model, adamw(model), batch, mesh={"dp": 2}) as trainer:
        trainer.step(**batch)
        model.merge_and_unload()
        trainer.save(tmp_path / "run")
    with pytest.raises(distopt.Error, match="merged into the model"):
        distopt.export_checkpoint(tmp_path / "run", f"{tmp_path}/adapter/")
    distopt.export_checkpoint(tmp_path / "run", tmp_path / "state.safetensors")
    torch.testing.assert_close(load_file(tmp_path / "state.safetensors"), model.state_dict())


def with_running_statistics(base):
    base.model.norm = torch.nn.Sequential(base.model.norm, torch.nn.BatchNorm1d(LENGTH))
    return peft.get_peft_model(base, lora())


def with_a_rank_that_json_lacks(base):
    return peft.get_peft_model(base, lora(r=np.int64(2)))


def with_two_adapters(base):
    model = peft.get_peft_model(base, lora())
    model.add_adapter("second", lora())
    return model


def with_a_trained_norm(base):
    model = peft.get_peft_model(base, lora())
    base.model.norm.requires_grad_()
    return model


def with_a_prompt(base):
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    return peft.get_peft_model(base, config)


@pytest.mark.parametrize(
    ("adapt", "cause"),
    [
        (with_two_adapters, "2 adapters"),
        (with_a_trained_norm, r'changes ".*model\.norm\.weight"'),
        (with_running_statistics, r'changes ".*model\.norm\.1\.'),
        (with_a_rank_that_json_lacks, "int64 is not JSON serializable"),
        (with_a_prompt, "PROMPT_TUNING"),
    ],
)
def test_what_an_adapters_file_cannot_hold(base, adapt, cause, tmp_path):
    train_and_save(model := adapt(base), tmp_path)
    for target in "adapter/", "adapter_model.safetensors", "model.safetensors":
        with pytest.raises(distopt.Error, match=f"{cause}.*\n.*save_pretrained"):
            distopt.export_checkpoint(tmp_path / "run", f"{tmp_path}/{target}")
    distopt.export_checkpoint(tmp_path / "run", tmp_path / "state.safetensors")
    state = load_file(tmp_path / "state.safetensors")
    torch.testing.assert_close(state, {name: model.state_dict()[name] for name in state})
    assert state.keys() >= {name for name, _ in model.named_parameters()}
