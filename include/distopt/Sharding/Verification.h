#ifndef DISTOPT_SHARDING_VERIFICATION_H
#define DISTOPT_SHARDING_VERIFICATION_H

#include "distopt/Sharding/Reshard.h"
#include "distopt/Sharding/Rule.h"

/// Judges layouts by the definitions alone, and not by how they were chosen.
namespace distopt {

/// Why an op that runs on these blocks would not give those.
std::optional<std::string> whyInvalid(const Mesh &mesh, const Rule &rule,
                                      const std::vector<Layout> &operands,
                                      const std::vector<Layout> &results);

/// Why the step would not turn `from` into its result.
std::optional<std::string> whyInvalid(const Mesh &mesh, const Layout &from,
                                      const ReshardStep &step);

} // namespace distopt

#endif // DISTOPT_SHARDING_VERIFICATION_H
