#include "Index.h"
#include "distopt/Runtime/Checkpoint/Checkpoint.h"
#include "distopt/Support/Checksum.h"
#include "distopt/Support/Error.h"

namespace distopt {

static std::string readAttachment(const Path &folder,
                                  const CheckpointIndex::Attachment &saved) {
  std::string bytes = readFile(folder / saved.file);
  if (checksumOf(bytes) != saved.checksum)
    throw errorIn(folder / saved.file,
                  "it is damaged: it is not the attachment that was saved");
  return bytes;
}

CheckpointDescription describeCheckpoint(const Path &folder) {
  CheckpointDescription description;
  withCurrentIndex(folder, [&](const CheckpointIndex &index) {
    if (index.attachment)
      description.attachment = readAttachment(folder, *index.attachment);
    std::map<std::string, Json> tensors;
    for (const auto &[name, tensor] : index.tensors)
      tensors[name] = {{"role", toString(tensor.role)},
                       {"dtype", toString(tensor.type)},
                       {"shape", tensor.shape},
                       {"group", tensor.group ? Json(*tensor.group) : Json()}};
    std::map<std::string, double> settings;
    for (const auto &[name, setting] : index.settings)
      settings[name] = setting.value;
    description.json =
        toText({{"step", index.step},
                {"rows", index.rows ? Json(*index.rows) : Json()},
                {"tag", index.tag},
                {"settings", settings},
                {"tensors", tensors}});
  });
  return description;
}

} // namespace distopt
