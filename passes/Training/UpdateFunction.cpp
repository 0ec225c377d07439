#include "UpdateFunction.h"

#include "distopt/Program/TensorNames.h"
#include "passes/Analysis/OpRules.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

static LogicalResult checkUpdateSignature(func::FuncOp function) {
  auto refuse = [&] {
    return function.emitError("the update function @") << function.getName();
  };
  auto isStatic = [](Type type) {
    auto tensor = dyn_cast<RankedTensorType>(type);
    return tensor && tensor.hasStaticShape();
  };
  if (!function.getBody().hasOneBlock() ||
      !isa<func::ReturnOp>(function.front().back()) ||
      !llvm::all_of(function.getArgumentTypes(), isStatic))
    return refuse() << " needs one block, and tensors of static shapes";
  ArrayRef<Type> types = function.getArgumentTypes();
  if (types.size() < UpdateFunction::kNumFixed ||
      !isa<FloatType>(getElementTypeOrSelf(types[UpdateFunction::kWeight])) ||
      types[UpdateFunction::kGradient] != types[UpdateFunction::kWeight] ||
      types[UpdateFunction::kIsFirst] !=
          RankedTensorType::get({}, Builder(function).getI1Type()))
    return refuse() << " must first take a weight, a gradient of the same "
                       "type, and a tensor<i1>";
  for (BlockArgument argument :
       function.getArguments().drop_front(UpdateFunction::kNumFixed)) {
    TensorAttrs attrs(argument);
    auto name = attrs.get<StringAttr>(kName);
    if (!name || (attrs.role() != Role::State && attrs.role() != Role::Setting))
      return refuse() << " needs a name, and the role of state or of a "
                         "setting, for argument "
                      << argument.getArgNumber();
    if (std::string key = name.str(); attrs.role() == Role::State &&
                                      (name.getValue().contains('.') ||
                                       key == kMasterKey || key == kRoundedKey))
      return refuse() << " cannot call its state " << name;
  }
  for (unsigned result = 0; result < function.getNumResults(); ++result) {
    std::optional<int64_t> target = TensorAttrs(function, result).updates();
    if (!target ||
        (*target != UpdateFunction::kWeight &&
         (*target < UpdateFunction::kNumFixed ||
          TensorAttrs(function.getArgument(*target)).role() != Role::State)))
      return refuse() << " must update its weight or its state with result "
                      << result;
  }
  return success();
}

/// Whether the op multiplies two matrices. The work of a product with a vector
/// is no more than that of an elementwise op, and a batch is better sharded.
static bool multipliesMatrices(Operation *op) {
  return isContraction(op) &&
         llvm::all_of(std::array<Value, 3>{op->getOperand(0), op->getOperand(1),
                                           op->getResult(0)},
                      [](Value value) {
                        return llvm::count_if(
                                   cast<ShapedType>(value.getType()).getShape(),
                                   [](int64_t size) { return size > 1; }) == 2;
                      });
}

FailureOr<UpdateFunction> UpdateFunction::read(func::FuncOp function) {
  if (failed(checkUpdateSignature(function)))
    return failure();
  UpdateFunction update;
  update.function = function;
  update.findOwnValues();
  update.divide();
  update.chooseOutputs();
  update.chooseInputs();
  return update;
}

static bool readsAnyOf(Operation &op, const DenseSet<Value> &values) {
  return llvm::any_of(op.getOperands(),
                      [&](Value value) { return values.contains(value); });
}

/// Collects the ops' results that other ops use, and returns their bytes.
static int64_t bytesLeaving(ArrayRef<Operation *> ops,
                            SetVector<Value> &values) {
  DenseSet<Operation *> inside(llvm::from_range, ops);
  int64_t bytes = 0;
  for (Operation *op : ops)
    for (OpOperand &use : op->getUses())
      if (!inside.contains(use.getOwner()) && values.insert(use.get())) {
        auto type = cast<ShapedType>(use.get().getType());
        bytes += type.getNumElements() *
                 llvm::divideCeil(type.getElementTypeBitWidth(), 8);
      }
  return bytes;
}

void UpdateFunction::findOwnValues() {
  for (BlockArgument argument : function.getArguments())
    if (argument.getArgNumber() < kNumFixed ||
        TensorAttrs(argument).role() == Role::State)
      own.insert(argument);
  for (Operation &op : function.front())
    if (readsAnyOf(op, own))
      own.insert_range(op.getResults());
}

bool UpdateFunction::followsFrom(Operation *op,
                                 const DenseSet<Value> &values) const {
  return readsAnyOf(*op, values) &&
         llvm::all_of(op->getOperands(), [&](Value operand) {
           return values.contains(operand) || !own.contains(operand);
         });
}

void UpdateFunction::divide() {
  DenseSet<Value> afterProduct;
  DenseSet<Operation *> beforeProduct;
  bool hasChain = false;
  for (Operation &op : function.front().without_terminator()) {
    if (readsAnyOf(op, own) && multipliesMatrices(&op)) {
      beforeProduct.insert(&op);
      hasChain |= readsAnyOf(op, afterProduct);
    }
    if (beforeProduct.contains(&op) || readsAnyOf(op, afterProduct))
      afterProduct.insert_range(op.getResults());
  }
  for (Operation &op : llvm::reverse(function.front()))
    if (llvm::any_of(op.getUsers(), [&](Operation *user) {
          return beforeProduct.contains(user);
        }))
      beforeProduct.insert(&op);

  for (Operation &op : function.front().without_terminator())
    if (!hasChain || op.getNumResults() == 0 ||
        !afterProduct.contains(op.getResult(0)))
      prologue.push_back(&op);
    else
      (beforeProduct.contains(&op) ? core : epilogue).push_back(&op);
  for (Operation *op : core)
    for (Value operand : op->getOperands())
      if (own.contains(operand) && !afterProduct.contains(operand))
        coreInputs.insert(operand);
}

/// The core goes on through the epilogue to the point at which the fewest bytes
/// leave it. For Muon, that is where the last sum has been rounded to bf16.
void UpdateFunction::chooseOutputs() {
  DenseSet<Value> known(llvm::from_range, coreInputs);
  for (Operation *op : core)
    known.insert_range(op->getResults());
  SmallVector<Operation *> longer = core;
  int64_t fewest = bytesLeaving(core, coreOutputs);
  for (Operation *op : epilogue) {
    if (!followsFrom(op, known))
      continue;
    known.insert_range(op->getResults());
    longer.push_back(op);
    SetVector<Value> outputs;
    if (int64_t bytes = bytesLeaving(longer, outputs); bytes < fewest)
      std::tie(fewest, core, coreOutputs) = std::tie(bytes, longer, outputs);
  }
  DenseSet<Operation *> moved(llvm::from_range, core);
  llvm::erase_if(epilogue, [&](Operation *op) { return moved.contains(op); });
}

/// The core repeats the prologue's ops that make one input of another, such as
/// a transpose, so that a matrix is sent only once.
void UpdateFunction::chooseInputs() {
  DenseSet<Value> known(llvm::from_range, coreInputs);
  SmallVector<Operation *> repeated;
  for (Operation *op : prologue) {
    if (!followsFrom(op, known))
      continue;
    repeated.push_back(op);
    known.insert_range(op->getResults());
    coreInputs.set_subtract(op->getResults());
  }
  core.insert(core.begin(), repeated.begin(), repeated.end());
}

} // namespace distopt
