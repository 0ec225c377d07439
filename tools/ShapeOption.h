#ifndef DISTOPT_TOOLS_SHAPEOPTION_H
#define DISTOPT_TOOLS_SHAPEOPTION_H

#include "distopt/Program/Manifest.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/NamedShape.h"
#include "distopt/Support/Spelling.h"

#include <CLI/CLI.hpp>

namespace distopt {

inline void addShapeOption(CLI::App &app, std::vector<std::string> &entries) {
  app.add_option("--shape", entries,
                 "The shape of an argument with dynamic dims, as in x:8x16")
      ->allow_extra_args(false);
}

inline std::map<std::string, Shape>
readShapes(const std::vector<std::string> &entries) {
  std::map<std::string, Shape> shapes;
  for (const std::string &entry : entries)
    if (auto [place, isNew] = shapes.insert(parseNamedShape(entry)); !isNew)
      throw Error("--shape names ", inQuotes(place->first), " twice");
  return shapes;
}

/// The compiler looks up only the shapes that it lacks.
inline void requireShapesTaken(const std::vector<std::string> &entries,
                               const Manifest &manifest) {
  std::vector<std::string> inputs;
  for (const TensorInfo &tensor : manifest.tensors)
    if (tensor.role == Role::Input)
      inputs.push_back(tensor.name);
  for (const auto &[name, shape] : readShapes(entries)) {
    const TensorInfo *tensor = manifest.findTensor(name);
    if (!tensor)
      throw Error("--shape names ", inQuotes(name), ", which the program lacks",
                  suggest(name, inputs));
    if (tensor->layout.shape() != shape)
      throw Error("--shape makes ", inQuotes(name), " ", toString(shape),
                  ", but the program fixes it at ",
                  toString(tensor->layout.shape()));
  }
}

} // namespace distopt

#endif // DISTOPT_TOOLS_SHAPEOPTION_H
