#ifndef DISTOPT_PASSES_IMPORT_STABLEHLO_FOREIGNOP_H
#define DISTOPT_PASSES_IMPORT_STABLEHLO_FOREIGNOP_H

#include "distopt/NN/Expr.h"
#include "distopt/Support/Error.h"

#include "llvm/ADT/StringMap.h"

namespace distopt {

/// An op of a dialect that is known only by name, and the builder of its
/// replacement. Nothing has verified the op, so every accessor checks what it
/// reads, and throws an `Error` that goes on from the op's name.
class ForeignOp {
public:
  ForeignOp(mlir::Operation *op, mlir::ImplicitLocOpBuilder &builder)
      : op(op), builder(builder) {}

  nn::Expr operand(size_t number) const;
  mlir::RankedTensorType type(size_t result = 0) const;
  Shape shape() const { return type().getShape().vec(); }

  /// Whether a dim of that size is dynamic.
  bool isDynamic(int64_t size) const { return dist::isDynamic(op, size); }

  int64_t integer(llvm::StringRef name) const;
  /// A list of `size` numbers. One that is left out is all `fallback`.
  Shape integers(llvm::StringRef name, int64_t size,
                 std::optional<int64_t> fallback = {}) const;
  /// Distinct dims of a tensor of that rank.
  Shape dims(llvm::StringRef name, int64_t rank) const;
  /// The same, from a field of an attribute such as `#stablehlo.dot<...>`. A
  /// field that is left out is empty.
  Shape dims(llvm::StringRef name, llvm::StringRef field, int64_t rank) const;
  /// `LT`, for `#stablehlo<comparison_direction LT>`; "" if it is left out.
  llvm::StringRef keyword(llvm::StringRef name) const;

  /// The op's region as text in which values are numbered, such as
  /// `add(0,1) return(2)`, by which known bodies are recognised.
  std::string body() const;

  /// A region's block, which must take and return values of these types.
  mlir::Block &region(unsigned number, mlir::TypeRange arguments,
                      std::optional<mlir::TypeRange> results = {}) const;
  /// Moves such a block's ops to the builder, and gives what it returns.
  llvm::SmallVector<mlir::Value, 1>
  inlineRegion(mlir::Block &block, mlir::ValueRange arguments) const;

  mlir::Operation *op;
  mlir::ImplicitLocOpBuilder &builder;
};

/// What follows the dialect's name in an attribute of an unknown dialect.
llvm::StringRef opaqueText(mlir::Attribute attr);

/// Whether the op's regions are code on whole tensors, as a loop's are.
bool holdsCode(mlir::Operation *op);
/// Whether they are functions of single elements, as a reduction's is.
bool hasScalarBodies(mlir::Operation *op);

/// Runs `work`, and reports what it throws as said of `op`.
mlir::LogicalResult blame(mlir::Operation *op, llvm::function_ref<void()> work);

/// By an op's name, what builds its results.
using Converters = llvm::StringMap<
    std::function<llvm::SmallVector<mlir::Value, 1>(ForeignOp)>>;

/// Adds the converter of a StableHLO op with one result.
template <typename Build>
void addConverter(Converters &converters, llvm::StringRef name, Build build) {
  converters[("stablehlo." + name).str()] = [build](ForeignOp op) {
    return llvm::SmallVector<mlir::Value, 1>{mlir::Value(build(op))};
  };
}

void addElementwiseConverters(Converters &converters);
void addElementaryConverters(Converters &converters);
void addSpecialConverters(Converters &converters);
void addPoolingConverters(Converters &converters);
void addReductionConverters(Converters &converters);
void addSortingConverters(Converters &converters);
void addBitConverters(Converters &converters);
void addShapeConverters(Converters &converters);
void addContractionConverters(Converters &converters);
void addIndexingConverters(Converters &converters);
void addControlConverters(Converters &converters);
void addDynamicConverters(Converters &converters);

} // namespace distopt

#endif // DISTOPT_PASSES_IMPORT_STABLEHLO_FOREIGNOP_H
