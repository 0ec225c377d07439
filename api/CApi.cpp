#include "CApiError.h"

#include "distopt/Api/Compiler.h"
#include "distopt/Runtime/Session.h"
#include "distopt/Schedule/Playback.h"
#include "distopt/Support/Json.h"

using namespace distopt;

struct DistOptSession {
  Session session;
  /// The text that the last call gave out.
  std::string text;
};

const char *distoptVersion() { return DISTOPT_VERSION; }

const char *distoptErrorMessage(const DistOptError *error) {
  return error->message.c_str();
}

void distoptErrorDestroy(DistOptError *error) { delete error; }

DistOptError *distoptSessionCreate(const char *program, const char *programName,
                                   const char *plan, const char *planName,
                                   const char *backend,
                                   DistOptSession **session) {
  return guarded([&] {
    Compiler compiler{.target = backend};
    if (plan)
      compiler.plan = Plan::parse(plan, planName);
    *session = new DistOptSession{
        {compiler.compile({program, programName}), backend}, {}};
  });
}

void distoptSessionDestroy(DistOptSession *session) { delete session; }

DistOptError *distoptSessionTensors(DistOptSession *session,
                                    const char **json) {
  return guarded([&] {
    Json list = Json::array();
    for (const TensorInfo &tensor : session->session.manifest().tensors)
      list.push_back({{"name", tensor.name},
                      {"aliases", tensor.aliases},
                      {"role", toString(tensor.role)},
                      {"dtype", toString(tensor.type)},
                      {"shape", tensor.layout.shape()}});
    session->text = toText(list);
    *json = session->text.c_str();
  });
}

DistOptError *distoptSessionReport(DistOptSession *session, const char **json) {
  return guarded([&] {
    session->text = session->session.report().toJson();
    *json = session->text.c_str();
  });
}

DistOptError *distoptSessionTimeline(DistOptSession *session,
                                     const char **text) {
  return guarded([&] {
    session->text = draw(session->session.manifest().schedule);
    *text = session->text.c_str();
  });
}

DistOptError *distoptSessionStartTrace(DistOptSession *session) {
  return guarded([&] { session->session.startTrace(); });
}

DistOptError *distoptSessionSaveTrace(DistOptSession *session,
                                      const char *path) {
  return guarded([&] { writeFile(path, session->session.takeTrace()); });
}

DistOptError *distoptSessionWrite(DistOptSession *session, const char *name,
                                  const void *data, size_t bytes) {
  return guarded([&] {
    session->session.write(session->session.tensor(name),
                           {static_cast<const std::byte *>(data), bytes});
  });
}

DistOptError *distoptSessionRead(DistOptSession *session, const char *name,
                                 void *data, size_t bytes) {
  return guarded([&] {
    session->session.read(session->session.tensor(name),
                          {static_cast<std::byte *>(data), bytes});
  });
}

DistOptError *distoptSessionStep(DistOptSession *session) {
  return guarded([&] { session->session.step(); });
}
