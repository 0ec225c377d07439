"""Machine code is cached on disk, and a damaged cache changes no result."""

import pytest
import torch

from commands import needs_cuda, run
from evaluation import evaluate

pytestmark = pytest.mark.quick

X = torch.arange(6.0)


def program(op):
    return f"""func.func @main(%x: tensor<6xf32>) -> tensor<6xf32> {{
      %0 = nn.{op} %x, %x : tensor<6xf32>
      return %0 : tensor<6xf32>
    }}"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DISTOPT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def entries(cache):
    """Identifies the entries by file, so an entry that is written again counts as another entry."""
    return {path: path.stat().st_ino for path in cache.glob("llvmcache-*")}


def test_equal_kernels_are_compiled_once(cache, tmp_path):
    assert evaluate(tmp_path, program("mul"), X).result.equal(X * X)
    first = entries(cache)
    assert evaluate(tmp_path, program("mul"), X).result.equal(X * X)
    assert len(first) == 1
    assert entries(cache) == first
    assert evaluate(tmp_path, program("add"), X).result.equal(X + X)
    assert len(entries(cache)) == 2


@pytest.mark.parametrize("target", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_a_changed_model_compiles_only_its_new_kernels(cache, target, tmp_path):
    def compile_with(op):
        (tmp_path / "model.mlir").write_text(f"""
          func.func @main(%x: tensor<6xf32>, %y: tensor<9xf32>) -> (tensor<6xf32>, tensor<9xf32>) {{
            %0 = nn.{op} %x, %x : tensor<6xf32>
            %1 = nn.exp %y : tensor<9xf32>
            return %0, %1 : tensor<6xf32>, tensor<9xf32>
          }}""")
        run("dist-compile", tmp_path / "model.mlir", "--target", target, "-o", tmp_path / "bundle")
        return entries(cache).items()

    first, second = compile_with("mul"), compile_with("add")
    assert (len(first), len(second)) == (2, 3)
    assert first <= second


@pytest.mark.parametrize("kept", [0, 10, -1])
def test_a_damaged_entry_is_replaced(cache, kept, tmp_path):
    evaluate(tmp_path, program("mul"), X)
    (entry,) = entries(cache)
    intact = entry.read_bytes()
    entry.write_bytes(intact[:kept])
    assert evaluate(tmp_path, program("mul"), X).result.equal(X * X)
    assert entry.read_bytes() == intact


def test_a_folder_that_others_can_write_is_not_used(cache, tmp_path):
    cache.mkdir()
    cache.chmod(0o777)
    assert evaluate(tmp_path, program("mul"), X).result.equal(X * X)
    assert not entries(cache)


@pytest.mark.parametrize("folder", ["", "/dev/null/cache"])
def test_no_cache_is_needed(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("DISTOPT_CACHE", folder)
    assert evaluate(tmp_path, program("mul"), X).result.equal(X * X)


@needs_cuda
def test_each_architecture_has_its_own_cubin(cache, tmp_path):
    (tmp_path / "model.mlir").write_text(program("mul"))
    cubins = []
    for arch in ("sm_80", "sm_90", "sm_80"):
        options = ["--target", "cuda", "--arch", arch, "-o", tmp_path / "bundle"]
        run("dist-compile", tmp_path / "model.mlir", *options)
        (cubin,) = (tmp_path / "bundle").glob(f"kernels.*.{arch}.cubin")
        cubins.append(cubin.read_bytes())
    assert cubins[0] == cubins[2] != cubins[1]
    assert len(entries(cache)) == 2
