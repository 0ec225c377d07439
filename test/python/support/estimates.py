"""Reports on plans, without running them."""

import json

import distopt
from commands import run


class Estimator:
    """Exports a model once, and compiles it under any number of plans."""

    def __init__(self, model, batch, folder):
        self.folder = folder
        self.parameter_bytes = sum(4 * weight.numel() for weight in model.parameters())
        distopt.export(model, batch, folder / "model.mlir")

    def __call__(self, **plan):
        plan = {"mesh": {}, "optimizer": {"type": "adamw"}} | plan
        path, report = self.folder / "plan.json", self.folder / "report.json"
        path.write_text(json.dumps(plan))
        run("dist-opt", self.folder / "model.mlir", f"--dist-pipeline=plan={path} report={report}")
        return json.loads(report.read_text())


def zero(level, **options):
    return {"sharding_level": level, **options}


def styled(*styles, **options):
    merged = {pattern: style for each in styles for pattern, style in each.items()}
    return {"parallelize_plan": merged, **options}


def kinds(report):
    return {kind: count for kind, count in report["collectives"].items() if count}
