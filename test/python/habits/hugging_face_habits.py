"""Scripts that fine-tune a Hugging Face model, with or without adapters."""

import tempfile

import peft
import torch
import transformers

from habit import ROWS, Script, followed

VOCABULARY = 32


def _tokens(step: int) -> dict[str, torch.Tensor]:
    ids = torch.randint(VOCABULARY, (ROWS, 5), generator=torch.Generator().manual_seed(step))
    return {"input_ids": ids, "labels": ids}


def _use_llama(script: Script, adapted: bool = False):
    """Replaces the script's model, and moves the plan's patterns to the new layers."""
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=8,
        intermediate_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        initializer_range=0.3,
        use_cache=False,
    )
    script.model, script.batch = transformers.LlamaForCausalLM(config), _tokens
    layers = "model.layers"
    if adapted:
        script.model = peft.get_peft_model(script.model, _lora())
        layers = "base_model.model.model.layers"
    script.plan.pop("mp_config", None)
    if "pp_config" in script.plan:
        script.plan["pp_config"]["split_spec"] = layers
    if "recompute" in script.plan:
        script.plan["recompute"] = f"{layers}.*"
    return script.model


def _lora() -> peft.LoraConfig:
    return peft.LoraConfig(r=2, target_modules=["v_proj"], init_lora_weights=False)


@followed(alone=True)
def sampled_and_saved_during_the_run(script):
    model = _use_llama(script)
    yield 2
    prompt = _tokens(100)["input_ids"]
    script.note("sample", model.generate(prompt, max_new_tokens=2, do_sample=False, pad_token_id=0))
    yield 2
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        script.note("saved", type(model).from_pretrained(folder).state_dict())


@followed(alone=True)
def checkpointing_enabled_later(script):
    model = _use_llama(script)
    yield 2
    model.activation_checkpointing_enable()


@followed(alone=True)
def vocabulary_resized(script):
    model = _use_llama(script)
    yield 2
    model.resize_token_embeddings(VOCABULARY + 4, mean_resizing=False)
    script.optimizer.state.clear()
    script.optimizer.param_groups[0]["params"] = list(model.parameters())


@followed(alone=True)
def adapter_disabled_for_a_reference_loss(script):
    model = _use_llama(script, adapted=True)
    yield 2
    with model.disable_adapter():
        script.note("reference loss", script.trainer.evaluate(**_tokens(100)))


@followed(alone=True)
def adapters_switched(script):
    model = _use_llama(script, adapted=True)
    model.add_adapter("second", _lora())
    yield 3
    model.set_adapter("second")


@followed(alone=True)
def adapter_merged_and_unmerged(script):
    model = _use_llama(script, adapted=True)
    yield 2
    model.merge_adapter()
    script.note("merged", model.state_dict())
    model.unmerge_adapter()
