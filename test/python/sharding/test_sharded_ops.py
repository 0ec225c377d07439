"""Sharded ops that are easy to get wrong in silence, each with its right value."""

import math

import pytest
import torch

from commands import run
from evaluation import evaluate

pytestmark = pytest.mark.quick


def program(mesh, signature, body):
    """In a signature, `as [...]` is short for a sharding, and `trained` for a parameter's marks."""
    arguments = []
    for number, argument in enumerate(signature):
        argument, trained, _ = argument.partition(" trained")
        argument, _, sharding = argument.partition(" as ")
        attributes = [f"dist.sharding = #dist.sharding<#mesh, {sharding}>"] if sharding else []
        if trained:
            attributes += ['dist.role = "parameter"', f'dist.name = "arg{number}"']
        arguments.append(f"{argument} {{{', '.join(attributes)}}}")
    results = body.rpartition("return")[2].partition(":")[2]
    return f"""#mesh = #dist.mesh<{mesh}>
    module attributes {{dist.mesh = #mesh}} {{
      func.func @main({", ".join(arguments)}) -> ({results}) {{ {body} }}
    }}"""


@pytest.fixture
def sharded(tmp_path):
    """Runs a program, which must also equal one device's, with equal replicas."""

    def sharded(mesh, signature, body, *arguments):
        return evaluate(tmp_path, program(mesh, signature, body), *arguments, options=["--check"])

    return sharded


@pytest.fixture
def differentiated(tmp_path):
    """Like `sharded`, with the gradients of the first result as further results."""

    def differentiated(mesh, signature, body, *arguments):
        (tmp_path / "forward.mlir").write_text(program(mesh, signature, body))
        text = run("dist-opt", tmp_path / "forward.mlir", "--nn-autodiff")
        return evaluate(tmp_path, text, *arguments, options=["--check"])

    return differentiated


def floats(*values):
    return torch.tensor(values, dtype=torch.float32)


def counting(*shape):
    return torch.arange(math.prod(shape), dtype=torch.float32).reshape(shape)


class TestCounts:
    def test_a_mean_divides_by_the_global_count(self, sharded):
        body = """
          %ones = nn.constant dense<1.0> : tensor<3x4xf32>
          %count = nn.reduce sum %ones over [0, 1] : tensor<3x4xf32> -> tensor<f32>
          %sum = nn.reduce sum %x over [0, 1] : tensor<3x4xf32> -> tensor<f32>
          %mean = nn.div %sum, %count : tensor<f32>
          return %mean : tensor<f32>"""
        outcome = sharded("x = 2", ["%x: tensor<3x4xf32> as [{x}, {}]"], body, counting(3, 4))
        assert outcome.result == 5.5

    @pytest.mark.parametrize("mesh", ["x = 3", "x = 3 time"])
    def test_a_loss_divides_by_all_labels(self, sharded, mesh):
        # The rows have one label with a loss of 2, nine with 10 each, and none.
        labels = torch.tensor([[1] + [-100] * 8, [1] * 9, [-100] * 9])
        losses = floats(2, 10, 5)[:, None].expand(3, 9)
        logits = torch.stack([losses.expm1().log(), torch.zeros(3, 9)], dim=-1)
        body = """
          %rows = dist.constraint %logits to <#mesh, [{x}, {}, {}]> : tensor<3x9x2xf32>
          %ids = dist.constraint %labels to <#mesh, [{x}, {}]> : tensor<3x9xi64>
          %each = nn.cross_entropy %rows, %ids ignore -100
              : (tensor<3x9x2xf32>, tensor<3x9xi64>) -> tensor<3x9xf32>
          %sum = nn.reduce sum %each over [0, 1] : tensor<3x9xf32> -> tensor<f32>
          %none = nn.constant dense<-100> : tensor<3x9xi64>
          %counts = nn.compare ne %ids, %none : tensor<3x9xi64>
          %ones = nn.convert %counts : tensor<3x9xi1> -> tensor<3x9xf32>
          %count = nn.reduce sum %ones over [0, 1] : tensor<3x9xf32> -> tensor<f32>
          %mean = nn.div %sum, %count : tensor<f32>
          return %mean : tensor<f32>"""
        signature = ["%logits: tensor<3x9x2xf32>", "%labels: tensor<3x9xi64>"]
        assert sharded(mesh, signature, body, logits, labels).result.item() == pytest.approx(9.2)


class TestPartialValues:
    def test_a_number_is_added_to_a_sum_once(self, sharded):
        body = """
          %sum = nn.reduce sum %x over [0] : tensor<10xf32> -> tensor<f32>
          %ten = nn.constant dense<10.0> : tensor<f32>
          %r = nn.add %sum, %ten : tensor<f32>
          return %r : tensor<f32>"""
        assert sharded("x = 2", ["%x: tensor<10xf32> as [{x}]"], body, counting(10)).result == 55

    def test_a_maximum_and_a_norm_are_those_of_the_total(self, sharded):
        body = """
          %0 = nn.reduce sum %terms over [0] : tensor<2x2xf32> -> tensor<2xf32>
          %p = dist.constraint %0 to <#mesh, [{}], sum{x}> : tensor<2xf32>
          %most = nn.reduce max %p over [0] : tensor<2xf32> -> tensor<f32>
          %squares = nn.mul %p, %p : tensor<2xf32>
          %sum = nn.reduce sum %squares over [0] : tensor<2xf32> -> tensor<f32>
          %norm = nn.sqrt %sum : tensor<f32>
          return %most, %norm : tensor<f32>, tensor<f32>"""
        signature = ["%terms: tensor<2x2xf32> as [{x}, {}]"]
        assert sharded("x = 2", signature, body, floats([3, 0], [0, 4])).results == [4, 5]

    def test_a_row_matmul_gets_its_bias_once(self, sharded):
        body = """
          %0 = nn.matmul "mk,kn->mn" %a, %b : (tensor<1x2xf32>, tensor<2x1xf32>) -> tensor<1x1xf32>
          %bias = nn.constant dense<10.0> : tensor<1x1xf32>
          %r = nn.add %0, %bias : tensor<1x1xf32>
          return %r : tensor<1x1xf32>"""
        signature = ["%a: tensor<1x2xf32> as [{}, {x}]", "%b: tensor<2x1xf32> as [{x}, {}]"]
        outcome = sharded("x = 2", signature, body, torch.ones(1, 2), torch.ones(2, 1))
        assert outcome.result == 12
        assert outcome.collectives == {"all_reduce": 1}

    def test_the_gradient_of_an_all_reduce_is_not_summed_again(self, differentiated):
        body = """
          %gathered = dist.reshard %x to <#mesh, [{}]> : tensor<3xf32>
          %sum = nn.reduce sum %gathered over [0] : tensor<3xf32> -> tensor<f32>
          return %sum : tensor<f32>"""
        signature = ["%x: tensor<3xf32> as [{}], sum{x} trained"]
        outcome = differentiated("x = 2", signature, body, counting(3))
        assert outcome.tensors["gradient.arg0"].tolist() == [1, 1, 1]

    def test_partial_sums_on_two_axes_are_scattered_along_one(self, sharded):
        body = """
          %0 = nn.reduce sum %terms over [0] : tensor<4x2xf32> -> tensor<2xf32>
          %p = dist.constraint %0 to <#mesh, [{}], sum{x, y}> : tensor<2xf32>
          %r = dist.constraint %p to <#mesh, [{y}]> : tensor<2xf32>
          return %r : tensor<2xf32>"""
        terms = floats(1, 2, 3, 4)[:, None].expand(4, 2)
        signature = ["%terms: tensor<4x2xf32> as [{x, y}, {}]"]
        assert sharded("x = 2, y = 2", signature, body, terms).result.tolist() == [10, 10]

    def test_a_table_and_its_ids_are_sharded_by_one_axis(self, differentiated):
        body = """
          %rows = nn.embedding %table[%ids] : (tensor<4x1xf32>, tensor<2xi64>) -> tensor<2x1xf32>
          %sum = nn.reduce sum %rows over [0, 1] : tensor<2x1xf32> -> tensor<f32>
          return %sum : tensor<f32>"""
        signature = ["%table: tensor<4x1xf32> as [{x}, {}] trained", "%ids: tensor<2xi64> as [{x}]"]
        outcome = differentiated("x = 2", signature, body, counting(4, 1) + 1, torch.tensor([0, 3]))
        assert outcome.result == 5
        assert outcome.tensors["gradient.arg0"].flatten().tolist() == [1, 0, 0, 1]

    def test_a_gain_gets_the_gradient_of_the_global_sequence(self, differentiated):
        body = """
          %0 = nn.broadcast %gain to [1] : tensor<2xf32> -> tensor<4x2xf32>
          %1 = nn.mul %x, %0 : tensor<4x2xf32>
          %sum = nn.reduce sum %1 over [0, 1] : tensor<4x2xf32> -> tensor<f32>
          return %sum : tensor<f32>"""
        signature = ["%gain: tensor<2xf32> as [{}] trained", "%x: tensor<4x2xf32> as [{x}, {}]"]
        outcome = differentiated("x = 2", signature, body, torch.ones(2), torch.ones(4, 2))
        assert outcome.tensors["gradient.arg0"].tolist() == [4, 4]

    def test_partial_sums_of_bf16_are_reduced_in_f32(self, sharded):
        body = """
          %wide = nn.convert %two : tensor<2xbf16> -> tensor<2xf32>
          %0 = nn.reduce sum %wide over [0] : tensor<2xf32> -> tensor<f32>
          %1 = nn.reduce sum %three over [0] : tensor<3xbf16> -> tensor<bf16>
          return %0, %1 : tensor<f32>, tensor<bf16>"""
        signature = ["%two: tensor<2xbf16> as [{x}]", "%three: tensor<3xbf16> as [{x}]"]
        terms = floats(256, 1, 1).bfloat16()
        assert sharded("x = 3", signature, body, terms[:2], terms).results == [257, 258]


class TestUnevenBlocks:
    def test_flattening_moves_what_changes_rank(self, sharded):
        body = """
          %0 = nn.reshape %x : tensor<6x256xf32> -> tensor<1536xf32>
          %r = dist.constraint %0 to <#mesh, [{x}]> : tensor<1536xf32>
          return %r : tensor<1536xf32>"""
        outcome = sharded("x = 4", ["%x: tensor<6x256xf32> as [{x}, {}]"], body, counting(6, 256))
        assert torch.equal(outcome.result, counting(1536))
        # Shards of 512, 512, 512 and 0 become 384 each.
        assert outcome.report["comm_bytes"] == 4 * (128 + 256 + 384)

    def test_what_four_ranks_write_one_reads(self, sharded):
        body = "return %x : tensor<5xf32>"
        written = sharded("x = 4", ["%x: tensor<5xf32> as [{x}]"], body, counting(5)).result
        read = sharded("x = 1", ["%x: tensor<5xf32> as [{x}]"], body, written).result
        assert read.tolist() == [0, 1, 2, 3, 4]

    def test_a_rank_with_nothing_joins_a_gather(self, sharded):
        body = """
          %r = dist.constraint %x to <#mesh, [{}, {}]> : tensor<3x2xf32>
          return %r : tensor<3x2xf32>"""
        signature = ["%x: tensor<3x2xf32> as [{x, y}, {}]"]
        outcome = sharded("x = 2, y = 2", signature, body, counting(3, 2))
        assert torch.equal(outcome.result, counting(3, 2))
        assert outcome.report["comm_bytes"] == 4 * (4 + 4 + 4 + 6)

    def test_a_sharded_vocabulary_has_no_padding(self, sharded):
        body = """
          %r = nn.cross_entropy %logits, %labels ignore -100
              : (tensor<1x3xf32>, tensor<1xi64>) -> tensor<1xf32>
          return %r : tensor<1xf32>"""
        signature = ["%logits: tensor<1x3xf32> as [{}, {x}]", "%labels: tensor<1xi64>"]
        outcome = sharded("x = 2", signature, body, torch.zeros(1, 3), torch.tensor([2]))
        assert outcome.result.item() == pytest.approx(math.log(3))

    def test_eight_rows_pass_three_stages_as_3_3_and_2(self, sharded, tmp_path):
        body = """
          %0 = dist.constraint %x to <#mesh, [{mb}]> : tensor<8xf32>
          %bias = nn.broadcast %w to [] : tensor<f32> -> tensor<8xf32>
          %1 = nn.add %0, %bias : tensor<8xf32>
          dist.split_point
          %2 = nn.mul %1, %1 : tensor<8xf32>
          dist.split_point
          %3 = nn.neg %2 : tensor<8xf32>
          return %3 : tensor<8xf32>"""
        signature = ["%x: tensor<8xf32>", "%w: tensor<f32> trained"]
        outcome = sharded(
            "pp = 3 stages, mb = 3 time", signature, body, counting(8), torch.ones(())
        )
        assert torch.equal(outcome.result, -((counting(8) + 1) ** 2))
        assert outcome.report["comm_bytes"] == 2 * 4 * (3 + 3 + 2)
        middle = run("dist-opt", tmp_path / "model.mlir", "--dist-pipeline=rank=1")
        sizes = [line.split()[-1] for line in middle.splitlines() if "nn.mul" in line]
        assert sizes == ["tensor<3xf32>", "tensor<2xf32>"]
        assert "from [2]" in middle

    def test_a_reshard_brings_each_rank_only_what_it_lacks(self, sharded):
        body = """
          %r = dist.constraint %x to <#mesh, [{}, {x, y}, {}]> : tensor<16x16x16xf32>
          return %r : tensor<16x16x16xf32>"""
        signature = ["%x: tensor<16x16x16xf32> as [{y}, {}, {x}]"]
        outcome = sharded("x = 4, y = 2", signature, body, counting(16, 16, 16))
        assert torch.equal(outcome.result, counting(16, 16, 16))
        # Each of eight ranks needs 512 elements, and has 64 of them.
        assert outcome.report["comm_bytes"] == 8 * 4 * (512 - 64)


class TestFusedDims:
    def test_a_reshape_leaves_rows_where_they_are(self, tmp_path):
        body = """
          %0 = nn.reshape %x : tensor<4x4x4xf32> -> tensor<8x8xf32>
          %held = dist.to_local %0 as <#mesh, [4 * 2{x}, {}]> : tensor<8x8xf32> -> tensor<4x8xf32>
          return %held : tensor<4x8xf32>"""
        text = program("x = 2", ["%x: tensor<4x4x4xf32> as [{}, {x}, {}]"], body)
        outcome = evaluate(tmp_path, text, counting(4, 4, 4))
        assert torch.equal(outcome.result[0], counting(8, 8)[[0, 2, 4, 6]])
        assert outcome.report["comm_bytes"] == 0

    def test_each_rank_has_its_part_of_q_k_and_v(self, tmp_path):
        body = """
          %held = dist.to_local %qkv as <#mesh, [{}, 3 * 4{x}]>
              : tensor<4x12xf32> -> tensor<4x6xf32>
          %0 = nn.slice %qkv from [0, 4] by [1, 1] : tensor<4x12xf32> -> tensor<4x4xf32>
          %k = dist.constraint %0 to <#mesh, [{}, {x}]> : tensor<4x4xf32>
          return %held, %k : tensor<4x6xf32>, tensor<4x4xf32>"""
        qkv = counting(4, 12)
        text = program("x = 2", ["%qkv: tensor<4x12xf32> as [{}, 3 * 4{x}]"], body)
        outcome = evaluate(tmp_path, text, qkv)
        assert torch.equal(outcome.results[0][0], qkv[:, [0, 1, 4, 5, 8, 9]])
        assert torch.equal(outcome.results[1], qkv[:, 4:8])
        assert outcome.report["comm_bytes"] == 0

    def test_a_key_head_is_shared_by_two_ranks(self, differentiated):
        body = """
          %0 = nn.broadcast %k to [0, 2] : tensor<2x5xf32> -> tensor<2x4x5xf32>
          %1 = nn.reshape %0 : tensor<2x4x5xf32> -> tensor<8x5xf32>
          %2 = nn.matmul "hd,hd->" %q, %1 : (tensor<8x5xf32>, tensor<8x5xf32>) -> tensor<f32>
          return %2 : tensor<f32>"""
        signature = [
            "%k: tensor<2x5xf32> as [{x:(1)2}, {}] trained",
            "%q: tensor<8x5xf32> as [{x}, {}]",
        ]
        outcome = differentiated("x = 4", signature, body, torch.ones(2, 5), counting(8, 5))
        assert torch.equal(outcome.tensors["gradient.arg0"], counting(2, 4, 5).sum(1))
        # The loss is reduced over four ranks, and each head's gradient over two.
        assert outcome.report["comm_bytes"] == 4 * (2 * 3 + 2 * 2 * 5)

    def test_fused_weights_are_written_in_their_own_order(self, sharded):
        weight, body = torch.randn(12, 5), "return %w : tensor<12x5xf32>"
        written = sharded(
            "mp = 2", ["%w: tensor<12x5xf32> as [2 * 6{mp}, {}]"], body, weight
        ).result
        read = sharded("dp = 4", ["%w: tensor<12x5xf32> as [{dp}, {}]"], body, written).result
        assert torch.equal(read, weight)


class TestPositions:
    @pytest.mark.parametrize(
        ("values", "position"), [([10, 5, 3, 8], 0), ([5, 3, 8, 10], 3), ([5, 10, 10, 8], 1)]
    )
    def test_an_argmax_is_the_first_in_the_global_row(self, sharded, values, position):
        body = """
          %r = nn.argmax %x along 0 : tensor<4xf32> -> tensor<i64>
          return %r : tensor<i64>"""
        outcome = sharded("x = 2", ["%x: tensor<4xf32> as [{x}]"], body, floats(*values))
        assert outcome.result == position

    def test_a_cumulative_sum_runs_across_ranks(self, sharded):
        body = """
          %r = nn.cumsum %x along 0 : tensor<5xf32>
          return %r : tensor<5xf32>"""
        outcome = sharded("x = 3", ["%x: tensor<5xf32> as [{x}]"], body, counting(5) + 1)
        assert outcome.result.tolist() == [1, 3, 6, 10, 15]

    def test_the_top_two_are_those_of_the_global_row(self, sharded):
        body = """
          %values, %where = "chlo.top_k"(%x) <{k = 2 : i64}>
              : (tensor<6xf32>) -> (tensor<2xf32>, tensor<2xi32>)
          return %values, %where : tensor<2xf32>, tensor<2xi32>"""
        outcome = sharded("x = 2", ["%x: tensor<6xf32> as [{x}]"], body, floats(7, 1, 2, 3, 9, 8))
        assert [each.tolist() for each in outcome.results] == [[9, 8], [4, 5]]


class TestGradientNorm:
    def test_it_spans_the_stages(self, sharded):
        body = """
          %0 = nn.mul %first, %first : tensor<f32>
          dist.split_point
          %1 = nn.mul %second, %second : tensor<f32>
          %sum = nn.add %0, %1 : tensor<f32>
          %norm = nn.sqrt %sum : tensor<f32>
          %limit = nn.constant dense<1.0> : tensor<f32>
          %by = nn.max %norm, %limit : tensor<f32>
          %2 = nn.div %first, %by {dist.place = #dist.place<after>} : tensor<f32>
          %3 = nn.div %second, %by {dist.place = #dist.place<after>} : tensor<f32>
          return %2, %3 : tensor<f32>, tensor<f32>"""
        signature = ["%first: tensor<f32> trained", "%second: tensor<f32> trained"]
        outcome = sharded("pp = 2 stages", signature, body, *floats(3, 4))
        assert [each.item() for each in outcome.results] == pytest.approx([0.6, 0.8])
        assert outcome.collectives["send"] > 0

    def test_it_counts_replicas_once(self, sharded):
        body = """
          %0 = nn.mul %replicated, %replicated : tensor<1xf32>
          %1 = nn.reduce sum %0 over [0] : tensor<1xf32> -> tensor<f32>
          %2 = nn.mul %shards, %shards : tensor<2xf32>
          %3 = nn.reduce sum %2 over [0] : tensor<2xf32> -> tensor<f32>
          %sum = nn.add %1, %3 : tensor<f32>
          %norm = nn.sqrt %sum : tensor<f32>
          return %norm : tensor<f32>"""
        signature = ["%replicated: tensor<1xf32> as [{}]", "%shards: tensor<2xf32> as [{x}]"]
        assert sharded("x = 2", signature, body, floats(3), floats(4, 0)).result == 5
