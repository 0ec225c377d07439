"""Turns `TrainingArguments` into a plan, and refuses those that a plan cannot honour."""

import math
import os
from dataclasses import dataclass
from typing import Any

import torch

from distopt.runtime.client import Launch
from distopt.runtime.errors import Error
from distopt.runtime.plan import Plan, PlanSource
from distopt.runtime.topology import Topology
from distopt.torch.ranks.jobs import current_job, is_under_torchrun

# What to do in place of each argument that is switched on.
_REPLACED = {
    "deepspeed": "set the plan's dp_config.sharding_level",
    "fsdp": "set the plan's dp_config.sharding_level",
    "parallelism_config": "set the plan's mesh",
    "use_liger_kernel": "leave it out, since distopt fuses those ops itself",
    "auto_find_batch_size": "set the plan's micro_batches",
    "activation_offloading": "use activation checkpointing",
    "save_on_each_node": "save to a folder that all nodes share",
}


@dataclass(frozen=True)
class Options:
    """The keywords that distopt's trainers take beside those of the originals."""

    plan: PlanSource = None
    backend: str | None = None
    weights: str | os.PathLike[str] | None = None
    timeout: float | None = None
    cuda_graph: bool = False
    arch: str | None = None
    dynamic_shapes: bool = True


def launch_for(options: Options, args: Any) -> Launch:
    backend = options.backend
    if backend is None and torch.cuda.is_available() and not args.use_cpu:
        backend = "cuda"
    elif backend is None:
        backend = "mpi" if args.world_size > 1 and not is_under_torchrun() else "cpu"
    if (processes := current_job(backend).size) != args.world_size:
        raise Error(
            f'the back end "{backend}" has {processes} processes, but transformers has found '
            f"{args.world_size}; start the script with torchrun, or with mpirun and another backend"
        )
    timeout = args.ddp_timeout if options.timeout is None else options.timeout
    return Launch(backend, options.arch, timeout, options.cuda_graph)


def plan_for(options: Options, args: Any) -> Plan:
    """Without a mesh, the plan is the original's data parallelism over all devices."""
    plan = Plan(options.plan, {})
    if plan.get("auto"):
        raise Error(
            "the plan's auto would choose the number of replicas, and so the size of a batch; "
            "give the plan that distopt.estimate finds"
        )
    if plan.get("clip_grad_norm") is not None:
        raise Error("the plan's clip_grad_norm has no place here; set max_grad_norm")
    defaults = {
        "mesh": {"dp": args.world_size if args.world_size > 1 else max(args.n_gpu, 1)},
        "precision": "bf16" if args.bf16 else "f16" if args.fp16 else None,
        "seed": args.seed,
        "clip_grad_norm": args.max_grad_norm if args.max_grad_norm > 0 else math.inf,
    }
    return plan.changed(**{key: x for key, x in defaults.items() if plan.get(key) is None})


def replicas_in(plan: Plan) -> int:
    return Topology({"mesh": plan.get("mesh")}).data_world_size


def check_arguments(args: Any, replicas: int) -> None:
    """Refuses, in one error, all arguments that cannot be honoured."""
    found = {name: advice for name, advice in _REPLACED.items() if getattr(args, name, None)}
    if "underflow_overflow" in args.debug:
        found['debug="underflow_overflow"'] = "find the overflow with the original trainer"
    if (args.activation_checkpointing_kwargs or {}).get("offload"):
        found["the offload of activation_checkpointing_kwargs"] = "leave it out"
    if args.train_sampling_strategy == "batch_rebalance":
        found['train_sampling_strategy="batch_rebalance"'] = 'use "group_by_length"'
    if replicas > 1 and not args.average_tokens_across_devices:
        found["average_tokens_across_devices=False"] = "leave it on; a loss is the global batch's"
    if args.world_size > 1 and not args.dataloader_in_order:
        found["dataloader_in_order=False"] = "leave it on; all processes need the same batch"
    if args.world_size > 1 and args.accelerator_config.dispatch_batches:
        found["accelerator_config.dispatch_batches"] = "let every process read the data"
    if found:
        lines = "".join(f"\n  {name}: {advice}" for name, advice in found.items())
        raise Error(f"distopt cannot honour these training arguments:{lines}")
