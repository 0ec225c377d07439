"""A trainer takes from a folder what `from_pretrained` takes, and a refusal changes nothing."""

import copy
import json

import peft
import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file

import distopt
from mixtures import EXPERTS, mixture
from models import (
    GPT2_STYLES,
    Regression,
    gpt2,
    llama,
    regression_batches,
    token_batches,
)
from reference import adamw

ZERO3 = {"mesh": {"dp": 2}, "dp_config": {"sharding_level": 3}}


def on_meta(kind, config):
    with torch.device("meta"):
        return kind(copy.deepcopy(config))


def start(model, batch=None, **plan):
    return distopt.parallelize(model, adamw(model), batch or token_batches()[0], **plan)


def assert_equal(state, expected):
    torch.testing.assert_close(dict(state), dict(expected), rtol=0, atol=0)


def edit(file, change):
    save_file(change({key: x.clone() for key, x in load_file(file).items()}), file)


def test_experts_are_fused_from_shards_of_another_type(tmp_path):
    model, batch = mixture(num_hidden_layers=1), token_batches()[0]
    copy.deepcopy(model).bfloat16().save_pretrained(tmp_path, max_shard_size="8KB")
    expected = type(model).from_pretrained(tmp_path, dtype=torch.float32)
    plan = {"mesh": {"ep": 2, "mp": 2}, "ep_config": EXPERTS}
    with start(on_meta(type(model), model.config), **plan) as trainer:
        trainer.load(tmp_path, weights_only=True)
        assert_equal(trainer.state_dict(), expected.state_dict())
        assert trainer.step(**batch) == pytest.approx(expected(**batch).loss.item(), rel=1e-5)

        file = json.loads((tmp_path / "model.safetensors.index.json").read_text())["weight_map"]
        lost = "model.layers.0.block_sparse_moe.experts.3.w1.weight"
        whole = {k: x for name in {*file.values()} for k, x in load_file(tmp_path / name).items()}
        save_file({k: x for k, x in whole.items() if k != lost}, tmp_path / "model.safetensors")
        with pytest.raises(distopt.Error, match=r"cannot be converted to .*gate_up_proj"):
            trainer.load(tmp_path, weights_only=True)


def test_a_base_models_file_fills_fused_shards_and_their_rounded_copies(tmp_path):
    model, batch = gpt2(), token_batches()[0]
    model.transformer.save_pretrained(tmp_path)
    edit(tmp_path / "model.safetensors", lambda x: x | {"h.0.attn.bias": torch.ones(1, 1, 4, 4)})
    plan = {"mesh": {"dp": 2, "mp": 2}, "mp_config": {"parallelize_plan": GPT2_STYLES}}
    plan |= {"precision": "bf16", "dp_config": {"sharding_level": 1}}
    with start(on_meta(type(model), model.config), **plan) as loaded, start(model, **plan) as given:
        loaded.load(tmp_path, weights_only=True)
        assert_equal(loaded.state_dict(), given.state_dict())
        assert loaded.step(**batch) == given.step(**batch)
        assert_equal(loaded.state_dict(), given.state_dict())


def test_a_new_head_keeps_its_values_and_is_named(tmp_path):
    model = llama(num_hidden_layers=1, pad_token_id=0)
    model.save_pretrained(tmp_path)
    classifier = on_meta(hf.LlamaForSequenceClassification, model.config)
    batch = token_batches()[0] | {"labels": torch.randint(2, (8,))}
    with start(classifier, batch, **ZERO3) as trainer:
        head = trainer.state_dict()["score.weight"]
        with pytest.warns(UserWarning, match="weight") as caught:
            trainer.load(tmp_path, weights_only=True)
        assert 'lacks "score.weight"' in str(caught[0].message)
        assert 'no use for its "lm_head.weight"' in str(caught[1].message)
        assert caught[0].filename == __file__
    assert_equal(classifier.model.state_dict(), model.model.state_dict())
    assert torch.equal(classifier.score.weight, head)


class TestOneTrainer:
    @pytest.fixture(scope="class")
    @staticmethod
    def trainer():
        with start(llama(num_hidden_layers=1, tie_word_embeddings=True), **ZERO3) as trainer:
            yield trainer

    @pytest.fixture
    def other(self, tmp_path):
        model = llama(num_hidden_layers=1, tie_word_embeddings=True, initializer_range=0.1)
        model.save_pretrained(tmp_path)
        return model

    @pytest.mark.parametrize(
        ("change", "message"),
        [
            ({"model.norm.weight": torch.ones(5)}, r"is float32\[5\], but .* float32\[32\]"),
            ({"model.norm.weight": torch.ones(32).char()}, r"is int8\[32\]"),
            ({"model.norm.weight": torch.ones(32).to(torch.float8_e4m3fn)}, "type F8_E4M3"),
            ({"model.norm.weight": torch.ones(32).double() * 1e60}, "float32 cannot hold"),
            ({"lm_head.weight": torch.ones(61, 32)}, "differ, but the model ties them"),
        ],
    )
    def test_a_misfit_changes_nothing(self, trainer, other, change, message, tmp_path):
        edit(tmp_path / "model.safetensors", lambda tensors: tensors | change)
        before = trainer.state_dict()
        with pytest.raises(distopt.Error, match=message):
            trainer.load(tmp_path, weights_only=True)
        assert_equal(trainer.state_dict(), before)

    @pytest.mark.parametrize(
        ("file", "contents", "message"),
        [
            ("model.safetensors", b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
            ("model.safetensors", b"\x10\0\0\0\0\0\0\0{", "model.safetensors: error: cannot read"),
            ("config.json", b'{"quantization_config": {"bits": 4}}', "quantized"),
        ],
    )
    def test_a_file_that_cannot_be_used(self, trainer, other, file, contents, message, tmp_path):
        (tmp_path / file).write_bytes(contents)
        with pytest.raises(distopt.Error, match=message):
            trainer.load(tmp_path, weights_only=True)

    def test_another_models_folder_and_a_resumption_are_refused(self, trainer, tmp_path):
        gpt2().save_pretrained(tmp_path)
        with pytest.raises(distopt.Error, match=r'lacks the model.s "model.embed_tokens.weight"'):
            trainer.load(tmp_path, weights_only=True)
        with pytest.raises(distopt.Error, match="pass weights_only=True"):
            trainer.load(tmp_path)

    def test_a_pickle_with_both_tied_names_and_old_buffers(self, trainer, other, tmp_path):
        (tmp_path / "model.safetensors").unlink()
        old = {"model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(2)}
        torch.save(other.state_dict() | old, tmp_path / "pytorch_model.bin")
        trainer.step(**token_batches()[0])
        trainer.load(tmp_path, weights_only=True)
        assert_equal(trainer.state_dict(), other.state_dict())


def test_a_plain_module_needs_all_of_its_tensors(tmp_path):
    state = Regression().state_dict()
    save_file(state, tmp_path / "all.safetensors")
    save_file(dict(list(state.items())[1:]), tmp_path / "some.safetensors")
    with start(Regression(), regression_batches()[0], **ZERO3) as trainer:
        with pytest.raises(distopt.Error, match=r'lacks the model.s "layers.0.weight"'):
            trainer.load(tmp_path / "some.safetensors", weights_only=True)
        trainer.load(tmp_path / "all.safetensors", weights_only=True)
        assert_equal(trainer.state_dict(), state)


def test_a_weight_with_no_initial_values_must_be_in_the_files(tmp_path):
    model = llama(num_hidden_layers=1)
    model.save_pretrained(tmp_path / "all")
    model.model.save_pretrained(tmp_path / "body")
    with start(copy.deepcopy(model).to("meta"), **ZERO3) as trainer:
        with pytest.warns(UserWarning, match="lm_head"):
            trainer.load(tmp_path / "body", weights_only=True)
        with pytest.raises(distopt.Error, match=r'files lack "lm_head.weight"'):
            trainer.state_dict()
        trainer.load(tmp_path / "all", weights_only=True)
        assert_equal(trainer.state_dict(), model.state_dict())


def test_peft_over_a_published_base_and_then_its_adapter(tmp_path):
    base, batch = llama(num_hidden_layers=1), token_batches()[0]
    base.save_pretrained(tmp_path / "base")
    options = {"r": 2, "target_modules": ["q_proj", "down_proj"], "modules_to_save": ["norm"]}
    trained = peft.get_peft_model(copy.deepcopy(base), peft.LoraConfig(**options))
    for weight in trained.parameters():
        if weight.requires_grad:
            torch.nn.init.normal_(weight)
    trained.save_pretrained(tmp_path / "adapter")
    with torch.device("meta"):
        model = peft.get_peft_model(type(base)(base.config), peft.LoraConfig(**options))
    with start(model, **ZERO3) as trainer:
        trainer.load(tmp_path / "base", weights_only=True)
        assert trainer.evaluate(**batch) == pytest.approx(base(**batch).loss.item(), rel=1e-5)
        trainer.load(tmp_path / "adapter", weights_only=True)
        assert_equal(trainer.state_dict(), trained.state_dict())

        edit(tmp_path / "adapter/adapter_model.safetensors", lambda x: dict(list(x.items())[1:]))
        with pytest.raises(distopt.Error, match="it has no"):
            trainer.load(tmp_path / "adapter", weights_only=True)
        trained.peft_config["default"].lora_alpha = 3
        trained.save_pretrained(tmp_path / "adapter")
        with pytest.raises(distopt.Error, match="lora_alpha=3, but the model's has 8"):
            trainer.load(tmp_path / "adapter", weights_only=True)


def test_an_adapter_over_a_base_that_was_never_loaded_is_pointed_out(tmp_path):
    config = peft.LoraConfig(r=2, target_modules=["q_proj"], use_dora=True)
    base = llama(num_hidden_layers=1)
    base.save_pretrained(tmp_path / "base")
    peft.get_peft_model(base, config).save_pretrained(tmp_path / "adapter")
    with start(peft.get_peft_model(on_meta(type(base), base.config), config), mesh={}) as trainer:
        with pytest.warns(UserWarning, match="load the base model's folder first"):
            trainer.load(tmp_path / "adapter", weights_only=True)
        with pytest.warns(UserWarning, match="took its initial values from the weights"):
            trainer.load(tmp_path / "base", weights_only=True)
