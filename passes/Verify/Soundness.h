#ifndef DISTOPT_PASSES_VERIFY_SOUNDNESS_H
#define DISTOPT_PASSES_VERIFY_SOUNDNESS_H

#include "distopt/Dist/Annotations.h"

namespace distopt {

/// Checks ops whose operands already have the shardings that the ops need. An
/// op that computes is checked against its rule. An op that moves data is
/// checked against the shardings of its operand and its result.
class SoundnessCheck {
public:
  explicit SoundnessCheck(const Mesh &mesh) : mesh(mesh) {}

  mlir::LogicalResult verify(mlir::Operation *op);

private:
  const Mesh &mesh;
  Memo<std::optional<std::string>> answers;
};

} // namespace distopt

#endif // DISTOPT_PASSES_VERIFY_SOUNDNESS_H
