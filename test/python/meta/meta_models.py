"""Models whose constructors initialise their tensors in the ways that people write."""

import copy
import math
from dataclasses import dataclass
from functools import partial

import peft
import torch
import transformers
from torch import nn

from models import llama


@dataclass
class Config:
    width: int = 32
    depth: int = 2


class Norm(nn.Module):
    def __init__(self, width, bias):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width)) if bias else None


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = Norm(width, bias=True)
        self.up, self.down = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)
        self.register_buffer("mask", torch.tril(torch.ones(8, 8)).view(1, 8, 8))


class Gpt(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.config = config
        blocks = nn.ModuleList([Block(config.width) for _ in range(config.depth)])
        self.body = nn.ModuleDict({"table": nn.Embedding(50, config.width), "blocks": blocks})
        self.head = nn.Linear(config.width, 50, bias=False)
        self.body.table.weight = self.head.weight
        self.apply(self._init_weights)
        for name, parameter in self.named_parameters():
            if name.endswith("down.weight"):
                nn.init.normal_(parameter, std=0.02 / math.sqrt(2 * config.depth))
        print("parameters:", sum(parameter.numel() for parameter in self.parameters()))

    def _init_weights(self, module):
        if isinstance(module, nn.Linear | nn.Embedding):
            module.weight.data.normal_(std=0.02)
        if isinstance(module, nn.Linear) and module.bias is not None:
            module.bias.data.zero_()


class Forgetful(nn.Module):
    """The constructor keeps none of its arguments."""

    def __init__(self, width, length, depth, scaled=True, tied=True):
        super().__init__()
        self.position = nn.Parameter(torch.randn(1, length, width) * 0.02)
        self.query = nn.Parameter(width**-0.5 * torch.randn(length, width))
        self.token = nn.Parameter(torch.zeros(length * depth, width))
        self.temperature = nn.Parameter(torch.tensor(2.5))
        self.blocks = nn.ModuleList()
        for _ in range(depth):
            self.blocks.append(Block(width))
        if scaled:
            self.scale = nn.Parameter(torch.full((width,), 0.1))
        self.table, self.head = nn.Embedding(50, width), nn.Linear(width, 50)
        if tied:
            self.head.weight = self.table.weight
        waves = torch.zeros(length, width)
        waves[:, ::2] = torch.arange(length)[:, None].sin()
        self.register_buffer("waves", waves)
        nn.init.trunc_normal_(self.token, std=0.1)
        for block in self.blocks:
            block.down.weight.data.zero_()
            nn.init.constant_(block.up.bias, 0.5)


class ZeroLinear(nn.Linear):
    def __init__(self, *sizes):
        super().__init__(*sizes)
        self.weight.data.zero_()


class Parts(nn.Module):
    def __init__(self, buffers=None, **parts):
        super().__init__()
        for name, part in parts.items():
            setattr(self, name, part)
        for name, value in (buffers or {}).items():
            self.register_buffer(name, value)


class Residual(nn.Module):
    def __init__(self, depths, norm=None, zero_last=False):
        super().__init__()
        norm = norm or nn.BatchNorm2d
        self.channels = 8
        self.stage = self._stage(depths[0], norm)
        self._add_gate(depths[1])
        self.reset_parameters()
        if zero_last:
            nn.init.zeros_(self.stage[-1].weight)

    def _stage(self, depth, norm):
        layers = [nn.Conv2d(self.channels, self.channels, 3) for _ in range(depth)]
        return nn.Sequential(*layers, norm(self.channels))

    def _add_gate(self, size):
        self.gate = nn.Parameter(torch.empty(size))

    def reset_parameters(self):
        self.gate.data.fill_(3)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out")


class Stack(nn.Module):
    def __init__(self, layer, depth):
        super().__init__()
        self.layers = nn.ModuleList(copy.deepcopy(layer) for _ in range(depth))


class Scorer(transformers.LlamaForCausalLM):
    def __init__(self, config, classes):
        super().__init__(config)
        self.score = nn.Linear(config.hidden_size, classes)
        self.post_init()
        self.lm_head.weight.data.mul_(3)


def pytorchs_layers():
    recurrent = nn.LSTM(8, 16), nn.MultiheadAttention(16, 2), nn.Embedding(9, 8, padding_idx=2)
    return nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.PReLU(), *recurrent)


def bert():
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=50, num_hidden_layers=1, **sizes)
    return transformers.BertForMaskedLM(config)


def small_llama(**changes):
    return llama(num_hidden_layers=1, **changes)


MODELS = {
    "layers": pytorchs_layers,
    "transformer": lambda: nn.Transformer(16, 2, 2, 2, 32, batch_first=True),
    "encoder": lambda: nn.TransformerEncoder(
        nn.TransformerEncoderLayer(16, 2, batch_first=True), 2
    ),
    "gpt": lambda: Gpt(Config()),
    "forgetful": lambda: Forgetful(32, 8, 2),
    "forgetful_untied": lambda: Forgetful(32, 8, 2, scaled=False, tied=False),
    "parts": lambda: Parts(first=nn.Linear(8, 8), second=Block(8)),
    "residual": lambda: Residual([2, 4]),
    "subclass": lambda: ZeroLinear(8, 8),
    "clones": lambda: Stack(nn.Linear(16, 16), 2),
    "llama": partial(small_llama, tie_word_embeddings=True, pad_token_id=3),
    "llama_subclass": lambda: Scorer(small_llama().config, 20),
    "bert": bert,
}


def with_lora(model, **options):
    config = peft.LoraConfig(r=8, target_modules=["q_proj", "embed_tokens"], **options)
    return peft.get_peft_model(model, config)
