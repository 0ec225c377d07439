#ifndef DISTOPT_PASSES_VERIFY_SOUNDNESS_H
#define DISTOPT_PASSES_VERIFY_SOUNDNESS_H

#include "distopt/Dist/Annotations.h"

namespace distopt {

/// Checks ops whose operands are as they need them: one that computes against
/// its rule, and one that moves data against the two shardings that it claims
/// to turn into one another.
class SoundnessCheck {
public:
  explicit SoundnessCheck(const Mesh &mesh) : mesh(mesh) {}

  mlir::LogicalResult verify(mlir::Operation *op);

private:
  const Mesh &mesh;
  Memo<std::optional<std::string>> verdicts;
};

} // namespace distopt

#endif // DISTOPT_PASSES_VERIFY_SOUNDNESS_H
