"""A workload's training step in distopt."""

import time
from typing import Any

import torch

import distopt
from models import ADAMW, MODELS, RANKS, ROWS, Training, Workload, build

PLANS = ("data", "tensor", "zero3", "pipeline")


def styles_of(workload: Workload) -> dict[str, Any]:
    names = dict(workload.model.named_modules()) | dict(workload.model.named_parameters())
    return {name: style for name in names if (style := workload.style_of(name))}


def plan_for(workload: Workload, plan: str) -> dict[str, Any]:
    stages = {"split_spec": workload.layers, "schedule": "zbv"}
    return {
        "data": {"mesh": {"dp": RANKS}},
        "tensor": {"mesh": {"mp": RANKS}, "mp_config": {"parallelize_plan": styles_of(workload)}},
        "one": {"mesh": {}},
        "experts": {"mesh": {"ep": RANKS}},
        "zero3": {"mesh": {"dp": RANKS}, "dp_config": {"sharding_level": 3}},
        "pipeline": {"mesh": {"pp": RANKS}, "micro_batches": ROWS, "pp_config": stages},
    }[plan]


def start(kind: str, precision: str, plan: str) -> Training:
    workload, ids = build(kind)
    batch = {"input_ids": ids, "labels": ids}
    optimizer = torch.optim.AdamW(workload.model.parameters(), **ADAMW)
    began = time.perf_counter()
    # The models that JAX has too are compiled for one shape, as they are there.
    keys = plan_for(workload, plan) | {"precision": precision, "dynamic_shapes": kind not in MODELS}
    trainer = distopt.parallelize(workload.model, optimizer, batch, **keys)
    seconds = time.perf_counter() - began
    return Training(lambda: trainer.step(**batch), seconds, trainer.report["comm_bytes"])
