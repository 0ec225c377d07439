#include "distopt-c/distopt.h"
#include "distopt/Support/Checksum.h"
#include "distopt/Support/HostMemory.h"

uint64_t distoptChecksum(const void *data, size_t bytes) {
  return distopt::checksumOf(
      {static_cast<const char *>(data), data ? bytes : 0});
}

int64_t distoptAvailableHostBytes() { return distopt::availableHostBytes(); }
