"""Forward passes that reach past the model: to the tracer, the system, compiled code and logs."""

import collections
import contextlib
import csv
import ctypes
import ctypes.util
import datetime
import decimal
import hashlib
import io
import json
import logging
import math
import os
import re
import sqlite3
import sys
import tempfile
import threading
import time
import uuid
import warnings
from pathlib import Path

import torch
from safetensors import deserialize
from safetensors.torch import save
from torch import nn
from torch._subclasses.fake_tensor import FakeTensor, is_fake
from torch.compiler import is_compiling
from tqdm import tqdm

from habit import STEPS, followed, refusable


@followed
def branch_on_being_exported(script):
    script.scale(lambda self: 1.0 if torch.compiler.is_exporting() else 0.5)


@followed
def branch_on_being_compiled(script):
    script.scale(lambda self: 1.0 if is_compiling() or torch._dynamo.is_compiling() else 0.5)


@refusable(r"control flow(.|\n)*is_compiling\(\) is false", mixes_rows=True)
def eager_path_depends_on_data(script):
    script.scale(lambda self: 1.0 if is_compiling() or self.on else 0.5, on=torch.tensor(False))


@followed
def data_checked_in_eager_mode(script):
    @script.layer()
    def layer(self, h):
        if not is_compiling() and h.isnan().any():
            raise ValueError("The activations have diverged.")
        return h


@followed
def branch_on_a_type(script):
    @script.layer()
    def layer(self, h):
        return h / 2 if type(h) is torch.Tensor and type(h.sum().item()) is float else h


@followed
def branch_on_a_fake_tensor(script):
    script.layer()(lambda self, h: h if is_fake(h) or isinstance(h, FakeTensor) else h / 2)


@refusable("numpy")
def fallback_from_numpy(script):
    @script.layer()
    def layer(self, h):
        try:
            return h / len(h.detach().numpy().shape)
        except Exception:
            return h


@refusable(r"item\(\)")
def fallback_from_json(script):
    @script.layer()
    def layer(self, h):
        try:
            return h / 2 if json.dumps(h.sum().item()) else h
        except TypeError:
            return h


@followed
def forward_pass_timed(script):
    @script.layer(_seconds=0.0)
    def layer(self, h):
        began = time.perf_counter()
        h = h.tanh()
        self._seconds = time.perf_counter() - began
        print(f"{self._seconds:.3f}")
        return h

    yield 2
    assert layer._seconds >= 0


@refusable("now")
def time_of_day_read(script):
    script.scale(lambda self: 1 + datetime.datetime.now().microsecond / 1e6)


@followed
def time_of_day_read_in_a_dead_branch(script):
    script.scale(lambda self: datetime.datetime.now().second if self.debug else 0.5, debug=False)


@refusable("localtime")
def local_time_read(script):
    script.scale(lambda self: 1 + time.localtime().tm_sec / 60 + os.getpid() % 2)


@refusable("urandom")
def identifier_drawn(script):
    script.scale(lambda self: 1 + uuid.uuid4().int % 1000 / 1000)


@followed
def file_appears_and_goes(script):
    folder = Path(script.enter(tempfile.TemporaryDirectory()))
    script.scale(lambda self: 0.5 if (folder / "flag").exists() else 1.0)
    script.scale(lambda self: 1 + len(list(folder.glob("*"))) / 4)
    yield 2
    (folder / "flag").touch()
    yield 2
    (folder / "flag").unlink()


@followed
def compiled_object_edited(script):
    context = decimal.Context(prec=4)
    script.scale(lambda self: context.prec / 5)
    yield 2
    context.prec = 3


@refusable("inside")
def compiled_object_advanced(script):
    @script.layer(calls=bytearray(1))
    def layer(self, h):
        self.calls[0] += 1
        return h / self.calls[0]


@refusable("digest")
def hash_of_the_run_read(script):
    layer = script.scale(lambda self: 0.5 + self.digest.digest()[0] / 256, digest=hashlib.sha256())
    yield 2
    layer.digest.update(b"epoch")


@refusable("database")
def gain_read_from_a_database(script):
    database = script.enter(contextlib.closing(sqlite3.connect(":memory:")))
    script.scale(lambda self: 1 + database.execute("pragma user_version").fetchone()[0])
    yield 2
    database.execute("pragma user_version = 1")


@refusable("library")
def c_library_called(script):
    library = ctypes.CDLL(ctypes.util.find_library("c"))
    script.scale(lambda self: 0.5 + library.rand() % 100 / 100)


@refusable("deserialize")
def extension_called(script):
    """A compiled function that keeps state cannot be told from a pure function."""
    data = save({"gain": torch.ones(1)})
    script.scale(lambda self: len(deserialize(data)) / 2)


@refusable("source")
def open_file_read(script):
    script.scale(
        lambda self: float(self.source.readline()),
        source=io.BufferedReader(io.BytesIO(b"1\n0.5\n" * STEPS)),
    )


@refusable("notes")
def text_in_memory_read(script):
    layer = script.scale(lambda self: 1 / len(self.notes.getvalue()), notes=io.StringIO("a"))
    yield 2
    layer.notes.write("abc")


@refusable("writer")
def table_written(script):
    text = io.StringIO()
    script.scale(lambda self: self.writer.writerow([1]) and 1, writer=csv.writer(text))
    yield STEPS
    script.note("table", text.getvalue())


@followed
def harmless_objects_of_the_standard_library(script):
    lock, pattern, counts = threading.Lock(), re.compile("a+"), collections.Counter("aab")
    start = datetime.date(2020, 1, 2)

    @script.layer()
    def layer(self, h):
        with lock:
            return h * len(pattern.findall("aba")) / counts["a"] / start.day


def _note_text(script, name, text):
    """The numbers in the text are compared as numbers."""
    parts = re.split(r"(-?\d+\.\d+)", text)
    script.note(name, [float(x) if i % 2 else x for i, x in enumerate(parts)])


@followed
def progress_printed(script):
    @script.layer(calls=0)
    def layer(self, h):
        self.calls += 1
        energy = h.detach().square().mean()
        print("call", self.calls if self.calls % 3 == 0 else "", list(h.shape), energy.item())
        sys.stdout.write(f"energy {energy:.7f}, twice {2 * energy.item():.7f}\n")
        return h

    for step in range(STEPS):
        with contextlib.redirect_stdout(io.StringIO()) as output:
            yield 1
        _note_text(script, f"output {step}", output.getvalue())


@followed(mixes_rows=True)
def values_printed_in_many_ways(script):
    @script.layer()
    def layer(self, h):
        energy = h.detach().square().mean()
        print(float(energy), math.exp(energy.item()), (h > 99).any().item(), h[0].tolist())
        tqdm.write(f"energy {energy:.7f}".upper())
        return h

    output = script.enter(contextlib.redirect_stdout(io.StringIO()))
    yield 2
    _note_text(script, "output", output.getvalue())


@refusable("f-string")
def value_printed_with_a_percent_sign(script):
    script.layer()(lambda self, h: print("%.3f" % h.mean().item()) or h)  # noqa: UP031


@followed(alone=True)
def warning_given_in_each_step(script):
    @script.layer()
    def layer(self, h):
        with warnings.catch_warnings(action="ignore"):
            warnings.warn("hidden", stacklevel=1)
        warnings.warn(f"mean {h.mean():.7f}", stacklevel=1)
        return h

    caught = script.enter(warnings.catch_warnings(record=True, action="always"))
    yield 3
    texts = [str(each.message) for each in caught if each.filename == __file__]
    _note_text(script, "warnings", "\n".join(texts))


@followed
def progress_logged(script):
    logger, text = logging.getLogger(f"run {id(script)}"), io.StringIO()
    logger.addHandler(handler := logging.StreamHandler(text))
    handler.setFormatter(logging.Formatter("%(funcName)s: %(message)s"))
    logger.propagate = False

    @script.layer()
    def layer(self, h):
        logger.info("energy %.7f of %d rows", energy := h.detach().square().mean(), len(h))
        energy.zero_()
        logger.debug(f"energy {h.square().mean().item():.7f}")
        return h

    for level in (logging.INFO, logging.WARNING, logging.DEBUG):
        logger.setLevel(level)
        yield 2
    _note_text(script, "log", text.getvalue())


@followed
def progress_written_to_an_open_file(script):
    file = script.enter(tempfile.TemporaryFile("w+"))  # noqa: SIM115

    @script.layer()
    def layer(self, h):
        print(h.square().mean().item(), file=file, flush=True)
        return h

    yield STEPS
    file.seek(0)
    _note_text(script, "file", file.read())


@followed
def status_stored_as_text(script):
    @script.layer(_status="")
    def layer(self, h):
        self._status = f"energy {h.square().mean().item():.7f}"
        return h

    yield 2
    _note_text(script, "status", layer._status)


@refusable("a text", mixes_rows=True)
def branch_on_the_text_of_a_number(script):
    layer = script.scale(lambda self: 1.0 if str(self.gain.item()) == "1.0" else 0.5)
    layer.gain = nn.Buffer(torch.tensor(1.0))


@refusable("a text")
def text_with_a_value_measured(script):
    script.layer()(lambda self, h: h / len(f"mean {h.mean().item():.2f}"))


@refusable("a text")
def text_with_a_value_searched(script):
    @script.layer()
    def layer(self, h):
        line = f"mean {h.mean():.2f}"
        line = line + "!"
        return h / 2 if "." in line else h


@refusable("a text")
def text_with_a_value_truncated_by_a_function(script):
    def shortened(text):
        return text[:8]

    @script.layer(status="")
    def layer(self, h):
        self.status = shortened(f"mean {h.mean():.2f}")
        return h


@refusable("a text")
def text_with_a_value_returned_and_padded(script):
    def describe(h):
        return f"mean {h.mean():.2f}"

    @script.layer(status="")
    def layer(self, h):
        self.status = describe(h).ljust(30)
        return h


@refusable("a text")
def text_with_a_value_padded_by_percent(script):
    @script.layer(status="")
    def layer(self, h):
        self.status = "%12s" % f"{h.mean().item():.1f}"  # noqa: UP031
        return h


@refusable("a text")
def texts_with_values_sorted(script):
    @script.layer(status="")
    def layer(self, h):
        texts = [f"{h.max().item():.1f}", f"{h.min().item():.1f}"]
        self.status = min(texts)
        return h


@refusable("a text")
def text_with_a_value_joined_and_edited(script):
    @script.layer(status="")
    def layer(self, h):
        self.status = ", ".join([f"mean {h.mean():.2f}", "fine"])
        self.status = self.status.replace(".", ",")
        return h


@followed
def text_with_a_value_kept_intact(script):
    @script.layer(status="", names=("a", "b"))
    def layer(self, h):
        line = f" {self.names[0].ljust(3)} {(h > 99).any().item()} {len(h)} {h.max() > 99:>6} "
        self.status = line.strip().upper() + line.lower() if line is not None else ""
        return h
