#ifndef DISTOPT_PASSES_IMPORT_STABLEHLO_FOREIGN_FOREIGNOP_H
#define DISTOPT_PASSES_IMPORT_STABLEHLO_FOREIGN_FOREIGNOP_H

#include "distopt/NN/Expr.h"
#include "distopt/Support/Error.h"

namespace distopt::stablehlo {

class Converters;
using nn::Expr;
using Values = llvm::SmallVector<mlir::Value, 1>;

/// What an op's operands must hold. `Floats` and `Integers` also need operands
/// of one type, and `Integers` excludes i1.
enum class Elements : uint8_t { Any, Floats, Integers };

/// An op of a dialect that is known only by name, and the builder of its
/// replacement.
///
/// Nothing has verified the op, so a converter first reads and checks all that
/// it needs, and then builds. Each `read` and `require` reports its own error.
/// As in MLIR's parsers, their results are true on failure, and so they chain:
///
///   if (op.readIntegers("starts", rank, starts) ||
///       op.readDim("dimension", rank, dim))
///     return failure();
class ForeignOp {
public:
  /// `owner` is the op in whose body this one stands, if it is to be blamed.
  ForeignOp(mlir::Operation *op, mlir::ImplicitLocOpBuilder &builder,
            const Converters &converters, mlir::Operation *owner = nullptr)
      : op(op), builder(builder), converters(converters), owner(owner) {}

  /// Reports an error at the op. The message goes on from the op's name.
  template <typename... Parts>
  mlir::ParseResult refuse(const Parts &...parts) const {
    return report(concat(parts...));
  }
  mlir::ParseResult refuseAttributes() const {
    return refuse("has attributes that do not fit its types");
  }

  /// These three need the operand or the result to be there. `Converters` has
  /// checked as many as the converter declares.
  Expr operand(size_t number) const {
    return {builder, op->getOperand(number)};
  }
  mlir::RankedTensorType type(size_t result = 0) const {
    return llvm::cast<mlir::RankedTensorType>(op->getResult(result).getType());
  }
  /// A dynamic dim is `kDynamic` until `refine` has given it a size.
  Sizes shape() const { return dist::shapeOf(type()); }
  /// Gives each dynamic dim of a result the size that `sizes` has in its place.
  void refine(const Sizes &sizes, size_t result = 0) const;
  /// Requires that each dim of the first result has a size.
  mlir::ParseResult requireShape() const;
  /// Reads an operand of `count` integers that follow from the arguments'
  /// shapes.
  mlir::ParseResult readSizes(size_t operand, int64_t count,
                              Sizes &sizes) const;

  /// Requires at least `count` operands, which hold such elements.
  mlir::ParseResult requireOperands(size_t count,
                                    Elements elements = Elements::Any) const;
  mlir::ParseResult requireResults(size_t count) const;
  /// Requires a region that takes and returns values of these types.
  mlir::ParseResult
  requireRegion(unsigned number, mlir::TypeRange arguments,
                std::optional<mlir::TypeRange> results = {}) const;

  mlir::ParseResult readInteger(llvm::StringRef name, int64_t &number) const;
  /// Reads a list of `size` numbers. A list that is left out is all `fallback`.
  mlir::ParseResult readIntegers(llvm::StringRef name, int64_t size,
                                 Shape &numbers,
                                 std::optional<int64_t> fallback = {}) const;
  /// Reads one dim of a tensor of that rank.
  mlir::ParseResult readDim(llvm::StringRef name, int64_t rank,
                            int64_t &dim) const;
  /// Reads distinct dims of a tensor of that rank.
  mlir::ParseResult readDims(llvm::StringRef name, int64_t rank,
                             Shape &dims) const;
  /// Reads such dims from a field of an attribute like `#stablehlo.dot<...>`. A
  /// field that is left out is empty.
  mlir::ParseResult readDims(llvm::StringRef name, llvm::StringRef field,
                             int64_t rank, Shape &dims) const;

  /// Builds an op of one result.
  template <typename Op, typename... Arguments>
  Expr create(const Arguments &...arguments) const {
    return {builder, Op::create(builder, arguments...)};
  }
  /// Moves a region's ops to the builder, and returns what the region returns.
  Values inlineRegion(unsigned number, mlir::ValueRange arguments) const;

  mlir::Operation *op;
  mlir::ImplicitLocOpBuilder &builder;
  const Converters &converters;

private:
  mlir::ParseResult report(const std::string &message) const;

  mlir::Operation *owner;
};

/// Returns what follows the dialect's name in an attribute of a foreign
/// dialect.
llvm::StringRef opaqueText(mlir::Attribute attr);
/// Returns `LT` for the attribute `#stablehlo<comparison_direction LT>`, and ""
/// if the op has no attribute of that name.
llvm::StringRef keywordOf(mlir::Operation *op, llvm::StringRef name);

/// Whether the op's regions are functions of single elements, as a reduction's
/// is, and not code on tensors, as a loop's are.
bool hasScalarBodies(mlir::Operation *op);

} // namespace distopt::stablehlo

#endif // DISTOPT_PASSES_IMPORT_STABLEHLO_FOREIGN_FOREIGNOP_H
