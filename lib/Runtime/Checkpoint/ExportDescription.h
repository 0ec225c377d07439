#ifndef DISTOPT_LIB_RUNTIME_CHECKPOINT_EXPORTDESCRIPTION_H
#define DISTOPT_LIB_RUNTIME_CHECKPOINT_EXPORTDESCRIPTION_H

#include "distopt/Support/Json.h"

namespace distopt {

/// What an export writes. A host gives a description with a save if the export
/// is not simply all weights, as for an adapter.
struct ExportDescription {
  /// The name under which the model's loader looks for the weights.
  std::string file;
  /// The checkpoint's names, by the exported ones.
  std::map<std::string, std::string> tensors;
  /// The files that go in the same folder.
  FileSet beside;
  /// If not empty, why that file cannot be made of the checkpoint's tensors.
  std::string refusal;

  Json toJson() const;
  /// Refuses a file's name that is a path.
  static ExportDescription fromJson(const Json &json);
};

/// Returns whether the name is that of a file within a folder, and nothing
/// further away.
bool isPlainFileName(std::string_view name);

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_CHECKPOINT_EXPORTDESCRIPTION_H
