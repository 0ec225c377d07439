"""Programs in `linalg` on tensors, against PyTorch, on meshes that shard them unevenly."""

import pytest
import torch
from torch.nn import functional

from evaluation import evaluate
from linalg_programs import BACKENDS, SHARDINGS, checker, kernel_checker

pytestmark = pytest.mark.quick


@pytest.fixture(params=SHARDINGS)
def check(request, tmp_path):
    """Compares a body's named values with tensors, under each way to shard its arguments."""
    return checker(tmp_path, SHARDINGS[request.param])


def test_a_matmul_counts_its_initial_value_once(check):
    a, b, c = torch.randn(5, 7), torch.randn(7, 4), torch.randn(5, 4)
    body = "%r = linalg.matmul ins(%a, %b : !a, !b) outs(%c : !c) -> !r"
    check(body, {"a": a, "b": b, "c": c}, r=a @ b + c)


def test_named_contractions(check):
    a, b, v = torch.randn(2, 5, 7), torch.randn(2, 7, 4), torch.randn(7)
    body = """
      %zero = arith.constant 0.0 : f32
      %0 = tensor.empty() : !batched
      %1 = linalg.fill ins(%zero : f32) outs(%0 : !batched) -> !batched
      %batched = linalg.batch_matmul ins(%a, %b : !a, !b) outs(%1 : !batched) -> !batched
      %2 = arith.constant dense<1.0> : !summed
      %summed = linalg.batch_reduce_matmul ins(%a, %b : !a, !b) outs(%2 : !summed) -> !summed
      %3 = arith.constant dense<0.0> : !dot
      %dot = linalg.dot ins(%v, %v : !v, !v) outs(%3 : !dot) -> !dot
    """
    check(body, {"a": a, "b": b, "v": v}, batched=a @ b, summed=(a @ b).sum(0) + 1, dot=v @ v)


def test_a_quantized_matmul(check):
    a, b = (torch.randint(-128, 128, shape, dtype=torch.int8) for shape in [(5, 7), (7, 4)])
    body = """
      %za = arith.constant 3 : i32
      %zb = arith.constant -5 : i32
      %0 = arith.constant dense<0> : !r
      %r = linalg.quantized_matmul ins(%a, %b, %za, %zb : !a, !b, i32, i32) outs(%0 : !r) -> !r
    """
    check(body, {"a": a, "b": b}, r=(a.int() - 3) @ (b.int() + 5))


def test_sums_of_16_bit_floats_are_kept_in_f32(check):
    a, b = torch.ones(2, 700, dtype=torch.bfloat16), torch.ones(700, 2, dtype=torch.bfloat16)
    body = """
      %0 = arith.constant dense<0.0> : !narrow
      %narrow = linalg.matmul ins(%a, %b : !a, !b) outs(%0 : !narrow) -> !narrow
      %1 = arith.constant dense<0.0> : !wide
      %wide = linalg.matmul ins(%a, %b : !a, !b) outs(%1 : !wide) -> !wide
      %2 = arith.constant dense<4.0> : !sums
      %sums = linalg.reduce {arith.addf} ins(%a : !a) outs(%2 : !sums) dimensions = [1]
    """
    wide = torch.full((2, 2), 700.0)
    check(body, {"a": a, "b": b}, narrow=wide.bfloat16(), wide=wide, sums=(wide[0] + 4).bfloat16())


def test_reductions_of_negative_numbers(check):
    x, start = -1 - torch.rand(5, 7), -1 - torch.rand(5)
    combiners = {"sum": "addf", "most": "maximumf", "least": "minimumf", "product": "mulf"}
    body = "\n".join(
        f"%{name} = linalg.reduce {{arith.{op}}} ins(%x : !x) outs(%s : !s) dimensions = [1]"
        for name, op in combiners.items()
    )
    check(
        body,
        {"x": x, "s": start},
        sum=x.sum(1) + start,
        most=x.amax(1).maximum(start),
        least=x.amin(1).minimum(start),
        product=x.prod(1) * start,
    )


def test_any_and_all(check):
    x = torch.ones(5, 7).triu(3).bool()
    x[0] = True
    body = """
      %no = arith.constant dense<false> : !any
      %yes = arith.constant dense<true> : !all
      %any = linalg.reduce {arith.ori} ins(%x : !x) outs(%no : !any) dimensions = [1]
      %all = linalg.reduce {arith.andi} ins(%x : !x) outs(%yes : !all) dimensions = [1]
    """
    check(body, {"x": x}, any=x.any(1), all=x.all(1))


def test_results_that_stand_alone(check):
    x = torch.randn(5, 7)
    body = """
      %0 = tensor.empty() : !x
      %1 = arith.constant dense<1.0> : !rows
      %2 = arith.constant dense<0.5> : !columns
      %3:3 = linalg.generic "ij->ij,i,j" ins(%x : !x) outs(%0, %1, %2 : !x, !rows, !columns) {
      ^bb0(%in: f32, %unused: f32, %sum: f32, %most: f32):
        %e = math.exp %in : f32
        %s = arith.addf %e, %sum : f32
        %m = arith.maximumf %most, %in : f32
        linalg.yield %e, %s, %m : f32, f32, f32
      } -> (!x, !rows, !columns)
      %powers = tensor.cast %3#0 : !x to !x
      %rows = tensor.cast %3#1 : !rows to !rows
      %columns = tensor.cast %3#2 : !columns to !columns
    """
    check(body, {"x": x}, powers=x.exp(), rows=x.exp().sum(1) + 1, columns=x.amax(0).clamp(min=0.5))


ARGMAX = """
  %0 = arith.constant dense<0xFF800000> : !most
  %1 = arith.constant dense<0> : !where
  %most, %where = linalg.generic "ij->i,i" ins(%x : !x) outs(%0, %1 : !most, !where) {
  ^bb0(%in: f32, %best: f32, %at: i64):
    %j = linalg.index 1 : index
    %here = arith.index_cast %j : index to i64
    %m = arith.maximumf %in, %best : f32
    %better = arith.cmpf ogt, %in, %best : f32
    %w = arith.select %better, %here, %at : i64
    linalg.yield %m, %w : f32, i64
  } -> (!most, !where)
"""


def test_an_argmax_finds_the_first_of_a_tie(check):
    x = torch.randint(3, (5, 7)).float()
    check(ARGMAX, {"x": x}, most=x.amax(1), where=x.argmax(1))


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_argmax_on_each_back_end(tmp_path, backend):
    x = torch.randint(3, (5, 7)).float()
    kernel_checker(tmp_path, backend)(ARGMAX, {"x": x}, most=x.amax(1), where=x.argmax(1))


def test_indices_are_those_of_the_global_tensor(check):
    x = torch.randn(5, 7)
    body = """
      %0 = arith.constant dense<0.0> : !sums
      %1 = tensor.empty() : !x
      %c = arith.constant 0.0 : f32
      %lower, %sums = linalg.generic "ij->ij,i" ins(%x : !x) outs(%1, %0 : !x, !sums) {
      ^bb0(%in: f32, %unused: f32, %sum: f32):
        %i = linalg.index 0 : index
        %j = linalg.index 1 : index
        %below = arith.cmpi sge, %i, %j : index
        %kept = arith.select %below, %in, %c : f32
        %k = affine.apply affine_map<(j) -> (j floordiv 2 + 1)>(%j)
        %n = arith.index_cast %k : index to i32
        %weight = arith.sitofp %n : i32 to f32
        %term = arith.mulf %in, %weight : f32
        %s = arith.addf %sum, %term : f32
        linalg.yield %kept, %s : f32, f32
      } -> (!x, !sums)
    """
    check(body, {"x": x}, lower=x.tril(), sums=x @ (torch.arange(7) // 2 + 1.0))


def test_a_layer_norm_with_dims_of_size_one(check):
    x = torch.randn(5, 7)
    body = """
      %n = arith.constant 7.0 : f32
      %0 = arith.constant dense<0.0> : tensor<5x1xf32>
      %sum = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>,
          affine_map<(i, j) -> (i, 0)>], iterator_types = ["parallel", "reduction"]}
          ins(%x : !x) outs(%0 : tensor<5x1xf32>) {
      ^bb0(%in: f32, %sofar: f32):
        %s = arith.addf %in, %sofar : f32
        linalg.yield %s : f32
      } -> tensor<5x1xf32>
      %r = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, 0)>,
          affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
          ins(%sum : tensor<5x1xf32>) outs(%x : !x) {
      ^bb0(%total: f32, %in: f32):
        %mean = arith.divf %total, %n : f32
        %d = arith.subf %in, %mean : f32
        linalg.yield %d : f32
      } -> !r
    """
    check(body, {"x": x}, r=x - x.mean(1, keepdim=True))


def test_elementwise_ops_and_views(check):
    x, y, v = torch.randn(5, 7), torch.randn(7, 5), torch.randn(7)
    body = """
      %e = tensor.empty() : !x
      %0 = linalg.transpose ins(%y : !y) outs(%e : !x) permutation = [1, 0]
      %1 = linalg.broadcast ins(%v : !v) outs(%e : !x) dimensions = [0]
      %2 = linalg.add ins(%0, %1 : !x, !x) outs(%e : !x) -> !x
      %3 = linalg.map {arith.mulf} ins(%2, %x : !x, !x) outs(%e : !x)
      %4 = linalg.elementwise kind=#linalg.elementwise_kind<tanh> ins(%3 : !x) outs(%e : !x) -> !x
      %5 = arith.cmpf ugt, %4, %x : !x
      %6 = math.absf %x : !x
      %7 = arith.select %5, %4, %6 : tensor<5x7xi1>, !x
      %r = linalg.softmax dimension(1) ins(%7 : !x) outs(%e : !x) -> !r
    """
    t = ((y.T + v) * x).tanh()
    check(body, {"x": x, "y": y, "v": v}, r=torch.where(t > x, t, x.abs()).softmax(1))


def test_convolutions(check):
    x, w, d = torch.randn(3, 5, 8, 7), torch.randn(4, 5, 3, 2), torch.randn(5, 3, 3)
    body = """
      %zero = arith.constant 0.0 : f32
      %padded = tensor.pad %x low[0, 0, 1, 1] high[0, 0, 1, 1] {
      ^bb0(%n: index, %c: index, %h: index, %v: index):
        tensor.yield %zero : f32
      } : !x to tensor<3x5x10x9xf32>
      %0 = arith.constant dense<1.0> : !full
      %full = linalg.conv_2d_nchw_fchw {strides = dense<[2, 1]> : vector<2xi64>,
          dilations = dense<[1, 2]> : vector<2xi64>}
          ins(%padded, %w : tensor<3x5x10x9xf32>, !w) outs(%0 : !full) -> !full
      %1 = arith.constant dense<0.0> : !each
      %each = linalg.depthwise_conv_2d_nchw_chw ins(%x, %d : !x, !d) outs(%1 : !each) -> !each
    """
    check(
        body,
        {"x": x, "w": w, "d": d},
        full=functional.conv2d(x, w, stride=(2, 1), dilation=(1, 2), padding=1) + 1,
        each=functional.conv2d(x, d[:, None], groups=5),
    )


def test_pooling(check):
    x = -torch.rand(3, 5, 7, 8)
    body = """
      %window = tensor.empty() : tensor<3x2xf32>
      %0 = arith.constant dense<0xFF800000> : !most
      %most = linalg.pooling_nchw_max {strides = dense<2> : vector<2xi64>}
          ins(%x, %window : !x, tensor<3x2xf32>) outs(%0 : !most) -> !most
      %1 = arith.constant dense<0.0> : !sum
      %sum = linalg.pooling_nchw_sum ins(%x, %window : !x, tensor<3x2xf32>) outs(%1 : !sum) -> !sum
    """
    sums = functional.avg_pool2d(x, (3, 2), stride=1, divisor_override=1)
    check(body, {"x": x}, most=functional.max_pool2d(x, (3, 2), stride=2), sum=sums)


def test_maps_that_are_not_permutations(check):
    x, start = torch.randn(5, 5), torch.randn(9)
    body = """
      %0 = arith.constant dense<0.0> : !trace
      %trace = linalg.generic "ii->" ins(%x : !x) outs(%0 : !trace) {
      ^bb0(%in: f32, %sofar: f32):
        %i = linalg.index 0 : index
        %n = arith.index_cast %i : index to i32
        %weight = arith.sitofp %n : i32 to f32
        %term = arith.mulf %in, %weight : f32
        %s = arith.addf %term, %sofar : f32
        linalg.yield %s : f32
      } -> !trace
      %diagonals = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>,
          affine_map<(i, j) -> (i + j)>], iterator_types = ["reduction", "reduction"]}
          ins(%x : !x) outs(%start : !start) {
      ^bb0(%in: f32, %sofar: f32):
        %s = arith.addf %in, %sofar : f32
        linalg.yield %s : f32
      } -> !start
      %1 = tensor.empty() : !picked
      %picked = linalg.generic {indexing_maps = [
          affine_map<(i, j) -> (i, j floordiv 2 + j mod 2)>, affine_map<(i, j) -> (j, i)>],
          iterator_types = ["parallel", "parallel"]} ins(%x : !x) outs(%1 : !picked) {
      ^bb0(%in: f32, %unused: f32):
        %i = linalg.index 0 : index
        %n = arith.index_cast %i : index to i32
        %row = arith.sitofp %n : i32 to f32
        %s = arith.addf %in, %row : f32
        linalg.yield %s : f32
      } -> !picked
    """
    positions = (torch.arange(5)[:, None] + torch.arange(5)).flatten()
    check(
        body,
        {"x": x, "start": start},
        trace=x.diagonal() @ torch.arange(5.0),
        diagonals=start.index_add(0, positions, x.flatten()),
        picked=x[:, [0, 1, 1, 2, 2, 3, 3, 4]].T + torch.arange(5),
    )


def test_an_embedding_as_torch_mlir_writes_it(check):
    table, ids = torch.randn(11, 4), torch.randint(11, (3, 5))
    body = """
      %c0 = arith.constant 0 : index
      %rows = tensor.dim %table, %c0 : !table
      %0 = tensor.empty() : !r
      %r = linalg.generic "bs->bsh" ins(%ids : !ids) outs(%0 : !r) {
      ^bb0(%id: i64, %unused: f32):
        %row = arith.index_cast %id : i64 to index
        %h = linalg.index 2 : index
        %fits = arith.cmpi slt, %row, %rows : index
        cf.assert %fits, "index must be smaller than dim size"
        %e = tensor.extract %table[%row, %h] : !table
        linalg.yield %e : f32
      } -> !r
    """
    check(body, {"table": table, "ids": ids}, r=table[ids])


def test_scalars_between_tensors(check):
    x, at = torch.randn(5, 7), torch.tensor(2)
    body = """
      %c4 = arith.constant 4 : index
      %0 = tensor.extract %at[] : !at
      %i = arith.index_cast %0 : i64 to index
      %1 = tensor.extract %x[%i, %c4] : !x
      %2 = math.exp %1 : f32
      %e = tensor.empty() : !filled
      %filled = linalg.fill ins(%2 : f32) outs(%e : !filled) -> !filled
      %repeated = tensor.splat %1 : !repeated
      %pair = tensor.from_elements %1, %2 : !pair
      %changed = tensor.insert %2 into %x[%c4, %i] : !x
      %row = tensor.extract_slice %x[%i, 1] [1, 6] [1, 1] : !x to !row
      %moved = tensor.insert_slice %row into %x[%c4, 0] [1, 6] [1, 1] : !row into !x
    """
    element, changed, moved = x[2, 4], x.clone(), x.clone()
    changed[4, 2], moved[4, :6] = element.exp(), x[2, 1:]
    check(
        body,
        {"x": x, "at": at},
        filled=element.exp().expand(3),
        repeated=element.expand(2, 2),
        pair=torch.stack([element, element.exp()]),
        changed=changed,
        row=x[2, 1:],
        moved=moved,
    )


def test_shape_ops(check):
    x = torch.randn(6, 7)
    body = """
      %0 = tensor.expand_shape %x [[0, 1], [2]] output_shape [2, 3, 7] : !x into tensor<2x3x7xf32>
      %flat = tensor.collapse_shape %0 [[0], [1, 2]] : tensor<2x3x7xf32> into !flat
      %part = tensor.extract_slice %x[1, 0] [3, 3] [2, 3] : !x to !part
      %put = tensor.insert_slice %part into %x[0, 1] [3, 3] [1, 2] : !part into !x
      %joined = tensor.concat dim(1) %x, %put : (!x, !x) -> !joined
      %padded = tensor.pad %x low[2, 0] high[0, 0] {
      ^bb0(%i: index, %j: index):
        %c0 = arith.constant 0 : index
        %edge = tensor.extract %x[%c0, %j] : !x
        tensor.yield %edge : f32
      } : !x to !padded
      %steps = tensor.generate {
      ^bb0(%i: index):
        %n = arith.index_cast %i : index to i32
        tensor.yield %n : i32
      } : !steps
    """
    put = x.clone()
    put[:3, 1::2] = x[1::2, ::3]
    check(
        body,
        {"x": x},
        flat=x.reshape(2, 21),
        part=x[1::2, ::3],
        joined=torch.cat([x, put], 1),
        padded=x[[0, 0, 0, 1, 2, 3, 4, 5]],
        steps=torch.arange(5, dtype=torch.int32),
    )


def test_empty_tensors(check):
    a, b, c = torch.randn(5, 0), torch.randn(0, 4), torch.randn(5, 4)
    body = """
      %r = linalg.matmul ins(%a, %b : !a, !b) outs(%c : !c) -> !r
      %none = math.exp %a : !a
    """
    check(body, {"a": a, "b": b, "c": c}, r=c, none=a)


def test_constants_in_resources(tmp_path):
    text = """func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
      %w = arith.constant dense_resource<weights> : tensor<2xf32>
      %0 = arith.mulf %x, %w : tensor<2xf32>
      return %0 : tensor<2xf32>
    }
    {-# dialect_resources: {builtin: {weights: "0x040000000000004000004040"}} #-}"""
    assert evaluate(tmp_path, text, torch.tensor([1.0, 10.0])).result.tolist() == [2, 30]
