#ifndef DISTOPT_RUNTIME_BACKENDS_CUDA_NVRTC_H
#define DISTOPT_RUNTIME_BACKENDS_CUDA_NVRTC_H

#include <string>

/// The entry point of `libdistopt-nvrtc.so`. It compiles CUDA C++ to machine
/// code for `arch`, such as `sm_90`, and needs neither a GPU nor a driver. It
/// throws `distopt::Error`, with NVRTC's log if the source is at fault.
extern "C" void distoptCompileCuda(const std::string &source,
                                   const std::string &arch, std::string &cubin);

/// Describes NVRTC's version and the options, on which the machine code
/// depends.
extern "C" void distoptDescribeNvrtc(std::string &description);

#endif // DISTOPT_RUNTIME_BACKENDS_CUDA_NVRTC_H
