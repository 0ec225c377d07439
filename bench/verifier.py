"""Times the verifier on a Llama of 8 billion parameters, on 16,384 ranks."""

import json
import subprocess
import tempfile
from pathlib import Path

from built import TOOLS
from plans import STYLES, export

PLAN = {
    "mesh": {"dp": 128, "pp": 16, "mp": 8},
    "micro_batches": 32,
    "dp_config": {"sharding_level": 3},
    "mp_config": {"parallelize_plan": STYLES, "sequence_parallel": True},
    "pp_config": {"split_spec": "model.layers", "schedule": "zbv"},
    "precision": "bf16",
    "optimizer": {"type": "adamw"},
}
PASSES = ["--exec-pipeline", "--exec-verify", "--mlir-timing"]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        model, plan = Path(folder, "model.mlir"), Path(folder, "plan.json")
        export(model, rows=128 * 32, sequence=128)
        plan.write_text(json.dumps(PLAN))
        command = [str(TOOLS / "dist-opt"), str(model), f"--dist-pipeline=plan={plan}", *PASSES]
        timings = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    for line in timings.splitlines():
        if line.endswith(("VerifyPrograms", "Total")):
            print(line)


if __name__ == "__main__":
    main()
