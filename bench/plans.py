"""Prints what some plans cost for a Llama of 8 billion parameters on 8 ranks. Nothing is run."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from built import TOOLS

import distopt

ROWS, SEQUENCE, GIB = 8, 2048, 2**30

STYLES = {
    "model.embed_tokens": "rowwise",
    **{f"model.layers.*.self_attn.{name}_proj": "colwise" for name in "qkv"},
    "model.layers.*.self_attn.o_proj": "rowwise",
    "model.layers.*.mlp.gate_proj": "colwise",
    "model.layers.*.mlp.up_proj": "colwise",
    "model.layers.*.mlp.down_proj": "rowwise",
    "lm_head": "colwise",
}
RECOMPUTED = {"recompute": "model.layers.*"}


def zero(level: int, **options: bool) -> dict[str, Any]:
    return {"mesh": {"dp": 8}, "dp_config": {"sharding_level": level, **options}}


def by_tensors(**options: bool) -> dict[str, Any]:
    return {"mesh": {"mp": 8}, "mp_config": {"parallelize_plan": STYLES, **options}}


PLANS = {
    "`dp` 8": zero(0),
    **{f"`dp` 8, ZeRO {level}": zero(level) for level in (1, 2, 3)},
    "`dp` 8, ZeRO 3, recomputed": zero(3) | RECOMPUTED,
    "`dp` 8, ZeRO 3, recomputed, offloaded": zero(3, offload=True) | RECOMPUTED,
    "`mp` 8": by_tensors(),
    "`mp` 8, sequence parallel": by_tensors(sequence_parallel=True),
    "`mp` 8, sequence parallel, recomputed": by_tensors(sequence_parallel=True) | RECOMPUTED,
    "`pp` 8, 8 micro-batches": {
        "mesh": {"pp": 8},
        "micro_batches": 8,
        "pp_config": {"split_spec": "model.layers"},
    },
}


def export(path: Path, rows: int, sequence: int) -> None:
    config = transformers.LlamaConfig(
        vocab_size=128256,
        hidden_size=4096,
        intermediate_size=14336,
        num_hidden_layers=32,
        num_attention_heads=32,
        num_key_value_heads=8,
    )
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(config)
    ids = torch.zeros(rows, sequence, dtype=torch.long)
    distopt.export(model, {"input_ids": ids, "labels": ids}, path)


def report_on(plan: dict[str, Any], model: Path) -> dict[str, Any]:
    path, report = model.with_name("plan.json"), model.with_name("report.json")
    path.write_text(json.dumps(plan | {"precision": "bf16", "optimizer": {"type": "adamw"}}))
    options = f"--dist-pipeline=plan={path} report={report}"
    subprocess.run([TOOLS / "dist-opt", model, options], stdout=subprocess.DEVNULL, check=True)
    return dict(json.loads(report.read_text()))


def main() -> None:
    print("| Plan | State | Temporaries | Peak | Received | Matmul TFLOP |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.mlir")
        export(model, ROWS, SEQUENCE)
        for name, plan in PLANS.items():
            report = report_on(plan, model)
            sizes = [report[f"{kind}_bytes"] / GIB for kind in ("state", "temp", "peak")]
            figures = [*sizes, report["comm_bytes"] / report["ranks"] / GIB]
            figures.append(report["matmul_flops"] / 1e12)
            print(f"| {name} | {' | '.join(f'{each:.1f}' for each in figures)} |", flush=True)


if __name__ == "__main__":
    main()
