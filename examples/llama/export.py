"""Writes a small Hugging Face Llama as IR: `model.mlir` beside this script, or the path given."""

import argparse
from pathlib import Path

import torch
from transformers import LlamaConfig, LlamaForCausalLM

import distopt

BATCH, SEQUENCE = 8, 32


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", default=Path(__file__).with_name("model.mlir"))
    path = parser.parse_args().path

    # The IR records each weight's mean and deviation, from which the tools draw their own.
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=256,
        hidden_size=64,
        intermediate_size=96,
        num_hidden_layers=4,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=SEQUENCE,
        tie_word_embeddings=False,
        use_cache=False,
    )
    tokens = torch.zeros(BATCH, SEQUENCE, dtype=torch.int64)
    distopt.export(LlamaForCausalLM(config).train(), {"input_ids": tokens, "labels": tokens}, path)


if __name__ == "__main__":
    main()
