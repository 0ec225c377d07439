#ifndef DISTOPT_RUNTIME_BACKENDS_CUDA_NVRTC_H
#define DISTOPT_RUNTIME_BACKENDS_CUDA_NVRTC_H

#include <string>

/// The entry point of `libdistopt-nvrtc.so`. It compiles CUDA C++ to machine
/// code for `arch`, such as `sm_90`, and needs neither a GPU nor a driver. It
/// throws `distopt::Error`, with NVRTC's log if the source is at fault.
extern "C" void distoptCompileCuda(const std::string &source,
                                   const std::string &arch, std::string &cubin);

/// Describes all but the source that the machine code depends on: NVRTC's
/// version, the options and `arch`. It throws if NVRTC does not know `arch`.
extern "C" void distoptDescribeNvrtc(const std::string &arch,
                                     std::string &description);

#endif // DISTOPT_RUNTIME_BACKENDS_CUDA_NVRTC_H
