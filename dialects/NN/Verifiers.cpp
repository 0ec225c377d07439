#include "Sizes.h"
#include "distopt/NN/EinsumSpec.h"
#include "distopt/NN/ElementTypes.h"
#include "distopt/NN/Expr.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using distopt::dist::shapeOf;

namespace distopt::nn {

static LogicalResult requireShape(Operation *op, StringRef what, Value value,
                                  const Sizes &expected) {
  if (shapeOf(value) == expected)
    return success();
  return op->emitOpError() << "needs " << what << " of shape "
                           << toString(expected) << ", not "
                           << toString(shapeOf(value));
}

static LogicalResult requireResult(Operation *op, const Sizes &expected) {
  return requireShape(op, "a result", op->getResult(0), expected);
}

static LogicalResult requireDims(Operation *op, ArrayRef<int64_t> dims,
                                 Value tensor) {
  int64_t rank = std::ssize(shapeOf(tensor)), previous = -1;
  for (int64_t dim : dims) {
    if (dim <= previous || dim >= rank)
      return op->emitOpError("needs ascending dims of a tensor of rank ")
             << rank << ", not " << toString(dims);
    previous = dim;
  }
  return success();
}

static Sizes pick(const Sizes &shape, ArrayRef<int64_t> dims) {
  Sizes picked;
  for (int64_t dim : dims)
    picked.push_back(shape[dim]);
  return picked;
}

static LogicalResult requireReduced(Operation *op, ArrayRef<int64_t> dims) {
  Sizes input = shapeOf(op->getOperand(0));
  if (failed(requireDims(op, dims, op->getOperand(0))))
    return failure();
  return requireResult(op, pick(input, otherDims(std::ssize(input), dims)));
}

//===----------------------------------------------------------------------===//
// Shape ops
//===----------------------------------------------------------------------===//

LogicalResult ConstantOp::verify() {
  if (!isa<DenseIntOrFPElementsAttr>(getValue()))
    return emitOpError("needs a dense<...> value");
  if (getValue().getType() != getType() &&
      (dist::shapeOf(getType()).isStatic() ||
       getValue().getType() != dist::withShape(getType(), {})))
    return emitOpError("needs a value of its own type, or a scalar to repeat "
                       "to a shape with formulas");
  return success();
}

LogicalResult IotaOp::verify() {
  return requireDims(*this, getDim(), getResult());
}

LogicalResult ReshapeOp::verify() {
  if (hasDynamicDim(getInput()) != hasDynamicDim(getResult()))
    return emitOpError("needs dynamic dims on both sides, or on neither");
  if (!hasDynamicDim(getInput()) &&
      product(shapeOf(getInput())) != product(shapeOf(getResult())))
    return emitOpError("cannot change the number of elements");
  return success();
}

LogicalResult TransposeOp::verify() {
  Sizes input = shapeOf(getInput());
  if (!std::ranges::is_permutation(getPermutation(),
                                   otherDims(std::ssize(input), {})))
    return emitOpError("needs a permutation of the input's dims");
  return requireResult(*this, pick(input, getPermutation()));
}

LogicalResult BroadcastOp::verify() {
  if (failed(requireDims(*this, getDims(), getResult())))
    return failure();
  return requireShape(*this, "an input", getInput(),
                      pick(shapeOf(getResult()), getDims()));
}

static LogicalResult requireInside(Operation *op, Value part, Value container,
                                   ArrayRef<Size> starts,
                                   ArrayRef<int64_t> steps) {
  Sizes inner = shapeOf(part), outer = shapeOf(container);
  if (!llvm::all_equal(
          {inner.size(), outer.size(), starts.size(), steps.size()}))
    return op->emitOpError(
        "needs one rank, and a start and a step for each dim");
  for (size_t dim = 0; dim < outer.size(); ++dim) {
    Size first = starts[dim], last = first + (inner[dim] - 1) * steps[dim];
    if (dist::isDynamic(op, inner[dim])) {
      if (inner[dim] != outer[dim] || first != 0 || steps[dim] != 1)
        return op->emitOpError("cannot change the dynamic dim ") << dim;
      continue;
    }
    if (dist::isDynamic(op, outer[dim]))
      outer[dim] = INT64_MAX;
    // What may or may not hold of formulas is checked when they are bound.
    auto isOutside = [&](Size index) {
      return isKnownLess(index, 0) || isKnownAtMost(outer[dim], index);
    };
    if (steps[dim] == 0 ||
        (isKnownLess(0, inner[dim]) && (isOutside(first) || isOutside(last))))
      return op->emitOpError("has a step of 0, or reaches outside, on dim ")
             << dim;
  }
  return success();
}

LogicalResult SliceOp::verify() {
  return requireInside(*this, getResult(), getInput(), getStarts(), getSteps());
}

LogicalResult PadOp::verify() {
  if (!isa<IntegerAttr, FloatAttr>(getValue()) ||
      getValue().getType() != getType().getElementType())
    return emitOpError("needs a value of type ") << getType().getElementType();
  return requireInside(*this, getInput(), getResult(), getStarts(), getSteps());
}

LogicalResult DynamicSliceOp::verify() {
  size_t rank = getStarts().size();
  return requireInside(*this, getResult(), getInput(), Sizes(rank, 0),
                       Shape(rank, 1));
}

LogicalResult UpdateSliceOp::verify() {
  size_t rank = getStarts().size();
  return requireInside(*this, getUpdate(), getInput(), Sizes(rank, 0),
                       Shape(rank, 1));
}

LogicalResult ConcatOp::verify() {
  if (failed(requireDims(*this, getDim(), getResult())))
    return failure();
  Sizes expected = shapeOf(getResult());
  Size total = 0;
  bool isDynamic = false;
  for (Value input : getInputs()) {
    Sizes shape = shapeOf(input);
    if (shape.size() == expected.size()) {
      Size size = expected[getDim()] = shape[getDim()];
      isDynamic |= dist::isDynamic(*this, size);
      total += isDynamic ? Size() : size;
    }
    if (failed(requireShape(*this, "an input", input, expected)))
      return failure();
  }
  if (Size size = shapeOf(getType())[getDim()]; isDynamic)
    total = dist::isDynamic(*this, size) ? size : Size(kDynamic);
  expected[getDim()] = total;
  return requireResult(*this, expected);
}

//===----------------------------------------------------------------------===//
// Contractions
//===----------------------------------------------------------------------===//

LogicalResult requireLetters(Operation *op, StringRef spec,
                             ArrayRef<std::pair<StringRef, Value>> tensors) {
  if (spec.count(',') != 1 || spec.count("->") != 1)
    return op->emitOpError(R"(needs a spec like "mk,kn->mn")");
  DenseMap<char, Size> sizes;
  for (auto [letters, tensor] : tensors) {
    Sizes shape = shapeOf(tensor);
    if (letters.size() != shape.size())
      return op->emitOpError() << "has the letters \"" << letters
                               << "\" for a tensor of rank " << shape.size();
    for (auto [letter, size] : llvm::zip(letters, shape)) {
      if (letter == '*')
        continue;
      if (!llvm::isAlpha(letter) || letters.count(letter) != 1 ||
          spec.count(letter) < 2)
        return op->emitOpError()
               << "needs '" << letter
               << "' to be a letter that stands once in each of two or three "
                  "tensors";
      if (Size known = sizes.try_emplace(letter, size).first->second;
          known != size)
        return op->emitOpError() << "has the sizes " << known << " and " << size
                                 << " for '" << letter << "'";
    }
  }
  return success();
}

LogicalResult MatmulOp::verify() {
  EinsumSpec spec(getSpec());
  if (getSpec().contains('*'))
    return emitOpError("takes no '*'");
  Type given = getLhs().getType().getElementType(),
       made = getType().getElementType();
  if (made != given && made != computeType(given))
    return emitOpError("cannot make elements of ") << made << " of " << given;
  return requireLetters(
      *this, getSpec(),
      {{spec.lhs, getLhs()}, {spec.rhs, getRhs()}, {spec.result, getResult()}});
}

LogicalResult ReduceOp::verify() {
  if (getReduction() == Reduction::Sum &&
      getType().getElementType().isInteger(1))
    return emitOpError("cannot add elements of i1; convert them first");
  return requireReduced(*this, getDims());
}

LogicalResult ArgsortOp::verify() {
  int64_t rank = getType().getRank();
  if (getDim() >= static_cast<uint64_t>(rank))
    return emitOpError("needs a dim of a tensor of rank ")
           << rank << ", not " << getDimAttr().getInt();
  return success();
}

LogicalResult CumsumOp::verify() {
  return requireDims(*this, getDim(), getInput());
}

//===----------------------------------------------------------------------===//
// Composites
//===----------------------------------------------------------------------===//

LogicalResult SoftmaxOp::verify() {
  return requireDims(*this, getDim(), getInput());
}

LogicalResult LogSumExpOp::verify() { return requireReduced(*this, getDim()); }

LogicalResult ArgmaxOp::verify() { return requireReduced(*this, getDim()); }

LogicalResult LayerNormOp::verify() {
  return requireDims(*this, 0, getInput());
}

LogicalResult RmsNormOp::verify() { return requireDims(*this, 0, getInput()); }

LogicalResult EmbeddingOp::verify() {
  Sizes table = shapeOf(getTable()), expected = shapeOf(getIds());
  if (table.size() != 2)
    return emitOpError("needs a table of rank 2");
  expected.push_back(table[1]);
  return requireResult(*this, expected);
}

LogicalResult CrossEntropyOp::verify() {
  if (failed(requireReduced(*this, getLogits().getType().getRank() - 1)))
    return failure();
  return requireShape(*this, "labels", getLabels(), shapeOf(getResult()));
}

} // namespace distopt::nn
