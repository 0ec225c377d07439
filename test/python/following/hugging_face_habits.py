"""Scripts that fine-tune a Hugging Face model, with or without adapters."""

import shutil
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import peft
import torch
import transformers
from transformers import masking_utils
from transformers.utils.import_utils import is_torchdynamo_compiling, is_tracing

from habit import ROWS, WIDTH, Script, followed, refusable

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


@followed
def branch_on_transformers_helpers(script):
    @script.layer()
    def layer(self, h):
        halves = False
        if not is_torchdynamo_compiling():
            halves = True
        h = h if is_tracing(h) else h.tanh()
        return h / 2 if halves and not transformers.utils.is_torchdynamo_exporting() else h


def _switch_mask(layer):
    """The first steps take the shortcut in PyTorch, and the later steps do not."""
    layer.mask = torch.nn.Buffer(torch.ones(WIDTH, dtype=torch.int64))
    yield 2
    layer.mask[0] = 0


@refusable("control flow")
def shortcut_skipped_when_tracing(script):
    @script.layer()
    def layer(self, h):
        mask = self.mask
        tracing = is_tracing(h)
        if not tracing and h.shape[1] > 1 and torch.all(mask == 1):
            mask = None
        h = h if is_tracing() else h / 2
        if not is_torchdynamo_compiling() and self.mask.min().item() == 1:
            return h
        return h if mask is None else h * mask

    yield from _switch_mask(layer)


@followed
def checks_skipped_when_tracing(script):
    @script.layer()
    def layer(self, h):
        if not is_torchdynamo_compiling() and h[h > 99].numel() != 0:
            raise ValueError("The activations are large.")
        if is_tracing(h):
            return h
        count = h.isnan().sum()
        if count > 0:
            warnings.warn(f"{count} activations have diverged.", stacklevel=1)
        return h


@refusable("control flow")
def eager_way_computes_more(script):
    @script.layer()
    def layer(self, h):
        if not is_tracing() and self.mask.all():
            h = h / 2
        return h

    yield from _switch_mask(layer)


@refusable("control flow")
def eager_way_depends_on_activations(script):
    @script.layer()
    def layer(self, h):
        if not is_tracing() and h.abs().max() > 0:
            return h
        return h / 2


@refusable("control flow")
def eager_way_depends_on_labels(script):
    @script.layer()
    def layer(self, h):
        labels, zero = self.mask - 1, h * 0
        if not is_tracing() and not labels.any():
            return zero
        return h

    yield from _switch_mask(layer)


@refusable("control flow")
def eager_way_sets_a_flag(script):
    @script.layer()
    def layer(self, h):
        is_padded = False
        if not is_tracing(self.mask) and (self.mask == 0).any():
            is_padded = True
        return h * self.mask if is_padded else h

    yield from _switch_mask(layer)


@refusable("control flow")
def traced_way_computes_more(script):
    @script.layer()
    def layer(self, h):
        if is_tracing() or (self.mask == 0).any():
            h = h / 2
        return h

    yield from _switch_mask(layer)


@refusable("control flow")
def answer_serves_a_shortcut_and_more(script):
    @script.layer()
    def layer(self, h):
        tracing, halves = is_tracing(), False
        if not tracing:
            halves = True
        h = h / 2 if halves else h
        if not tracing and self.mask.all():
            return h
        return h * self.mask

    yield from _switch_mask(layer)


@followed(alone=True)
def masking_code_copied_from_transformers(script):
    path = shutil.copy(masking_utils.__file__, script.enter(tempfile.TemporaryDirectory()))
    copied = {"__name__": "copied", "__package__": "transformers"}
    exec(compile(Path(path).read_text(), path, "exec"), copied)
    llama = transformers.models.llama.modeling_llama
    script.enter(mock.patch.object(llama, "create_causal_mask", copied["create_causal_mask"]))
    _use_llama(script)
    lengths = torch.arange(ROWS)[:, None] + 3
    script.batch = lambda step: (
        _tokens(step) | {"attention_mask": (torch.arange(5) < lengths + step % 2 * 2).long()}
    )
