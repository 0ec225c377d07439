#ifndef DISTOPT_SUPPORT_OWNINGPROCESS_H
#define DISTOPT_SUPPORT_OWNINGPROCESS_H

#include "distopt/Support/Error.h"

#include <unistd.h>

namespace distopt {

/// Remembers which process made an object. A forked child has a copy of the
/// object but none of its threads, and shares its connections with the parent.
/// So the child may neither use the object nor take it down.
class OwningProcess {
public:
  bool isThisOne() const { return getpid() == owner; }

  /// Throws in a forked child. `object` is a noun, such as `session`.
  void require(std::string_view object) const {
    if (!isThisOne())
      throw Error("the ", object, " belongs to process ", owner,
                  ", and a forked child cannot use it; make this call in the "
                  "parent");
  }

private:
  pid_t owner = getpid();
};

} // namespace distopt

#endif // DISTOPT_SUPPORT_OWNINGPROCESS_H
