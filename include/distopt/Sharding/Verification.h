#ifndef DISTOPT_SHARDING_VERIFICATION_H
#define DISTOPT_SHARDING_VERIFICATION_H

#include "distopt/Sharding/Reshard.h"
#include "distopt/Sharding/Rule.h"

/// These checks judge layouts by the definitions alone, and not by how the
/// layouts were chosen. Each returns nothing if all is well.
namespace distopt {

/// Returns why an op that runs on shards with the layouts `operands` would not
/// give shards with the layouts `results`.
std::optional<std::string> whyInvalid(const Mesh &mesh, const Rule &rule,
                                      const std::vector<Layout> &operands,
                                      const std::vector<Layout> &results);

/// Returns why the transform would not turn `from` into the transform's result.
std::optional<std::string> whyInvalid(const Mesh &mesh, const Layout &from,
                                      const ReshardTransform &transform);

} // namespace distopt

#endif // DISTOPT_SHARDING_VERIFICATION_H
