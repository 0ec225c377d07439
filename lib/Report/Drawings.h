#ifndef DISTOPT_LIB_REPORT_DRAWINGS_H
#define DISTOPT_LIB_REPORT_DRAWINGS_H

#include "Markup.h"
#include "distopt/Report/Report.h"

/// These functions draw the page's pictures in SVG. A picture's size does not
/// grow with the model or the cluster.
namespace distopt {

/// Draws the first ranks by node, with rank 0's group over `axis` picked out.
Markup drawGroup(const Mesh &mesh, const Cluster &cluster, const Axis &axis);

/// Draws a tensor's shards along two dims, sharded dims if it has them, with
/// the first rank's shard picked out.
Markup drawShards(const Mesh &mesh, const Layout &layout);

/// Returns the CSS class that gives tasks of this kind their colour.
const char *styleOf(TaskKind kind);
Markup drawTimeline(const Forecast &forecast);

/// The scale goes up to `topBytes`.
Markup drawMemory(const Forecast::Stage &stage, double seconds,
                  double topBytes);

} // namespace distopt

#endif // DISTOPT_LIB_REPORT_DRAWINGS_H
