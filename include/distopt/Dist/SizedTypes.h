#ifndef DISTOPT_DIST_SIZEDTYPES_H
#define DISTOPT_DIST_SIZEDTYPES_H

#include "distopt/Support/Size.h"

#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/OpImplementation.h"

/// Sizes in types and attributes. A dim whose size is a formula is a `?`, and a
/// `#dist.sizes` lists the formulas of a type's `?`s. It is a tensor's
/// encoding, and a memref's memory space.
namespace distopt::dist {

/// A `?` that has no formula yet is `kDynamic`.
Sizes shapeOf(mlir::Type shaped);
inline Sizes shapeOf(mlir::Value value) { return shapeOf(value.getType()); }
inline Size numElementsOf(mlir::Type shaped) {
  return product(shapeOf(shaped));
}
inline Size numElementsOf(mlir::Value value) { return product(shapeOf(value)); }
/// Returns the number of elements in the example, for choices that are only
/// about speed or memory.
inline int64_t typicalElementsOf(mlir::Value value) {
  return numElementsOf(value).typical();
}
/// Whether the type has a `?` with no formula.
bool hasUnnamedDim(mlir::Type type);

mlir::RankedTensorType tensorType(const Sizes &shape, mlir::Type element);
/// Returns the tensor type with the elements of `shaped`, and another shape.
mlir::RankedTensorType withShape(mlir::Type shaped, const Sizes &shape);
/// Without `strides`, the view is dense and row-major.
mlir::MemRefType viewType(const Sizes &shape, mlir::Type element,
                          std::optional<Sizes> strides = std::nullopt);
/// Returns the strides, counted in elements, if the view is strided and starts
/// at its first element.
std::optional<Sizes> stridesIn(mlir::MemRefType view);

/// A size in an attribute is an i64, and a list of them an `array<i64>`. With a
/// formula, either is a `#dist.sizes`.
mlir::Attribute sizeAttr(mlir::MLIRContext *context, Size size);
mlir::Attribute sizesAttr(mlir::MLIRContext *context, const Sizes &sizes);
bool isSizeAttr(mlir::Attribute attr);
bool isSizesAttr(mlir::Attribute attr);
Size sizeIn(mlir::Attribute attr);
Sizes sizesIn(mlir::Attribute attr);

/// A formula is written in quotes, as in `[0, "length - 1"]`.
mlir::ParseResult parseSize(mlir::AsmParser &parser, Size &size);
mlir::OptionalParseResult parseOptionalSize(mlir::AsmParser &parser,
                                            Size &size);
void printSize(mlir::AsmPrinter &printer, Size size);

/// These are the directives `custom<Size>` and `custom<Sizes>`.
mlir::ParseResult parseSize(mlir::AsmParser &parser, mlir::Attribute &attr);
void printSize(mlir::AsmPrinter &printer, mlir::Operation *,
               mlir::Attribute attr);
mlir::ParseResult parseSizes(mlir::AsmParser &parser, mlir::Attribute &attr);
void printSizes(mlir::AsmPrinter &printer, mlir::Operation *,
                mlir::Attribute attr);

} // namespace distopt::dist

namespace distopt {

inline mlir::Diagnostic &operator<<(mlir::Diagnostic &diagnostic,
                                    std::same_as<Size> auto size) {
  return diagnostic << size.toString();
}

} // namespace distopt

namespace llvm {
ArrayRef(const distopt::Sizes &) -> ArrayRef<distopt::Size>;
} // namespace llvm

template <>
struct llvm::DenseMapInfo<distopt::Size> {
  static distopt::Size getEmptyKey() { return INT64_MIN + 1; }
  static distopt::Size getTombstoneKey() { return INT64_MIN + 2; }
  static unsigned getHashValue(distopt::Size size) {
    return llvm::hash_value(size.hash());
  }
  static bool isEqual(distopt::Size left, distopt::Size right) {
    return left == right;
  }
};

#endif // DISTOPT_DIST_SIZEDTYPES_H
