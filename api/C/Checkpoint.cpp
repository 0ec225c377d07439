#include "Handles.h"

#include "distopt/Runtime/Checkpoint/BackgroundSave.h"
#include "distopt/Support/Json.h"

using namespace distopt;

struct DistOptSave {
  BackgroundSave save;
  OwningProcess owner;
};

static SaveOptions saveOptionsOf(const DistOptSaveOptions *options) {
  DistOptSaveOptions own = readSized(options, "options");
  return {.overwrite = own.overwrite != 0,
          .attachment = textAt(own.attachment, own.attachmentBytes),
          .exportJson = own.exportJson ? own.exportJson : ""};
}

DistOptError *distoptSessionProgress(DistOptSession *session,
                                     const char **json) {
  return guarded([&] {
    const Session &home = sessionOf(session).home();
    giveOut(session,
            toText({{"steps", home.stepsDone},
                    {"rows", home.rowsDone},
                    {"attempt", home.lineage.attempt},
                    {"ancestors", home.lineage.ancestors},
                    {"own_attempts", home.lineage.ownAttempts},
                    {"export", home.lineage.exportJson}}),
            json);
  });
}

DistOptError *distoptSessionSetProgress(DistOptSession *session,
                                        const char *json) {
  return guarded([&] {
    Session &home = sessionOf(session).home();
    Json progress = parseJson(given(json, "json"), "the progress");
    auto countAt = [&](const char *key, int64_t present) {
      Json count = progress.value(key, Json(present));
      if (!count.is_number_integer() || count.get<int64_t>() < 0)
        throw Error("the progress's \"", key, "\" must be a count, not ",
                    toText(count));
      return count.get<int64_t>();
    };
    int64_t steps = countAt("steps", home.stepsDone),
            rows = countAt("rows", home.rowsDone);
    const Lineage &old = home.lineage;
    home.lineage = {progress.value("attempt", old.attempt),
                    progress.value("ancestors", old.ancestors),
                    progress.value("own_attempts", old.ownAttempts),
                    progress.value("export", old.exportJson)};
    home.stepsDone = steps;
    home.rowsDone = rows;
  });
}

DistOptError *distoptSessionSave(DistOptSession *session, const char *folder) {
  return distoptSessionSaveWith(session, folder, nullptr);
}

DistOptError *distoptSessionSaveWith(DistOptSession *session,
                                     const char *folder,
                                     const DistOptSaveOptions *options) {
  return guarded([&] {
    saveCheckpoint(sessionOf(session).home(), given(folder, "folder"),
                   saveOptionsOf(options));
  });
}

DistOptError *distoptSessionStartSave(DistOptSession *session,
                                      const char *folder,
                                      const DistOptSaveOptions *options,
                                      DistOptSave **save) {
  return guarded([&] {
    given(save, "save");
    *save = new DistOptSave{BackgroundSave(sessionOf(session).home(),
                                           given(folder, "folder"),
                                           saveOptionsOf(options))};
  });
}

DistOptError *distoptSaveWait(DistOptSave *save, int isAlone) {
  return guarded([&] {
    given(save, "save")->owner.require("save");
    isAlone ? save->save.waitAlone() : save->save.wait();
  });
}

void distoptSaveDestroy(DistOptSave *save) { destroyIfOwned(save); }

DistOptError *distoptSessionLoad(DistOptSession *session, const char *folder,
                                 int weightsOnly) {
  DistOptLoadOptions options{.weightsOnly = weightsOnly};
  return distoptSessionLoadWith(session, folder, &options);
}

DistOptError *distoptSessionLoadWith(DistOptSession *session,
                                     const char *folder,
                                     const DistOptLoadOptions *options) {
  return guarded([&] {
    DistOptLoadOptions own = readSized(options, "options");
    loadCheckpoint(sessionOf(session).home(), given(folder, "folder"),
                   {.weightsOnly = own.weightsOnly != 0,
                    .dropsFrozenMoments = own.dropsFrozenMoments != 0});
  });
}

DistOptError *distoptCheckpointDescribe(const char *folder, const char **json,
                                        const void **attachment,
                                        size_t *attachmentBytes) {
  thread_local CheckpointDescription description;
  return guarded([&] {
    description = describeCheckpoint(given(folder, "folder"));
    *given(json, "json") = description.json.c_str();
    *given(attachment, "attachment") = description.attachment.data();
    *given(attachmentBytes, "attachmentBytes") = description.attachment.size();
  });
}

DistOptError *distoptCheckpointExport(const char *folder, const char *file) {
  return guarded(
      [&] { exportCheckpoint(given(folder, "folder"), given(file, "file")); });
}
