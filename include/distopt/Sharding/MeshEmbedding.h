#ifndef DISTOPT_SHARDING_MESHEMBEDDING_H
#define DISTOPT_SHARDING_MESHEMBEDDING_H

#include "distopt/Sharding/Sharding.h"

namespace distopt {

/// Expresses one mesh in the axes of another that has the same ranks.
class MeshEmbedding {
public:
  /// Returns nothing unless each axis of `mesh` is a part of an axis of `base`.
  static std::optional<MeshEmbedding> find(const Mesh &mesh, const Mesh &base);

  Axes translate(const Axes &axes) const;
  Sharding translate(Sharding sharding) const;

private:
  /// For each axis of the embedded mesh, the part of a base axis that it is.
  Axes parts;
};

} // namespace distopt

#endif // DISTOPT_SHARDING_MESHEMBEDDING_H
