#include "Handles.h"

#include "DLPack.h"
#include "distopt/Schedule/Playback.h"
#include "distopt/Support/Checksum.h"
#include "lib/Runtime/Client/GlobalTensors.h"

using namespace distopt;

template <typename... Arguments>
static DistOptSession *start(Arguments &&...arguments) {
  return new DistOptSession{
      std::make_shared<Session>(std::forward<Arguments>(arguments)...)};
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
    ClientOptions settings = clientOptionsOf(options);
    // From here on, the other processes learn of it if this one gives up.
    bool leads = jobOf(given(backend, "backend")).process() == 0;
    Bundle bundle = compilerFor(plan, planName,
                                {.target = backend,
                                 .showsProgress = leads,
                                 .watchesSignals = settings.watchesSignals})
                        .compile(sourceOf(program, programName));
    *session = start(std::move(bundle), backend, settings);
  });
}

DistOptError *distoptSessionStart(const DistOptBundle *bundle,
                                  const char *backend, const DistOptJob *job,
                                  const DistOptSessionOptions *options,
                                  DistOptSession **session) {
  return guarded([&] {
    given(session, "session");
    const Bundle &program = given(bundle, "bundle")->bundle;
    *session =
        start(program, createClient(backend, job,
                                    program.manifest.mesh.numRanks(), options));
  });
}

DistOptError *distoptSessionStartOn(const DistOptBundle *bundle,
                                    DistOptClient *client,
                                    DistOptSession **session) {
  return guarded([&] {
    given(session, "session");
    *session = start(given(bundle, "bundle")->bundle, clientOf(client));
  });
}

DistOptError *distoptSessionStartBeside(const DistOptBundle *bundle,
                                        DistOptSession *home, int evaluates,
                                        DistOptSession **session) {
  return guarded([&] {
    given(session, "session");
    given(home, "home")->owner.require("session");
    *session = start(given(bundle, "bundle")->bundle, home->session,
                     evaluates ? Session::Purpose::Evaluation
                               : Session::Purpose::Training);
  });
}

void distoptSessionDestroy(DistOptSession *session) { destroyIfOwned(session); }

DistOptError *distoptSessionGetClient(DistOptSession *session,
                                      DistOptClient **client) {
  return guarded([&] {
    given(client, "client");
    *client = new DistOptClient{sessionOf(session).executable().client()};
  });
}

int64_t distoptSessionRank(const DistOptSession *session) {
  if (!session || session->session->client().numProcesses() == 1)
    return -1;
  return session->session->client().ownRanks().offset;
}

int64_t distoptSessionSteps(const DistOptSession *session) {
  return session ? session->session->home().stepsDone : 0;
}

DistOptError *distoptSessionTensors(DistOptSession *session,
                                    const char **json) {
  return guarded([&] {
    giveOut(
        session,
        describeTensors(sessionOf(session).manifest(), /*withConstants=*/true),
        json);
  });
}

DistOptError *distoptSessionReport(DistOptSession *session, const char **json) {
  return guarded([&] {
    giveOut(session, sessionOf(session).executable().report().toJson(), json);
  });
}

DistOptError *distoptSessionTimeline(DistOptSession *session,
                                     const char **text) {
  return guarded([&] {
    giveOut(session, draw(sessionOf(session).manifest().schedule), text);
  });
}

DistOptError *distoptSessionStartTrace(DistOptSession *session) {
  return guarded([&] { sessionOf(session).executable().startTrace(); });
}

DistOptError *distoptSessionSaveTrace(DistOptSession *session,
                                      const char *path) {
  return guarded([&] {
    Path file = given(path, "path");
    std::string trace = sessionOf(session).executable().takeTrace();
    if (sessionOf(session).client().leads())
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
    std::span<std::byte> target = bytesAt<std::byte>(data, bytes);
    const TensorInfo &tensor = own.tensor(given(name, "name"));
    requireSize(tensor, bytes);
    own.buffer(tensor).read(target);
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

DistOptError *distoptSessionImport(DistOptSession *session, const char *name,
                                   const DLTensor *values, int64_t firstRow) {
  return guarded([&] {
    Session &own = sessionOf(session);
    const TensorInfo &tensor = own.tensor(given(name, "name"));
    ImportedTensor imported(*given(values, "values"), own.client());
    if (firstRow < 0)
      own.write(tensor, imported.asGlobal(tensor));
    else
      own.write(tensor, imported.asRows(tensor, firstRow));
  });
}

DistOptError *distoptSessionGetBuffer(DistOptSession *session, const char *name,
                                      DistOptBuffer **buffer) {
  return guarded([&] {
    given(buffer, "buffer");
    Session &own = sessionOf(session);
    *buffer = new DistOptBuffer{own.buffer(own.tensor(given(name, "name")))};
  });
}

DistOptError *distoptSessionSetBuffer(DistOptSession *session, const char *name,
                                      const DistOptBuffer *buffer) {
  return guarded([&] {
    Session &own = sessionOf(session);
    own.write(own.tensor(given(name, "name")), bufferOf(buffer));
  });
}

DistOptError *distoptSessionCompare(DistOptSession *session, const void *data,
                                    size_t bytes, int *areEqual) {
  return guarded([&] {
    given(areEqual, "areEqual");
    std::string checksum = concat(checksumOf(textAt(data, bytes)));
    std::vector<std::string> all = sessionOf(session).client().gather(
        "comparing inputs", [&](int64_t) { return checksum; });
    *areEqual = std::ranges::count(all, checksum) == std::ssize(all) ? 1 : 0;
  });
}

DistOptError *distoptSessionMeet(DistOptSession *session, const char *call,
                                 const void *data, size_t bytes,
                                 const void **all, const size_t **sizes) {
  return guarded([&] {
    std::vector<std::string> texts = sessionOf(session).client().meet(
        given(call, "call"), std::string(textAt(data, bytes)));
    session->meeting.giveOut(texts, all, sizes);
  });
}

DistOptError *distoptSessionStep(DistOptSession *session) {
  return guarded([&] { sessionOf(session).step(); });
}
