"""The report's page, as a browser shows it."""

import html
import json
import re
import shutil
import subprocess

import pytest
import torch
from torch import nn

import distopt
from commands import LLAMA, run
from estimates import zero
from models import Regression
from reference import adamw

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")

# The page allows no script, so an outer page takes the measurements.
FRAME = """<!DOCTYPE html><pre id="facts"></pre>
<iframe src="page.html" width="1100" height="800" onload="
const page = this.contentDocument, all = (selector) => [...page.querySelectorAll(selector)];
facts.textContent = JSON.stringify({
  text: page.body.innerText,
  width: page.documentElement.scrollWidth,
  height: page.documentElement.scrollHeight,
  sections: all('section').map((each) => each.id),
  tags: all('*').map((each) => each.localName),
  attributes: all('*').flatMap((each) => each.getAttributeNames()),
  tasks: all('#timeline rect:not(.idle)').length,
  blocks: all('#parameters rect.own').map((each) => [each.getBBox().width, each.getBBox().height]),
})"></iframe>"""


def look_at(page):
    frame = page.with_name("frame.html")
    frame.write_text(FRAME)
    flags = ["--headless", "--no-sandbox", "--allow-file-access-from-files", "--dump-dom"]
    flags += ["--disable-background-networking", f"--user-data-dir={page.with_name('profile')}"]
    command = ["chromium", *flags, frame.as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    facts = json.loads(html.unescape(re.findall(r'"facts">(.*?)</pre>', shown, re.DOTALL)[0]))
    assert not {"script", "img", "link", "a"} & set(facts["tags"])
    assert not {"src", "href", "onerror"} & set(facts["attributes"])
    assert facts["width"] <= 1100
    return facts


def test_the_example(tmp_path):
    run("dist-run", *LLAMA, "--report", tmp_path / "page.html")
    facts = look_at(tmp_path / "page.html")
    assert facts["sections"] == ["mesh", "timeline", "memory", "collectives", "parameters", "plan"]
    assert "the last step, measured" in facts["text"]
    assert '"model.layers.*.mlp.down_proj" is rowwise' in facts["text"]
    assert facts["tasks"] >= 2 * 2 * json.loads(LLAMA[2].read_text())["micro_batches"]
    # A global matrix is 84 by 42, and `mp` halves its rows or its columns.
    assert {(84, 21), (42, 42)} <= set(map(tuple, facts["blocks"]))


def test_126_layers_on_16384_ranks_stay_readable(tmp_path):
    with torch.device("meta"):
        parts = [
            [nn.LayerNorm(256), nn.Linear(256, 1024), nn.Linear(1024, 256)] for _ in range(126)
        ]
        model = Regression(*(nn.Sequential(*each) for each in parts))
        rows = torch.zeros(32768, 64, 256)
    plan = {"mesh": {"dp": 128, "pp": 16, "mp": 8}, "micro_batches": 256, "dp_config": zero(1)}
    plan |= {"pp_config": {"split_spec": "layers"}, "cluster": "h100"}
    report = distopt.estimate(model, adamw(model), {"x": rows, "y": rows + 1}, **plan)
    report.save(tmp_path / "page.html")
    facts = look_at(tmp_path / "page.html")
    assert "126 of" in facts["text"]
    assert facts["height"] < 3500
    assert len(report.table().splitlines()) < 100
    assert (tmp_path / "page.html").stat().st_size < 2 * 2**20


class Named(nn.Module):
    def __init__(self, name):
        super().__init__()
        self.parts = nn.ModuleDict({name: nn.Linear(4, 4)})

    def forward(self, x):
        return sum(part(x).square().sum() for part in self.parts.values())


def test_names_stay_text(tmp_path):
    name = "</code></pre></title><img src=x onerror=alert(1)>&amp;é"
    model, plan = (
        Named(name),
        {"mesh": {"dp": 2, "mp": 2}, "cluster": {"base": "cpu", "name": name}},
    )
    distopt.estimate(model, adamw(model), {"x": torch.ones(2, 4)}, **plan).save(
        tmp_path / "page.html"
    )
    text = look_at(tmp_path / "page.html")["text"]
    assert f"parts.{name}.weight" in text
    assert f"on {name}" in text
