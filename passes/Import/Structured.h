#ifndef DISTOPT_PASSES_IMPORT_STRUCTURED_H
#define DISTOPT_PASSES_IMPORT_STRUCTURED_H

#include "Tuple.h"

namespace distopt {

/// Adds the converter of a StableHLO op whose body needs the table too, which
/// must therefore stay where it is.
inline void addConverterWithBody(Converters &converters, llvm::StringRef name,
                                 Tuple (*build)(ForeignOp,
                                                const Converters &)) {
  converters[("stablehlo." + name).str()] = [build, &converters](ForeignOp op) {
    return valuesOf(build(op, converters));
  };
}

/// The names of dims in the `spec` of an op of `nn`.
inline std::string lettersOf(llvm::ArrayRef<int64_t> dims) {
  std::string letters;
  for (int64_t dim : dims)
    letters += static_cast<char>('a' + dim);
  return letters;
}

/// The type in which a dot or a convolution multiplies: the result's, unless
/// that would round an operand. It is as precise as any `precision_config` or
/// `algorithm` can ask for with these types, so neither is read.
mlir::Type productType(ForeignOp op);
nn::Expr convolution(ForeignOp op);

void addPoolingConverters(Converters &converters);
void addReductionConverters(Converters &converters);
void addSortingConverters(Converters &converters);

} // namespace distopt

#endif // DISTOPT_PASSES_IMPORT_STRUCTURED_H
