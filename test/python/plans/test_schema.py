"""The plan's JSON Schema says what the reader does."""

import json
import re

import jsonschema
import pytest

from commands import LLAMA, ROOT, run

SCHEMA = json.loads((ROOT / "docs/plan.schema.json").read_text())
VALIDATOR = jsonschema.Draft202012Validator(SCHEMA)


def keys_in(schema):
    if isinstance(schema, dict):
        yield from schema.get("properties", ())
    if isinstance(schema, dict | list):
        for part in schema.values() if isinstance(schema, dict) else schema:
            yield from keys_in(part)


def test_it_has_the_readers_keys_and_styles():
    VALIDATOR.check_schema(SCHEMA)
    source = "".join(path.read_text() for path in (ROOT / "lib/Plan").glob("*.cpp"))
    lists = re.findall(
        r'(?:allowKeys\(\s*|keys.end\(\), |defaults, |return )\{(".*?)\}', source, re.S
    )
    read = set(re.findall(r'"([\w$]+)"', "".join(lists))) - {"sgd", "adam", "adamw"}
    assert set(keys_in(SCHEMA)) == read | {"kind", "chunk", "micro_batch"}
    assert SCHEMA["$defs"]["style_name"]["enum"] == re.findall(r'Name\{"(\w+)"', source)


def test_given_and_reported_plans_are_valid(tmp_path):
    model, _, example = LLAMA
    plan = json.loads(example.read_text()) | {
        "$schema": "plan.schema.json",
        "precision": "f16",
        "clip_grad_norm": 1,
        "cluster": {"base": "a100", "efficiency": {"links": 0.5}},
    }
    VALIDATOR.validate(plan)
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    run("dist-estimate", model, "--plan", tmp_path / "plan.json", "--report", tmp_path / "r.json")
    report = json.loads((tmp_path / "r.json").read_text())
    VALIDATOR.validate(report["plan"])
    VALIDATOR.validate({"mesh": {"pp": 2}, "pp_config": {"schedule": report["schedule"]}})


@pytest.mark.parametrize(
    "plan",
    [
        {},
        {"mesh": {"dp": 0}},
        {"mesh": {}, "dp_confg": {}},
        {"mesh": {}, "optimizer": {"type": "adam", "lr": -1}},
        {"mesh": {}, "mp_config": {"parallelize_plan": {"head": "colwize"}}},
    ],
)
def test_a_wrong_plan_is_invalid(plan):
    assert not VALIDATOR.is_valid(plan)
