// Reads and builds the attention ops, and gives them their full form and their
// gradient.

#include "distopt/NN/Attention.h"

#include "distopt/NN/ElementTypes.h"

#include <cmath>

using namespace mlir;

namespace distopt::nn {

std::optional<Attention::Role> Attention::roleNamed(StringRef name) {
  const auto *found = std::ranges::find(kForms, name, &Form::name);
  return found == kForms.end()
             ? std::nullopt
             : std::optional(static_cast<Role>(found - kForms.begin()));
}

static SmallVector<Attention::Role> rolesIn(ArrayAttr names) {
  SmallVector<Attention::Role> roles;
  for (Attribute name : names ? names.getValue() : ArrayRef<Attribute>())
    roles.push_back(*Attention::roleNamed(cast<StringAttr>(name)));
  return roles;
}

template <typename Op>
static Attention readAttention(Op op) {
  Attention parts;
  llvm::copy(op->getOperands().drop_back(op.getExtras().size()),
             parts.tensors.begin());
  for (auto [role, tensor] :
       llvm::zip(op.getRoles() ? rolesIn(op.getRolesAttr())
                               : SmallVector{Attention::Mask},
                 op.getExtras()))
    parts[role] = tensor;
  parts.scale = op.getScale().convertToDouble();
  if (op.getCap())
    parts.cap = op.getCap()->convertToDouble();
  if (op.getLeast())
    parts.band.least = op.getLeastAttr().getInt();
  if (op.getMost())
    parts.band.most = op.getMostAttr().getInt();
  if (op.getCausal())
    parts.band.most = std::min<int64_t>(parts.band.most, 0);
  parts.method = op.getMethod();
  parts.axes = op.getAxesAttr();
  parts.offsets = op.getOffsets().value_or(Sizes());
  return parts;
}

Attention Attention::of(Operation *op) {
  auto backward = dyn_cast<AttentionGradientOp>(op);
  if (!backward)
    return readAttention(cast<AttentionOp>(op));
  Attention parts = readAttention(backward);
  parts.wanted = rolesIn(backward.getWantedAttr());
  return parts;
}

SmallVector<Operation *> attentionsIn(Block &body) {
  return llvm::filter_to_vector(
      llvm::make_pointer_range(body), [](Operation *op) {
        return isa<AttentionOp, AttentionGradientOp>(op) &&
               op->getNumResults() > 1;
      });
}

bool needsZigzag(const Band &band, int64_t length) {
  auto seenBy = [&](int64_t query) {
    return band.keysOf({query, 1}, length).size;
  };
  return 2 * std::abs(seenBy(length - 1) - seenBy(0)) > length;
}

static Expr buildTable(ImplicitLocOpBuilder &builder, const Sizes &table) {
  if (table.isStatic())
    return {builder, ConstantOp::create(
                         builder, builder.getI64TensorAttr(table.values()))};
  Size unit = std::accumulate(table.begin(), table.end(), Size(), gcdOf);
  if (Sizes counts = table.resized([&](Size entry) { return entry / unit; });
      counts.isStatic())
    return buildTable(builder, counts) * unit;
  auto type = RankedTensorType::get(1, builder.getI64Type());
  auto entries = llvm::map_to_vector(table, [&](Size entry) -> Value {
    return Expr::splat(builder, type, entry);
  });
  return {builder,
          ConcatOp::create(builder, type.clone(std::ssize(table)), entries, 0)};
}

Expr entryOfRank(ImplicitLocOpBuilder &builder, dist::AxesAttr axes,
                 const Sizes &table) {
  auto scalar = RankedTensorType::get({}, builder.getI64Type());
  if (llvm::all_equal(table))
    return Expr::splat(builder, scalar, table.front());
  Expr entries = buildTable(builder, table);
  Expr rank(builder,
            dist::BlockOffsetOp::create(builder, scalar, table.size(), axes));
  return entries.take(0, rank.reshape({1})).reshape({});
}

Expr swapDims(Expr tensor, int64_t first) {
  SmallVector<int64_t> order = otherDims(tensor.rank(), {});
  std::swap(order[first], order[first + 1]);
  return tensor.transpose(order);
}

Attention Attention::ofHeadsFirst(Expr query, Expr key, Expr value) {
  Attention parts;
  for (auto [role, tensor] :
       {std::pair{Query, query}, {Key, key}, {Value, value}})
    parts[role] = swapDims(tensor, tensor.rank() - 3);
  return parts;
}

SmallVector<Attention::Role> Attention::roles() const {
  SmallVector<Role> present;
  for (auto [role, tensor] : llvm::enumerate(tensors))
    if (tensor)
      present.push_back(static_cast<Role>(role));
  return present;
}

SmallVector<Attention::Role> Attention::resultRoles() const {
  if (!isBackward())
    return {Output, Lse};
  SmallVector<Role> all{Query, Key, Value};
  all.append(wanted);
  return all;
}

int64_t Attention::batchRank() const {
  return cast<ShapedType>(tensors[Query].getType()).getRank() - 3;
}

std::optional<int64_t> Attention::dimOf(Role role, char letter) const {
  size_t position = kForms[role].dims.find(letter);
  if (position == StringRef::npos)
    return std::nullopt;
  return batchRank() + static_cast<int64_t>(position) - 1;
}

Size Attention::sizeOf(char letter) const {
  letter = letter == 't' ? 'u' : letter;
  Role role = dimOf(Query, letter) ? Query : Value;
  return dist::shapeOf(tensors[role])[*dimOf(role, letter)];
}

Sizes Attention::shapeOf(Role role) const {
  Sizes shape = dist::shapeOf(tensors[Query]);
  shape.resize(batchRank());
  for (char letter : kForms[role].dims.drop_front())
    shape.push_back(sizeOf(letter));
  return shape;
}

Type Attention::computeType() const {
  return nn::computeType(getElementTypeOrSelf(tensors[Query]));
}

Operation *Attention::build(ImplicitLocOpBuilder &builder) const {
  auto namesOf = [&](auto some) {
    return builder.getStrArrayAttr(llvm::map_to_vector(
        some, [](Role role) -> StringRef { return kForms[role].name; }));
  };
  OperationState state(builder.getLoc(),
                       isBackward() ? AttentionGradientOp::getOperationName()
                                    : AttentionOp::getOperationName());
  for (Role role : roles())
    state.addOperands(tensors[role]);
  for (Role role : resultRoles())
    state.addTypes(dist::tensorType(tensors[role] ? dist::shapeOf(tensors[role])
                                                  : shapeOf(role),
                                    computeType()));
  if (auto extras =
          llvm::filter_to_vector(roles(), [](Role role) { return role > Lse; });
      !extras.empty())
    state.addAttribute("roles", namesOf(extras));
  if (!wanted.empty())
    state.addAttribute("wanted", namesOf(wanted));
  state.addAttribute("scale", builder.getF64FloatAttr(scale));
  if (cap)
    state.addAttribute("cap", builder.getF64FloatAttr(*cap));
  if (band.least != Band().least)
    state.addAttribute("least", builder.getI64IntegerAttr(band.least));
  if (band.most == 0)
    state.addAttribute("causal", builder.getUnitAttr());
  else if (band.most != Band().most)
    state.addAttribute("most", builder.getI64IntegerAttr(band.most));
  if (method)
    state.addAttribute("method", builder.getAttr<ContextMethodAttr>(*method));
  if (axes)
    state.addAttribute("axes", axes);
  if (!offsets.empty())
    state.addAttribute("offsets",
                       dist::sizesAttr(builder.getContext(), offsets));
  return builder.insert(Operation::create(state));
}

void rebuild(Operation *op, const Attention &parts,
             ImplicitLocOpBuilder &builder) {
  Operation *changed = parts.build(builder);
  op->setOperands(changed->getOperands());
  op->copyProperties(changed->getPropertiesStorage());
  changed->erase();
}

Value Attention::buildVisibility(ImplicitLocOpBuilder &builder,
                                 mlir::Value positions) const {
  Sizes scores = shapeOf(Mask);
  int64_t heads = batchRank(), rows = heads + 1, columns = heads + 2;
  mlir::Value visible = tensors[Mask];
  auto require = [&](Expr condition) {
    visible = visible ? condition.apply<AndOp>(visible) : condition;
  };
  auto ofKeys = [&](Role role) {
    return Expr(builder, tensors[role]).repeat(scores, {heads, rows});
  };
  if (!band.isOpen()) {
    Expr diagonals =
        Expr::iota(builder, scores, columns) -
        (positions ? Expr(builder, positions)
                         .repeat(scores, otherDims(columns + 1, rows))
                   : Expr::iota(builder, scores, rows));
    if (band.least != Band().least)
      require(
          diagonals.compare(Comparison::ge, static_cast<double>(band.least)));
    if (band.most != Band().most)
      require(
          diagonals.compare(Comparison::le, static_cast<double>(band.most)));
  }
  if (tensors[QueryDocuments])
    require(Expr(builder, tensors[QueryDocuments])
                .repeat(scores, {heads, columns})
                .compare(Comparison::eq, ofKeys(KeyDocuments)));
  if (tensors[ValidKeys])
    require(ofKeys(ValidKeys));
  return visible;
}

Expr Attention::buildShift(ImplicitLocOpBuilder &builder) const {
  Expr bias = Expr(builder, tensors[Bias]).convert(computeType());
  if (mlir::Value visible = buildVisibility(builder))
    bias = bias.with(visible).select(bias, bias.like(-HUGE_VAL));
  Expr largest = bias.reduce(Reduction::Max, bias.rank() - 1);
  return largest.onlyWhere(largest.compare(Comparison::ne, -HUGE_VAL));
}

Expr Attention::buildDeltas(ImplicitLocOpBuilder &builder) const {
  auto wide = [&](Role role) {
    return Expr(builder, tensors[role]).convert(computeType());
  };
  return swapDims((wide(Output) * wide(OutputGradient)).sum(batchRank() + 2),
                  batchRank());
}

//===----------------------------------------------------------------------===//
// The short form
//===----------------------------------------------------------------------===//

Attention expandShortForm(AttentionOp op, ImplicitLocOpBuilder &builder) {
  auto withHeads = [&](Value tensor) {
    Sizes shape = dist::shapeOf(tensor);
    if (shape.size() < 4)
      shape.insert(shape.end() - 2, 1);
    return Expr(builder, tensor).reshape(shape);
  };
  Attention given = Attention::of(op);
  Attention parts =
      Attention::ofHeadsFirst(withHeads(op.getQuery()), withHeads(op.getKey()),
                              withHeads(op.getValue()));
  parts.scale = given.scale;
  parts.cap = given.cap;
  parts.band = given.band;
  if (Value mask = given[Attention::Mask])
    parts[getElementTypeOrSelf(mask).isInteger(1) ? Attention::Mask
                                                  : Attention::Bias] =
        withHeads(mask);
  if (FloatAttr rate = op.getDropoutAttr())
    parts[Attention::DropoutMask] =
        Expr::splat(builder,
                    dist::tensorType(parts.shapeOf(Attention::Mask),
                                     parts.computeType()),
                    1)
            .apply<DropoutOp>(rate.getValue(), op.getStream());
  return parts;
}

Expr asResultOf(AttentionOp op, Expr output) {
  return swapDims(output.convert(getElementTypeOrSelf(op.getOutput())),
                  output.rank() - 3)
      .reshape(dist::shapeOf(op.getOutput()));
}

bool AttentionOp::isComposite() { return !getLse(); }

Value AttentionOp::decompose(ImplicitLocOpBuilder &builder) {
  Attention parts = expandShortForm(*this, builder);
  if (parts[Attention::Bias])
    parts[Attention::Shift] = parts.buildShift(builder);
  return asResultOf(*this, {builder, parts.build(builder)->getResult(0)});
}

//===----------------------------------------------------------------------===//
// Training
//===----------------------------------------------------------------------===//

FailureOr<SmallVector<Value>>
AttentionOp::buildGradients(ImplicitLocOpBuilder &builder,
                            ArrayRef<unsigned> operands,
                            ArrayRef<Value> gradients) {
  if (gradients[1])
    return emitOpError(
        "has no gradient for its log-sum-exp, but the loss depends on "
        "it; put an nn.stop_gradient after it");
  Attention parts = Attention::of(*this);
  SmallVector<Attention::Role> roles = operandRolesOf(*this);
  Expr sinks(builder, std::exchange(parts[Attention::Sinks], Value()));
  Type own = getElementTypeOrSelf(getQuery());
  parts[Attention::Output] = Expr(builder, getOutput()).convert(own);
  parts[Attention::OutputGradient] = Expr(builder, gradients[0]).convert(own);
  parts[Attention::Lse] = getLse();
  for (unsigned operand : operands)
    if (isMaskOperand(operand))
      parts.wanted.push_back(roles[operand]);
  Operation *backward = parts.build(builder);

  SmallVector<Attention::Role> given = parts.resultRoles();
  return llvm::map_to_vector(operands, [&](unsigned operand) -> Value {
    Type type = getElementTypeOrSelf(getOperand(operand));
    if (roles[operand] == Attention::Shift)
      return {};
    if (roles[operand] != Attention::Sinks)
      return Expr(builder,
                  backward->getResult(llvm::find(given, roles[operand]) -
                                      given.begin()))
          .convert(type);
    // A sink is a key whose value is zeros.
    Expr lse(builder, getLse());
    int64_t rows = lse.rank() - 1;
    Expr weights =
        (sinks.convert(lse.elementType()).repeat(lse.shape(), rows) - lse)
            .apply<ExpOp>();
    return (-(weights * parts.buildDeltas(builder)).sum(rows)).convert(type);
  });
}

template <typename Op>
static SmallVector<Attention::Role> operandRoles(Op op) {
  SmallVector<Attention::Role> roles = Attention::of(op).roles();
  roles.pop_back_n(op.getRoles() ? op.getExtras().size() : 0);
  roles.append(rolesIn(op.getRolesAttr()));
  return roles;
}

SmallVector<Attention::Role> operandRolesOf(Operation *op) {
  auto forward = dyn_cast<AttentionOp>(op);
  return forward ? operandRoles(forward)
                 : operandRoles(cast<AttentionGradientOp>(op));
}

static bool isMask(Operation *op, unsigned operand) {
  return Attention::kForms[operandRolesOf(op)[operand]].dims.ends_with("st");
}

unsigned AttentionOp::getNumNarrowOperands() { return Attention::Output; }
bool AttentionOp::isRoundedResult(unsigned result) { return result == 0; }
bool AttentionOp::isMaskOperand(unsigned operand) {
  return isMask(*this, operand);
}

unsigned AttentionGradientOp::getNumNarrowOperands() { return Attention::Lse; }
bool AttentionGradientOp::isRoundedResult(unsigned) { return false; }
bool AttentionGradientOp::isMaskOperand(unsigned operand) {
  return isMask(*this, operand);
}

} // namespace distopt::nn
