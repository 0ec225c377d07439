"""`distopt.hf.SFTTrainer` against TRL's."""

import copy

import datasets
import peft
import pytest
import tokenizers
import transformers
import trl

import distopt.hf
from hugging_face import arguments, assert_same_logs, logs_of, texts
from models import VOCABULARY, llama
from reference import assert_same_training, snapshot


def mixtral():
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1}
    counts = {"num_attention_heads": 2, "num_key_value_heads": 2, "num_local_experts": 4}
    config = transformers.MixtralConfig(
        vocab_size=VOCABULARY, **sizes, **counts, router_aux_loss_coef=0.1
    )
    return transformers.MixtralForCausalLM(config)


def lora():
    config = peft.LoraConfig(task_type="CAUSAL_LM", r=2, init_lora_weights=False)
    return peft.get_peft_model(llama(), config)


def tokenizer():
    words = tokenizers.models.WordLevel({f"w{n}": n for n in range(VOCABULARY)}, "w1")
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(words), pad_token="w0", eos_token="w2"
    )


@pytest.mark.parametrize(
    ("make", "settings"),
    [
        (lora, {"gradient_accumulation_steps": 2, "eval_strategy": "epoch"}),
        (llama, {"loss_type": "dft", "packing": True, "max_length": 12}),
        (mixtral, {"gradient_accumulation_steps": 2}),
    ],
    ids=["lora", "packed", "mixture"],
)
def test_the_weights_and_the_logs_are_the_originals(make, settings, tmp_path):
    model, trainers = make(), []
    data = datasets.Dataset.from_list([{"input_ids": x["input_ids"].tolist()} for x in texts(14)])
    for package, more in ((trl, {}), (distopt.hf, {"plan": {"mesh": {"mp": 2}}})):
        args = arguments(tmp_path, trl.SFTConfig, bf16=False, **settings)
        given = {"train_dataset": data, "eval_dataset": data, "processing_class": tokenizer()}
        trainers.append(package.SFTTrainer(copy.deepcopy(model), args, **given, **more))
        trainers[-1].train()
    theirs, ours = trainers
    assert_same_logs(logs_of(ours), logs_of(theirs))
    assert "mean_token_accuracy" in ours.state.log_history[0]
    assert_same_training(ours.model.state_dict(), theirs.model.state_dict(), snapshot(model))
