// How the ops that are not elementwise become kernels, or parts of them.

#include "ExternalModels.h"
#include "distopt/Exec/Scalars.h"
#include "distopt/NN/Expr.h"

using namespace mlir;
using distopt::dist::shapeOf;
using distopt::exec::Buffer;
using distopt::exec::Index;
using distopt::exec::Indices;
using distopt::exec::KernelBuilder;
using distopt::exec::Lowering;

namespace distopt::nn {

static Indices pick(const Indices &at, ArrayRef<int64_t> dims) {
  Indices picked;
  for (int64_t dim : dims)
    picked.push_back(at[dim]);
  return picked;
}

static Indices stepped(Indices at, ArrayRef<Size> starts,
                       ArrayRef<int64_t> steps) {
  for (auto [index, start, step] : llvm::zip(at, starts, steps))
    index = index * step + start;
  return at;
}

/// Returns the position in `full` of the element `at` of a window into it.
static Indices inWindow(KernelBuilder &kernel, Indices at, ValueRange starts,
                        Value window, Value full) {
  for (auto [index, start, inner, outer] :
       llvm::zip(at, starts, shapeOf(window), shapeOf(full)))
    if (inner != outer)
      index =
          index + Index::of(exec::buildClamp(
                      kernel.body(), kernel.element(start, {}), outer - inner));
  return at;
}

//===----------------------------------------------------------------------===//
// Sources and views
//===----------------------------------------------------------------------===//

static Value elementOf(ConstantOp op, KernelBuilder &kernel,
                       const Indices &at) {
  if (!op.getValue().isSplat())
    return kernel.load(kernel.lowering().literal(op.getValue()), at);
  return exec::buildConstant(
      kernel.body(), cast<TypedAttr>(op.getValue().getSplatValue<Attribute>()));
}

static Value elementOf(IotaOp op, KernelBuilder &kernel, const Indices &at) {
  return kernel.valueOf(at[op.getDim()]);
}

static Value elementOf(NamedSizeOp op, KernelBuilder &kernel, const Indices &) {
  return exec::buildInteger(kernel.body(), op.getSize());
}

static Value elementOf(SizeOp op, KernelBuilder &kernel, const Indices &) {
  return exec::buildInteger(kernel.body(), shapeOf(op.getInput())[op.getDim()]);
}

static Value elementOf(WindowsOp op, KernelBuilder &kernel, const Indices &at) {
  ImplicitLocOpBuilder &body = kernel.body();
  Sizes shape = shapeOf(op.getResult());
  Indices from;
  Value isInside = exec::buildConstant(body, body.getI1Type(), 1);
  for (auto [dim, map] : llvm::enumerate(op.getIndexMap())) {
    Index &index = from.emplace_back(at[dim]);
    if (!map.window)
      continue;
    index = index * map.step + at[*map.window] * map.spacing + map.start;
    Size last = map.start + (shape[dim] - 1) * map.step +
                (shape[*map.window] - 1) * map.spacing;
    if (map.start >= 0 && isKnownLess(last, map.size))
      continue;
    Value position = kernel.valueOf(index);
    index = Index::of(exec::buildClamp(body, position, map.size - 1));
    Value fits =
        arith::CmpIOp::create(body, arith::CmpIPredicate::ult, position,
                              exec::buildInteger(body, map.size));
    isInside = body.createOrFold<arith::AndIOp>(fits, isInside);
  }
  return body.createOrFold<arith::SelectOp>(
      isInside, kernel.element(op.getInput(), from),
      exec::buildConstant(body, op.getValue()));
}

static bool sharesMemory(ReshapeOp) { return true; }

static Indices operandIndices(ReshapeOp op, KernelBuilder &kernel,
                              const Indices &at) {
  // Runs of dims with equal products are mapped one by one, so that merging
  // dims, which needs no division, does not depend on splitting others.
  Sizes own = shapeOf(op), ofInput = shapeOf(op.getInput());
  ArrayRef<Size> from = own, to = ofInput;
  ArrayRef<Index> rest = at;
  Indices mapped;
  while (!to.empty()) {
    size_t numFrom = 0, numTo = 1;
    for (Size have = 1, want = to[0]; have != want;) {
      if (numTo == to.size() ||
          (numFrom < from.size() && have.magnitude() < want.magnitude()))
        have *= from[numFrom++];
      else
        want *= to[numTo++];
    }
    Index flat = flatten(rest.take_front(numFrom), from.take_front(numFrom));
    mapped.append(kernel.unflatten(flat, to.take_front(numTo)));
    rest = rest.drop_front(numFrom);
    from = from.drop_front(numFrom);
    to = to.drop_front(numTo);
  }
  return mapped;
}

static Indices operandIndices(TransposeOp op, KernelBuilder &,
                              const Indices &at) {
  Indices mapped(at.size());
  for (auto [index, dim] : llvm::zip(at, op.getPermutation()))
    mapped[dim] = index;
  return mapped;
}

static Indices operandIndices(BroadcastOp op, KernelBuilder &,
                              const Indices &at) {
  return pick(at, op.getDims());
}

static Indices operandIndices(SliceOp op, KernelBuilder &, const Indices &at) {
  return stepped(at, op.getStarts(), op.getSteps());
}

static Indices operandIndices(DynamicSliceOp op, KernelBuilder &kernel,
                              const Indices &at) {
  return inWindow(kernel, at, op.getStarts(), op.getResult(), op.getInput());
}

//===----------------------------------------------------------------------===//
// Assembling
//===----------------------------------------------------------------------===//

/// Stores each element of `part` into `full`, at the position that `place`
/// gives. One kernel for each part keeps conditions out of the inner loops.
static void
storePart(Lowering &lowering, Buffer full, Value part,
          function_ref<Indices(KernelBuilder &, const Indices &)> place) {
  KernelBuilder kernel(lowering);
  Indices at = kernel.addLoops(shapeOf(part));
  Value element = kernel.element(part, at);
  kernel.store(full, place(kernel, at), element);
  kernel.launch();
}

static bool fuses(PadOp, unsigned) { return true; }

static void lowerOp(PadOp op, Lowering &lowering) {
  Buffer result = lowering.define(op.getResult());
  lowering.fill(result, op.getValue());
  storePart(lowering, result, op.getInput(),
            [&](KernelBuilder &, const Indices &at) {
              return stepped(at, op.getStarts(), op.getSteps());
            });
}

static bool fuses(UpdateSliceOp, unsigned) { return true; }

static void lowerOp(UpdateSliceOp op, Lowering &lowering) {
  storePart(lowering, lowering.defineFrom(op.getResult(), op.getInput()),
            op.getUpdate(), [&](KernelBuilder &kernel, const Indices &at) {
              return inWindow(kernel, at, op.getStarts(), op.getUpdate(),
                              op.getInput());
            });
}

static bool fuses(ConcatOp, unsigned) { return true; }

static void lowerOp(ConcatOp op, Lowering &lowering) {
  Buffer result = lowering.define(op.getResult());
  Sizes starts(op.getType().getRank(), 0);
  Shape steps(starts.size(), 1);
  for (Value input : op.getInputs()) {
    storePart(lowering, result, input, [&](KernelBuilder &, const Indices &at) {
      return stepped(at, starts, steps);
    });
    starts[op.getDim()] += shapeOf(input)[op.getDim()];
  }
}

//===----------------------------------------------------------------------===//
// Reducing
//===----------------------------------------------------------------------===//

static bool fuses(ReduceOp, unsigned) { return true; }

static void lowerOp(ReduceOp op, Lowering &lowering) {
  lowering.defineWide(op.getResult(), [&](Buffer result) {
    KernelBuilder kernel(lowering);
    Indices at = kernel.addLoops(shapeOf(op.getInput()), op.getDims());
    kernel.reduce(result, pick(at, otherDims(std::ssize(at), op.getDims())),
                  kernel.element(op.getInput(), at), op.getReduction());
    kernel.launch();
  });
}

static bool fuses(CumsumOp, unsigned) { return true; }

static void lowerOp(CumsumOp op, Lowering &lowering) {
  lowering.defineWide(op.getResult(), [&](Buffer result) {
    KernelBuilder kernel(lowering);
    ImplicitLocOpBuilder &body = kernel.body();
    int64_t dim = op.getDim();
    Indices at = kernel.addLoops(shapeOf(op), dim), before = at;
    Value element = kernel.element(op.getInput(), at);
    Value previous = kernel.valueOf(at[dim] + -1);
    Value clamped = exec::buildClamp(body, previous, shapeOf(op)[dim]);
    before[dim] = Index::of(clamped);
    Value sum = exec::buildCombine(body, Reduction::Sum,
                                   kernel.loadInOrder(result, before), element);
    Value isLater = arith::CmpIOp::create(body, arith::CmpIPredicate::eq,
                                          previous, clamped);
    kernel.storeInOrder(result, at,
                        arith::SelectOp::create(body, isLater, sum, element));
    kernel.launch();
  });
}

void attachShapeOps(MLIRContext &context) {
  exec::attach<exec::AsElements, ConstantOp, IotaOp, SizeOp, NamedSizeOp,
               WindowsOp>(context);
  exec::attach<exec::AsView, ReshapeOp, TransposeOp, BroadcastOp, SliceOp,
               DynamicSliceOp>(context);
  exec::attach<exec::AsBuffers, PadOp, UpdateSliceOp, ConcatOp, ReduceOp,
               CumsumOp>(context);
}

} // namespace distopt::nn
