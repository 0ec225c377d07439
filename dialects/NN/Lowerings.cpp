// How the ops that are not elementwise become kernels, or parts of them.

#include "distopt/Exec/KernelBuilder.h"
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

static Indices stepped(Indices at, ArrayRef<int64_t> starts,
                       ArrayRef<int64_t> steps) {
  for (auto [index, start, step] : llvm::zip(at, starts, steps))
    index = index * step + start;
  return at;
}

/// Where element `at` of a window is in the whole tensor.
static Indices inWindow(KernelBuilder &kernel, Indices at, ValueRange starts,
                        Value window, Value whole) {
  for (auto [index, start, inner, outer] :
       llvm::zip(at, starts, shapeOf(window), shapeOf(whole)))
    if (inner < outer)
      index =
          index + Index::of(exec::buildClamp(
                      kernel.body(), kernel.element(start, {}), outer - inner));
  return at;
}

//===----------------------------------------------------------------------===//
// Sources and views
//===----------------------------------------------------------------------===//

Value ConstantOp::buildElement(KernelBuilder &kernel, const Indices &at) {
  if (!getValue().isSplat())
    return kernel.load(kernel.lowering().literal(getValue()), at);
  return exec::buildConstant(
      kernel.body(), cast<TypedAttr>(getValue().getSplatValue<Attribute>()));
}

Value IotaOp::buildElement(KernelBuilder &kernel, const Indices &at) {
  return kernel.valueOf(at[getDim()]);
}

Indices ReshapeOp::mapToOperand(KernelBuilder &kernel, const Indices &at) {
  // Runs of dims with equal products are mapped one by one, so that merging
  // dims, which needs no division, does not depend on splitting others.
  ArrayRef<int64_t> from = getType().getShape();
  ArrayRef<int64_t> to = getInput().getType().getShape();
  ArrayRef<Index> rest = at;
  Indices mapped;
  while (!to.empty()) {
    size_t numFrom = 0, numTo = 1;
    for (int64_t have = 1, want = to[0]; have != want;) {
      if (have < want)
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

Indices TransposeOp::mapToOperand(KernelBuilder &, const Indices &at) {
  Indices mapped(at.size());
  for (auto [index, dim] : llvm::zip(at, getPermutation()))
    mapped[dim] = index;
  return mapped;
}

Indices BroadcastOp::mapToOperand(KernelBuilder &, const Indices &at) {
  return pick(at, getDims());
}

Indices SliceOp::mapToOperand(KernelBuilder &, const Indices &at) {
  return stepped(at, getStarts(), getSteps());
}

Indices DynamicSliceOp::mapToOperand(KernelBuilder &kernel, const Indices &at) {
  return inWindow(kernel, at, getStarts(), getResult(), getInput());
}

//===----------------------------------------------------------------------===//
// Assembling
//===----------------------------------------------------------------------===//

/// Stores each element of `part` into `whole`, at the position that `place`
/// gives. One kernel for each part keeps conditions out of the inner loops.
static void
storePart(Lowering &lowering, Buffer whole, Value part,
          function_ref<Indices(KernelBuilder &, const Indices &)> place) {
  KernelBuilder kernel(lowering);
  Indices at = kernel.addLoops(shapeOf(part));
  Value element = kernel.element(part, at);
  kernel.store(whole, place(kernel, at), element);
  kernel.launch();
}

bool PadOp::fusesOperand(unsigned) { return true; }

void PadOp::lower(Lowering &lowering) {
  Buffer result = lowering.define(getResult());
  lowering.fill(result, getValue());
  storePart(lowering, result, getInput(),
            [&](KernelBuilder &, const Indices &at) {
              return stepped(at, getStarts(), getSteps());
            });
}

bool UpdateSliceOp::fusesOperand(unsigned) { return true; }

void UpdateSliceOp::lower(Lowering &lowering) {
  storePart(lowering, lowering.defineFrom(getResult(), getInput()), getUpdate(),
            [&](KernelBuilder &kernel, const Indices &at) {
              return inWindow(kernel, at, getStarts(), getUpdate(), getInput());
            });
}

bool ConcatOp::fusesOperand(unsigned) { return true; }

void ConcatOp::lower(Lowering &lowering) {
  Buffer result = lowering.define(getResult());
  Shape starts(getType().getRank(), 0), steps(starts.size(), 1);
  for (Value input : getInputs()) {
    storePart(lowering, result, input, [&](KernelBuilder &, const Indices &at) {
      return stepped(at, starts, steps);
    });
    starts[getDim()] += shapeOf(input)[getDim()];
  }
}

//===----------------------------------------------------------------------===//
// Reducing
//===----------------------------------------------------------------------===//

bool ReduceOp::fusesOperand(unsigned) { return true; }

void ReduceOp::lower(Lowering &lowering) {
  lowering.defineWide(getResult(), [&](Buffer result) {
    KernelBuilder kernel(lowering);
    Indices at = kernel.addLoops(shapeOf(getInput()), getDims());
    kernel.reduce(result, pick(at, otherDims(std::ssize(at), getDims())),
                  kernel.element(getInput(), at), getReduction());
    kernel.launch();
  });
}

bool CumsumOp::fusesOperand(unsigned) { return true; }

void CumsumOp::lower(Lowering &lowering) {
  lowering.defineWide(getResult(), [&](Buffer result) {
    KernelBuilder kernel(lowering);
    ImplicitLocOpBuilder &body = kernel.body();
    int64_t dim = getDim();
    Indices at = kernel.addLoops(getType().getShape(), dim), before = at;
    Value element = kernel.element(getInput(), at);
    Value previous = kernel.valueOf(at[dim] + -1);
    Value clamped = exec::buildClamp(body, previous, getType().getDimSize(dim));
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

} // namespace distopt::nn
