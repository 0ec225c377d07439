#ifndef DISTOPT_SHARDING_EMBEDDING_H
#define DISTOPT_SHARDING_EMBEDDING_H

#include "distopt/Sharding/Sharding.h"

namespace distopt {

/// One mesh in the terms of another with the same ranks: `[2, 4]` is the two
/// parts of `[8]`, and so is its transpose.
class Embedding {
public:
  /// Nothing, unless each axis of `mesh` is a part of an axis of `base`.
  static std::optional<Embedding> find(const Mesh &mesh, const Mesh &base);

  Axes translate(const Axes &axes) const;
  Sharding translate(Sharding sharding) const;

private:
  /// For each axis of the mesh.
  Axes parts;
};

} // namespace distopt

#endif // DISTOPT_SHARDING_EMBEDDING_H
