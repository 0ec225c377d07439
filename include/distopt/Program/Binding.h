#ifndef DISTOPT_PROGRAM_BINDING_H
#define DISTOPT_PROGRAM_BINDING_H

#include "distopt/Program/Bundle.h"

/// To *bind* a program's named sizes is to give its symbols values. That takes
/// no compiler, and gives a program of static sizes with the same machine code.
/// Shapes that the program was not compiled for get a `SizeError`.
namespace distopt {

/// Returns the values that the symbols have if the tensors have these shapes.
/// `shapes` needs the tensors that have formulas and are not results, and may
/// have any others.
SymbolValues symbolsFor(const Manifest &manifest,
                        const std::map<std::string, Shape> &shapes);

/// Returns the message for `values` that make `condition` negative.
std::string explainBrokenCondition(Size condition, const SymbolValues &values);

/// Throws an `Error` that names a tensor, unless all sizes are numbers.
void requireBound(const Manifest &manifest);

/// Both functions check the conditions, and return what has no named sizes as
/// it is. What they return is not verified yet.
Manifest bindSizes(const Manifest &manifest, const SymbolValues &values);
Bundle bindSizes(const Bundle &bundle, const SymbolValues &values);

} // namespace distopt

#endif // DISTOPT_PROGRAM_BINDING_H
