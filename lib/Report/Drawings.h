#ifndef DISTOPT_LIB_REPORT_DRAWINGS_H
#define DISTOPT_LIB_REPORT_DRAWINGS_H

#include "Markup.h"
#include "distopt/Report/Report.h"

/// The page's pictures, in SVG. Their size does not grow with the model or the
/// cluster.
namespace distopt {

/// The first ranks by node, with rank 0's group over `axis` picked out.
Markup drawGroup(const Mesh &mesh, const Cluster &cluster, const Axis &axis);

/// The first two dims that matter, with the first rank's block picked out.
Markup drawBlocks(const Mesh &mesh, const Layout &layout);

/// The class that gives such tasks their colour.
const char *styleOf(TaskKind kind);
Markup drawTimeline(const Forecast &forecast);

/// The scale goes up to `topBytes`.
Markup drawMemory(const Forecast::Stage &stage, double seconds,
                  double topBytes);

} // namespace distopt

#endif // DISTOPT_LIB_REPORT_DRAWINGS_H
