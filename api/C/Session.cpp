#include "Handles.h"

#include "distopt/Program/TensorNames.h"
#include "distopt/Schedule/Playback.h"
#include "distopt/Support/Checksum.h"
#include "distopt/Support/Json.h"

using namespace distopt;

static SessionOptions optionsOf(const DistOptSessionOptions *options) {
  if (!options)
    return {};
  if (!(options->timeoutSeconds >= 0))
    throw Error("the timeout must be at least 0 seconds, not ",
                options->timeoutSeconds);
  return {std::chrono::duration<double>(options->timeoutSeconds),
          options->watchesSignals != 0, options->capturesStep != 0};
}

/// A session of `arguments` that keeps `needed` alive.
template <typename... Arguments>
static DistOptSession *start(std::shared_ptr<void> needed,
                             Arguments &&...arguments) {
  return new DistOptSession{
      {new Session(std::forward<Arguments>(arguments)...),
       [needed = std::move(needed)](Session *ended) { delete ended; }}};
}

template <typename Byte, typename Void>
static std::span<Byte> bytesAt(Void *data, size_t bytes) {
  return {static_cast<Byte *>(bytes ? given(data, "data") : data), bytes};
}

DistOptError *distoptSessionCreate(const char *program, const char *programName,
                                   const char *plan, const char *planName,
                                   const char *backend,
                                   DistOptSession **session) {
  return distoptSessionCreateWith(program, programName, plan, planName, backend,
                                  nullptr, session);
}

DistOptError *distoptSessionCreateWith(const char *program,
                                       const char *programName,
                                       const char *plan, const char *planName,
                                       const char *backend,
                                       const DistOptSessionOptions *options,
                                       DistOptSession **session) {
  return guarded([&] {
    given(session, "session");
    SessionOptions settings = optionsOf(options);
    // From here on, the other processes learn of it if this one gives up.
    bool leads = jobOf(given(backend, "backend")).process() == 0;
    Bundle bundle = compilerFor(plan, planName,
                                {.target = backend,
                                 .showsProgress = leads,
                                 .watchesSignals = settings.watchesSignals})
                        .compile(sourceOf(program, programName));
    *session = start(nullptr, std::move(bundle), backend, settings);
  });
}

DistOptError *distoptSessionStart(const DistOptBundle *bundle,
                                  const char *backend, const DistOptJob *job,
                                  const DistOptSessionOptions *options,
                                  DistOptSession **session) {
  return guarded([&] {
    given(session, "session");
    std::string name = given(backend, "backend");
    *session = start(job ? job->job : nullptr, given(bundle, "bundle")->bundle,
                     name, job ? jobOf(job) : jobOf(name), optionsOf(options));
  });
}

DistOptError *distoptSessionStartBeside(const DistOptBundle *bundle,
                                        DistOptSession *lender, int evaluates,
                                        DistOptSession **session) {
  return guarded([&] {
    given(session, "session");
    given(lender, "lender");
    *session = start(
        lender->session, given(bundle, "bundle")->bundle, sessionOf(lender),
        evaluates ? Session::Purpose::Evaluation : Session::Purpose::Training);
  });
}

void distoptSessionDestroy(DistOptSession *session) {
  if (session && session->owner.isThisOne())
    delete session;
}

int64_t distoptSessionRank(const DistOptSession *session) {
  if (!session)
    return -1;
  Interval own = session->session->ownRanks();
  return own.size == session->session->manifest().mesh.numRanks() ? -1
                                                                  : own.offset;
}

int64_t distoptSessionSteps(const DistOptSession *session) {
  return session ? session->session->home().stepsDone : 0;
}

DistOptError *distoptSessionTensors(DistOptSession *session,
                                    const char **json) {
  return guarded([&] {
    Json list = Json::array();
    for (const TensorInfo &tensor : sessionOf(session).manifest().tensors)
      // The session itself sees to the checks.
      if (!tensor.check && tensor.name != kWaiverName)
        list.push_back(
            {{"name", tensor.name},
             {"aliases", tensor.aliases},
             {"role", toString(tensor.role)},
             {"dtype", toString(tensor.type)},
             {"shape", tensor.layout.shape()},
             {"written", tensor.written},
             {"has_rows", tensor.hasRows},
             {"copy_of", tensor.copyOf ? Json(*tensor.copyOf) : Json()}});
    giveOut(session, toText(list), json);
  });
}

DistOptError *distoptSessionReport(DistOptSession *session, const char **json) {
  return guarded(
      [&] { giveOut(session, sessionOf(session).report().toJson(), json); });
}

DistOptError *distoptSessionTimeline(DistOptSession *session,
                                     const char **text) {
  return guarded([&] {
    giveOut(session, draw(sessionOf(session).manifest().schedule), text);
  });
}

DistOptError *distoptSessionStartTrace(DistOptSession *session) {
  return guarded([&] { sessionOf(session).startTrace(); });
}

DistOptError *distoptSessionSaveTrace(DistOptSession *session,
                                      const char *path) {
  return guarded([&] {
    Path file = given(path, "path");
    std::string trace = sessionOf(session).takeTrace();
    if (sessionOf(session).leads())
      writeFile(file, trace);
  });
}

DistOptError *distoptSessionWrite(DistOptSession *session, const char *name,
                                  const void *data, size_t bytes) {
  return guarded([&] {
    Session &own = sessionOf(session);
    own.write(own.tensor(given(name, "name")),
              bytesAt<const std::byte>(data, bytes));
  });
}

DistOptError *distoptSessionRead(DistOptSession *session, const char *name,
                                 void *data, size_t bytes) {
  return guarded([&] {
    Session &own = sessionOf(session);
    own.read(own.tensor(given(name, "name")), bytesAt<std::byte>(data, bytes));
  });
}

DistOptError *distoptSessionReadAlone(DistOptSession *session, const char *name,
                                      void *data, size_t bytes, int *isRead) {
  return guarded([&] {
    given(isRead, "isRead");
    Session &own = sessionOf(session);
    *isRead = own.readAlone(own.tensor(given(name, "name")),
                            bytesAt<std::byte>(data, bytes))
                  ? 1
                  : 0;
  });
}

DistOptError *distoptSessionWriteRows(DistOptSession *session, const char *name,
                                      int64_t first, int64_t count,
                                      const void *data, size_t bytes) {
  return guarded([&] {
    Session &own = sessionOf(session);
    own.writeRows(own.tensor(given(name, "name")), {first, count},
                  bytesAt<const std::byte>(data, bytes));
  });
}

DistOptError *distoptSessionCompare(DistOptSession *session, const void *data,
                                    size_t bytes, int *areEqual) {
  return guarded([&] {
    given(areEqual, "areEqual");
    std::string checksum = concat(checksumOf(textAt(data, bytes)));
    std::vector<std::string> all = sessionOf(session).gather(
        "comparing inputs", [&](int64_t) { return checksum; });
    *areEqual = std::ranges::count(all, checksum) == std::ssize(all) ? 1 : 0;
  });
}

DistOptError *distoptSessionMeet(DistOptSession *session, const char *call,
                                 const void *data, size_t bytes,
                                 const void **all, const size_t **sizes) {
  return guarded([&] {
    std::vector<std::string> texts = sessionOf(session).meet(
        given(call, "call"), std::string(textAt(data, bytes)));
    session->meeting.giveOut(texts, all, sizes);
  });
}

DistOptError *distoptSessionStep(DistOptSession *session) {
  return guarded([&] { sessionOf(session).step(); });
}
