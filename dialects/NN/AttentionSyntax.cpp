// Parses, prints and verifies the attention ops.

#include "AttentionSyntax.h"

#include "distopt/NN/Attention.h"
#include "distopt/NN/ElementTypes.h"
#include "distopt/Support/Limits.h"

using namespace mlir;
using distopt::dist::shapeOf;

namespace distopt::nn {

static SmallVector<StringRef> namesOfExtras() {
  SmallVector<StringRef> names;
  for (const Attention::Form &form :
       llvm::drop_begin(Attention::kForms, Attention::Lse + 1))
    names.push_back(form.name);
  return names;
}

ParseResult parseExtras(OpAsmParser &parser,
                        SmallVectorImpl<OpAsmParser::UnresolvedOperand> &extras,
                        ArrayAttr &roles) {
  SmallVector<StringRef> names;
  for (StringRef name;
       succeeded(parser.parseOptionalKeyword(&name, namesOfExtras()));) {
    names.push_back(name);
    if (parser.parseOperand(extras.emplace_back()))
      return failure();
  }
  if (!names.empty())
    roles = parser.getBuilder().getStrArrayAttr(names);
  return success();
}

void printExtras(OpAsmPrinter &printer, Operation *, OperandRange extras,
                 ArrayAttr roles) {
  for (auto [number, extra] : llvm::enumerate(extras))
    printer << ' '
            << (roles ? cast<StringAttr>(roles[number]).getValue() : "mask")
            << ' ' << extra;
}

static LogicalResult requireNames(Operation *op, ArrayAttr names,
                                  SmallVector<StringRef> allowed) {
  for (Attribute name : names ? names.getValue() : ArrayRef<Attribute>()) {
    auto *found = llvm::find(allowed, cast<StringAttr>(name).getValue());
    if (found == allowed.end())
      return op->emitOpError("cannot take ")
             << name << " here, or has it twice";
    allowed.erase(found);
  }
  return success();
}

template <typename Op>
static LogicalResult verifyAttributes(Op op) {
  if (op.getRoles() ? op.getRoles()->size() != op.getExtras().size()
                    : op.getExtras().size() > 1)
    return op.emitOpError("needs a role for each further operand");
  if (failed(requireNames(op, op.getRolesAttr(), namesOfExtras())))
    return failure();
  if (op.getCap() && !(op.getCap()->convertToDouble() > 0))
    return op.emitOpError("needs a cap above 0");
  Sizes distances = op.getOffsets().value_or(Sizes());
  for (IntegerAttr edge : {op.getLeastAttr(), op.getMostAttr()})
    distances.push_back(edge ? edge.getInt() : 0);
  if (llvm::any_of(distances, [](Size distance) {
        return isKnownLess(distance, -limits::kTensorElements) ||
               isKnownLess(limits::kTensorElements, distance);
      }))
    return op.emitOpError(
        "has a distance that is past the limit on a tensor's size");
  int64_t ranks = op.getAxes() ? sizeOf(op.getAxes()->getValue()) : 1;
  if (op.getMethod()
          ? !op.getAxes() || op.getOffsets()
          : (op.getOffsets() ? std::ssize(*op.getOffsets()) : 1) != ranks)
    return op.emitOpError(
        "needs axes with either a method, or an offset for each rank");
  return success();
}

static LogicalResult requireTensor(Operation *op, StringRef name, Value tensor,
                                   const Sizes &shape, ArrayRef<Type> types) {
  if (shapeOf(tensor) != shape)
    return op->emitOpError()
           << "needs a " << name << " of shape " << toString(shape) << ", not "
           << toString(shapeOf(tensor));
  Type element = getElementTypeOrSelf(tensor);
  if (types.empty() ? !isa<FloatType>(element)
                    : !llvm::is_contained(types, element))
    return op->emitOpError() << "cannot have a " << name << " of " << element;
  return success();
}

static LogicalResult verifyShortForm(AttentionOp op) {
  Sizes query = shapeOf(op.getQuery()), value = shapeOf(op.getValue());
  if (query.size() < 2 || value.size() != query.size())
    return op.emitOpError("needs operands of one rank, which is at least 2");
  if (op.getAxes() || op.getOffsets() ||
      failed(requireNames(op, op.getRolesAttr(), {"mask"})))
    return op.emitOpError(
        "takes only a mask, unless it also gives its log-sum-exp");
  auto shape = [&](Size rows, Size columns) {
    Sizes full(query.begin(), query.end() - 2);
    full.insert(full.end(), {rows, columns});
    return full;
  };
  Size queries = query.end()[-2], keys = value.end()[-2];
  Type own = getElementTypeOrSelf(op.getQuery());
  for (Value mask : op.getExtras()) {
    Type element = getElementTypeOrSelf(mask);
    if (!element.isInteger(1) && element != own)
      return op.emitOpError("needs a mask of i1, or of the query's type");
    if (failed(requireTensor(op, "mask", mask, shape(queries, keys), element)))
      return failure();
  }
  return failure(failed(requireTensor(op, "key", op.getKey(),
                                      shape(keys, query.back()), own)) ||
                 failed(requireTensor(op, "value", op.getValue(),
                                      shape(keys, value.back()), own)) ||
                 failed(requireTensor(op, "result", op.getOutput(),
                                      shape(queries, value.back()), own)));
}

/// The element types that a tensor may have. An empty list allows any float.
static SmallVector<Type> typesOf(const Attention &parts, Attention::Role role,
                                 bool isResult) {
  Builder builder(parts[Attention::Query].getContext());
  Type own = getElementTypeOrSelf(parts[Attention::Query]);
  if (role == Attention::Lse || role == Attention::Shift)
    return {parts.computeType()};
  if (isResult)
    return {own, parts.computeType()};
  if (role < Attention::Lse)
    return {own};
  if (role == Attention::QueryDocuments || role == Attention::KeyDocuments)
    return {builder.getI64Type()};
  if (role == Attention::ValidKeys || role == Attention::Mask)
    return {builder.getI1Type()};
  return {};
}

static LogicalResult verifyFullForm(Operation *op) {
  Attention parts = Attention::of(op);
  if (parts.batchRank() < 0 || shapeOf(parts[Attention::Value]).size() !=
                                   shapeOf(parts[Attention::Query]).size())
    return op->emitOpError("needs operands of one rank, which is at least 3");
  Size heads = parts.sizeOf('h'), keyHeads = parts.sizeOf('g');
  if (heads != keyHeads && (isKnownAtMost(keyHeads, 0) ||
                            isKnownLess(heads, 0) || heads % keyHeads != 0))
    return op->emitOpError(
        "needs a whole number of query heads for each key head");
  if (bool(parts[Attention::QueryDocuments]) !=
      bool(parts[Attention::KeyDocuments]))
    return op->emitOpError("needs the documents of both queries and keys");
  bool isLocal = dist::getRanks(op).has_value();
  int64_t ranks = parts.method ? sizeOf(parts.axes.getValue()) : 1;
  if (parts.method && !isLocal &&
      (parts.sizeOf('s') % ranks != 0 ||
       (parts.method == ContextMethod::ring && parts.sizeOf('u') % ranks != 0)))
    return op->emitOpError("needs a sequence that its ranks divide");

  auto check = [&](Attention::Role role, Value tensor, bool isResult) {
    Sizes shape = parts.shapeOf(role);
    if (auto columns = parts.dimOf(role, 't');
        columns && isLocal && parts.method == ContextMethod::ring)
      shape[*columns] = shape[*columns] * ranks;
    return succeeded(requireTensor(op, Attention::kForms[role].name, tensor,
                                   shape, typesOf(parts, role, isResult)));
  };
  if (op->getNumResults() != parts.resultRoles().size() ||
      llvm::any_of(parts.wanted, [&](auto role) { return !parts[role]; }))
    return op->emitOpError(
        "needs a result for each operand that it differentiates");
  return success(llvm::all_of(parts.roles(),
                              [&](auto role) {
                                return check(role, parts[role], false);
                              }) &&
                 llvm::all_of_zip(parts.resultRoles(), op->getResults(),
                                  [&](auto role, Value result) {
                                    return check(role, result, true);
                                  }));
}

LogicalResult AttentionOp::verify() {
  if (failed(verifyAttributes(*this)))
    return failure();
  if (getLse() && getDropout())
    return emitOpError(
        "takes a dropout_mask in place of a rate, if it gives its log-sum-exp");
  return getLse() ? verifyFullForm(*this) : verifyShortForm(*this);
}

LogicalResult AttentionGradientOp::verify() {
  return failure(failed(verifyAttributes(*this)) ||
                 failed(requireNames(*this, getWantedAttr(),
                                     {"bias", "gain", "dropout_mask"})) ||
                 failed(verifyFullForm(*this)));
}

} // namespace distopt::nn
