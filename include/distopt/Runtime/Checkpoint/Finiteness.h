#ifndef DISTOPT_RUNTIME_CHECKPOINT_FINITENESS_H
#define DISTOPT_RUNTIME_CHECKPOINT_FINITENESS_H

#include "distopt/Support/DType.h"

#include <map>
#include <string>

namespace distopt {

class Session;

/// The worst of a tensor's elements, in ascending order. A mask may rightly
/// hold infinities, so what shows divergence is a tensor that gets worse.
enum class Finiteness : uint8_t { Finite, Infinite, NotANumber };

/// The tensors that are not finite, by name.
using NonFiniteTensors = std::map<std::string, Finiteness>;

Finiteness finitenessOf(DType type, std::string_view elements);
/// Returns words that complete "it holds", such as "NaN".
std::string_view toString(Finiteness finiteness);

/// Looks through the weights and state that a step writes. All processes call
/// it, and get the same answer.
NonFiniteTensors findNonFinite(Session &session);

} // namespace distopt

#endif // DISTOPT_RUNTIME_CHECKPOINT_FINITENESS_H
