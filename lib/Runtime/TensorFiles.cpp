#include "distopt/Runtime/TensorFiles.h"

#include "distopt/Support/Error.h"
#include "distopt/Support/Spelling.h"

namespace distopt {

static void load(Session &session, const HostTensors &tensors) {
  std::map<const TensorInfo *, const HostTensors::value_type *> given;
  for (const auto &entry : tensors) {
    const auto &[name, value] = entry;
    const TensorInfo &tensor = session.tensor(name);
    if (value.type != tensor.type || value.shape != tensor.layout.shape())
      throw Error("tensor ", inQuotes(name), " is ", toString(value.type),
                  toString(value.shape), ", but the program needs ",
                  toString(tensor.type), toString(tensor.layout.shape()));
    const auto *first = given.try_emplace(&tensor, &entry).first->second;
    if (first->second.data != value.data)
      throw Error(inQuotes(first->first), " and ", inQuotes(name),
                  " are one tied tensor, but have different values");
  }
  for (const TensorInfo &tensor : session.manifest().tensors) {
    bool isRequired = tensor.role == Role::Input ||
                      tensor.role == Role::Parameter ||
                      tensor.role == Role::Frozen;
    if (isRequired && !given.contains(&tensor))
      throw Error("it has no tensor ", inQuotes(tensor.name));
  }
  // An original fills its copies, so a copy's own value has to come after it.
  for (bool isCopy : {false, true})
    for (auto [tensor, entry] : given)
      if (tensor->role != Role::Result && tensor->copyOf.has_value() == isCopy)
        session.write(*tensor, entry->second.data);
}

void loadInputs(Session &session, const HostTensors &tensors,
                const Path &path) {
  try {
    load(session, tensors);
  } catch (const Error &error) {
    throw errorIn(path, error.what());
  }
}

void saveOutputs(Session &session, const Path &path) {
  HostTensors tensors;
  // A rounded copy follows from its master, and would go stale if that were
  // edited.
  auto isRounded = [&](const TensorInfo &tensor) {
    return tensor.copyOf &&
           tensor.bytes() < session.tensor(*tensor.copyOf).bytes();
  };
  for (const TensorInfo &tensor : session.manifest().tensors)
    if (tensor.written && !isRounded(tensor))
      tensors[tensor.name] = session.read(tensor);
  writeFile(path, serializeSafetensors(tensors));
}

} // namespace distopt
