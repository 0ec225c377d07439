#include "Scalars.h"

#include "distopt/Dist/Annotations.h"
#include "distopt/Exec/Exec.h"
#include "distopt/Support/Error.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/ADT/StringSet.h"

#include <iomanip>

using namespace mlir;

namespace distopt {

std::string cudaType(Type type) {
  static constexpr std::array kNames = {
      "bool",   "signed char",   "short", "int",   "long long",
      "__half", "__nv_bfloat16", "float", "double"};
  return kNames[static_cast<int>(type.isIndex() ? DType::I64
                                                : *dist::dtypeOf(type))];
}

std::string cudaLiteral(TypedAttr value) {
  Type type = value.getType();
  if (auto integer = dyn_cast<IntegerAttr>(value)) {
    int64_t number = integer.getValue().getSExtValue();
    if (type.isInteger(1))
      return number != 0 ? "true" : "false";
    // The least integer has no literal of its own.
    if (number == std::numeric_limits<int64_t>::min())
      return concat("(", number + 1, "LL - 1)");
    return concat(number, llvm::isInt<32>(number) ? "" : "LL");
  }
  APFloat number = cast<FloatAttr>(value).getValue();
  if (!number.isFinite())
    return concat(type.isF64() ? "__longlong_as_double(" : "__int_as_float(",
                  number.bitcastToAPInt().getSExtValue(),
                  type.isF64() ? "LL)" : ")");
  return concat(std::showpoint, std::setprecision(type.isF64() ? 17 : 9),
                number.convertToDouble(), type.isF64() ? "" : "f");
}

static std::string comparison(StringRef predicate,
                              ArrayRef<std::string> operands) {
  static const llvm::StringMap<const char *> kSymbols = {
      {"eq", " == "}, {"ne", " != "}, {"lt", " < "},
      {"le", " <= "}, {"gt", " > "},  {"ge", " >= "}};
  const char *cast =
      predicate.starts_with("u") && predicate != "une" ? "(Bits)" : "";
  return concat(cast, operands[0], kSymbols.at(predicate.take_back(2)), cast,
                operands[1]);
}

static std::string floatCast(Type from, Type to, const std::string &operand) {
  if (from.isBF16() || from.isF16())
    return concat(from.isF16() ? "__half2float(" : "__bfloat162float(", operand,
                  ")");
  if (to.isBF16() || to.isF16())
    return concat(to.isF16() ? "__float2half(" : "__float2bfloat16(", operand,
                  ")");
  return concat("(", cudaType(to), ")", operand);
}

/// Returns the pattern for the high half of a product.
static StringRef highHalf(Type type, bool isSigned) {
  if (type.isInteger(64))
    return isSigned ? "__mul64hi($0, $1)" : "($T)__umul64hi($0, $1)";
  return isSigned ? "($T)((long long)$0 * $1 >> $W)"
                  : "($T)((Bits)($U)$0 * ($U)$1 >> $W)";
}

/// Returns the pattern of the result's expression, or an empty one. After a
/// `$`, a digit stands for an operand, T for the result's type, U for the
/// unsigned type of that width, W for the width in bits, and F for the suffix
/// of a math function of that type.
static StringRef patternOf(OpResult result) {
  static const llvm::StringMap<const char *> kPatterns = {
      {"arith.addf", "$0 + $1"},
      {"arith.subf", "$0 - $1"},
      {"arith.mulf", "$0 * $1"},
      {"arith.divf", "$0 / $1"},
      {"arith.remf", "fmod$F($0, $1)"},
      {"arith.negf", "-$0"},
      {"arith.maximumf", "maximum($0, $1)"},
      {"arith.minimumf", "minimum($0, $1)"},
      {"arith.addi", "($T)((Bits)$0 + (Bits)$1)"},
      {"arith.subi", "($T)((Bits)$0 - (Bits)$1)"},
      {"arith.muli", "($T)((Bits)$0 * (Bits)$1)"},
      {"arith.shli", "($T)((Bits)$0 << $1)"},
      {"arith.shrui", "($T)(($U)$0 >> $1)"},
      {"arith.shrsi", "($T)($0 >> $1)"},
      {"arith.divsi", "($T)($0 / $1)"},
      {"arith.remsi", "($T)($0 % $1)"},
      {"arith.divui", "($T)(($U)$0 / ($U)$1)"},
      {"arith.remui", "($T)(($U)$0 % ($U)$1)"},
      {"arith.andi", "($T)($0 & $1)"},
      {"arith.ori", "($T)($0 | $1)"},
      {"arith.xori", "($T)($0 ^ $1)"},
      {"arith.maxsi", "$0 > $1 ? $0 : $1"},
      {"arith.minsi", "$0 < $1 ? $0 : $1"},
      {"arith.select", "$0 ? $1 : $2"},
      {"arith.index_cast", "$0"},
      {"arith.extsi", "($T)$0"},
      {"arith.trunci", "($T)$0"},
      {"arith.sitofp", "($T)$0"},
      {"arith.uitofp", "($T)(Bits)$0"},
      {"arith.fptosi", "($T)$0"},
      {"arith.fptoui", "($T)($U)$0"},
      {"arith.bitcast", "bitcast<$T>($0)"},
      {"math.absf", "fabs$F($0)"},
      {"math.absi", "($T)($0 < 0 ? -(Bits)$0 : (Bits)$0)"},
      {"math.ctlz", "($T)(__clzll(($U)$0) + $W - 64)"},
      {"math.cttz", "($T)($0 == 0 ? $W : __ffsll($0) - 1)"},
      {"math.ctpop", "($T)__popcll(($U)$0)"},
      {"math.roundeven", "rint$F($0)"},
      {"math.powf", "pow$F($0, $1)"}};

  Operation *op = result.getOwner();
  bool isFirst = result.getResultNumber() == 0;
  if (op->getName().getStringRef() == "math.sincos")
    return isFirst ? "sin$F($0)" : "cos$F($0)";
  if (isa<arith::MulSIExtendedOp, arith::MulUIExtendedOp>(op))
    return isFirst
               ? kPatterns.at("arith.muli")
               : highHalf(result.getType(), isa<arith::MulSIExtendedOp>(op));
  auto pattern = kPatterns.find(op->getName().getStringRef());
  return pattern == kPatterns.end() ? "" : pattern->second;
}

static std::string fillIn(StringRef pattern, Type type,
                          ArrayRef<std::string> operands) {
  auto meaningOf = [&](char letter) -> std::string {
    switch (letter) {
    case 'T':
      return cudaType(type);
    case 'U':
      return "unsigned " + (type.isInteger(8) ? "char" : cudaType(type));
    case 'W':
      return std::to_string(type.getIntOrFloatBitWidth());
    case 'F':
      return type.isF32() ? "f" : "";
    default:
      return operands[letter - '0'];
    }
  };
  std::string text;
  for (size_t at = 0; at < pattern.size(); ++at)
    text += pattern[at] == '$' ? meaningOf(pattern[++at])
                               : std::string(1, pattern[at]);
  return text;
}

std::string cudaExpression(OpResult result, ArrayRef<std::string> operands) {
  // The `math` ops that have the names of C's functions.
  static const llvm::StringSet<> kFunctions = {
      "acos",  "acosh",    "asin", "asinh", "atan",  "atan2", "atanh", "cbrt",
      "ceil",  "copysign", "cos",  "cosh",  "erf",   "erfc",  "exp",   "exp2",
      "expm1", "floor",    "fma",  "log",   "log10", "log1p", "log2",  "round",
      "rsqrt", "sin",      "sinh", "sqrt",  "tan",   "tanh",  "trunc"};

  Operation *op = result.getOwner();
  Type type = result.getType();
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return cudaLiteral(constant.getValue());
  if (auto compare = dyn_cast<arith::CmpFOp>(op))
    return comparison(stringifyEnum(compare.getPredicate()), operands);
  if (auto compare = dyn_cast<arith::CmpIOp>(op))
    return comparison(stringifyEnum(compare.getPredicate()), operands);
  if (isa<arith::ExtFOp, arith::TruncFOp>(op))
    return floatCast(op->getOperand(0).getType(), type, operands[0]);
  if (StringRef function = op->getName().getStringRef();
      function.consume_front("math.") && kFunctions.contains(function))
    return concat(function.str(), type.isF32() ? "f(" : "(",
                  llvm::join(operands, ", "), ")");
  return fillIn(patternOf(result), type, operands);
}

LogicalResult verifyCudaForms(Operation *kernel) {
  WalkResult walk = kernel->walk([](Operation *op) {
    if (!isa<linalg::GenericOp>(op->getParentOp()) ||
        op->getNumResults() == 0 ||
        isa<linalg::IndexOp, memref::LoadOp, exec::SizeOp>(op))
      return WalkResult::advance();
    SmallVector<std::string> operands(op->getNumOperands(), "x");
    if (!cudaExpression(op->getResult(0), operands).empty())
      return WalkResult::advance();
    return WalkResult(op->emitOpError("has no CUDA form"));
  });
  return failure(walk.wasInterrupted());
}

} // namespace distopt
