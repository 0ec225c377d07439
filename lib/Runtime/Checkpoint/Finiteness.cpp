#include "distopt/Runtime/Checkpoint/Finiteness.h"

#include "distopt/Runtime/Session/Session.h"
#include "lib/Runtime/Client/Replicas.h"

#include <algorithm>
#include <cstring>
#include <limits>

namespace distopt {

/// Without its sign, a float's bits order as integers do, with NaN above
/// infinity. So one maximum, which vectorises, decides.
template <typename Bits>
static Finiteness finitenessOfBits(std::string_view elements, Bits infinity) {
  Bits largest = 0;
  for (size_t i = 0; i < elements.size() / sizeof(Bits); ++i) {
    Bits bits = 0;
    std::memcpy(&bits, elements.data() + i * sizeof bits, sizeof bits);
    largest = std::max<Bits>(largest, bits & std::numeric_limits<Bits>::max());
  }
  if (largest == infinity)
    return Finiteness::Infinite;
  return largest < infinity ? Finiteness::Finite : Finiteness::NotANumber;
}

Finiteness finitenessOf(DType type, std::string_view elements) {
  switch (type) {
  case DType::F16:
    return finitenessOfBits<int16_t>(elements, 0x7c00);
  case DType::BF16:
    return finitenessOfBits<int16_t>(elements, 0x7f80);
  case DType::F32:
    return finitenessOfBits<int32_t>(elements, 0x7f800000);
  case DType::F64:
    return finitenessOfBits<int64_t>(elements, 0x7ff0000000000000);
  default:
    return Finiteness::Finite;
  }
}

std::string_view toString(Finiteness finiteness) {
  if (finiteness == Finiteness::Finite)
    return "finite values";
  return finiteness == Finiteness::Infinite ? "an infinity" : "NaN";
}

NonFiniteTensors findNonFinite(Session &session) {
  const Manifest &manifest = session.manifest();
  std::vector<const TensorInfo *> tensors;
  for (const TensorInfo &tensor : manifest.tensors)
    if (isKept(tensor.role) && tensor.written && isFloat(tensor.type) &&
        !session.isRoundedCopy(tensor) && !tensor.isAccumulator())
      tensors.push_back(&tensor);
  if (tensors.empty())
    return {};
  session.initialize(tensors);

  // Each rank gives a byte for each tensor.
  auto scan = [&](int64_t rank) {
    std::string levels;
    for (const TensorInfo *tensor : tensors) {
      bool isFirstReplica = manifest.bytesOf(*tensor, rank) > 0 &&
                            Replicas(manifest, *tensor).firstOf(rank) == rank;
      levels += static_cast<char>(finitenessOf(
          tensor->type, isFirstReplica ? session.download(*tensor, rank) : ""));
    }
    return levels;
  };
  NonFiniteTensors found;
  for (const std::string &levels :
       session.client().gather("checking that the weights are finite", scan))
    for (size_t i = 0; i < tensors.size(); ++i)
      if (auto own = static_cast<Finiteness>(levels[i]);
          own != Finiteness::Finite)
        found[tensors[i]->name] = std::max(found[tensors[i]->name], own);
  return found;
}

} // namespace distopt
