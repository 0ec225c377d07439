#ifndef DISTOPT_PASSES_TOEXEC_KERNELS_ROWFUSION_H
#define DISTOPT_PASSES_TOEXEC_KERNELS_ROWFUSION_H

#include "KernelSection.h"

/// A reduction over its innermost loops has *rows*, one for each output, of
/// *columns*. It shares a kernel with reductions of the same rows, and with
/// maps over their elements or over the rows alone, as long as no row needs
/// anything of another. The kernel then takes each row through all its
/// sections, so a norm or a softmax goes over memory once.
namespace distopt::exec {

/// Appends a section to kernels that run one after another, and fuses it with
/// earlier kernels where it can. Kernels that are independent may change
/// places.
void appendFusingRows(std::vector<KernelSections> &kernels,
                      KernelSection section);

/// Gives the sections of a kernel the same loops. Returns the buffers that can
/// become local to the kernel, which then holds one row of each at a time. They
/// are chosen among the buffers that `isPrivate` says nothing else uses.
llvm::SmallVector<mlir::Value>
prepareRows(KernelSections &kernel,
            llvm::function_ref<bool(const Buffer &)> isPrivate);

} // namespace distopt::exec

#endif // DISTOPT_PASSES_TOEXEC_KERNELS_ROWFUSION_H
