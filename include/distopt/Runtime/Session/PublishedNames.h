#ifndef DISTOPT_RUNTIME_SESSION_PUBLISHEDNAMES_H
#define DISTOPT_RUNTIME_SESSION_PUBLISHEDNAMES_H

#include "distopt/Program/Manifest.h"
#include "distopt/TensorIO/Safetensors.h"

namespace distopt {

/// Returns a published file's tensors under the program's names.
///
/// A file of a base model lacks the prefix that a model with a head gives it:
/// `h.0.ln_1.weight` stands for `transformer.h.0.ln_1.weight`, if only one
/// weight fits and the file lacks that weight. The buffers that older models
/// saved are left out, unless the program has them. Any other name stays.
TensorViews withProgramNames(const Manifest &manifest,
                             const TensorViews &tensors);

} // namespace distopt

#endif // DISTOPT_RUNTIME_SESSION_PUBLISHEDNAMES_H
