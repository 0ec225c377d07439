#ifndef DISTOPT_API_C_HANDLES_H
#define DISTOPT_API_C_HANDLES_H

#include "distopt-c/distopt.h"
#include "distopt/Api/Compiler.h"
#include "distopt/Runtime/Session.h"
#include "distopt/Support/Error.h"

struct DistOptError {
  std::string message;
};

struct DistOptBundle {
  distopt::Bundle bundle;
  bool canBeSaved = true;
};

namespace distopt {

/// What the processes gave at a meeting, as the C API hands it out.
struct Meeting {
  std::string joined;
  std::vector<size_t> sizes;

  void giveOut(const std::vector<std::string> &texts, const void **all,
               const size_t **eachSize);
};

} // namespace distopt

struct DistOptJob {
  std::shared_ptr<distopt::Job> job;
  distopt::Meeting meeting;
  distopt::OwningProcess owner;
};

struct DistOptSession {
  /// It keeps its job and its lender alive.
  std::shared_ptr<distopt::Session> session;
  /// The text that the last call gave out.
  std::string text;
  distopt::Meeting meeting;
  distopt::OwningProcess owner;
};

namespace distopt {

/// Does `work`, and turns an exception into the C API's error.
template <typename Work>
DistOptError *guarded(Work work) {
  try {
    work();
    return nullptr;
  } catch (const std::exception &error) {
    return new DistOptError{error.what()};
  } catch (...) {
    return new DistOptError{"a failure of an unknown kind"};
  }
}

/// The argument `name`, which must not be null.
template <typename Pointer>
Pointer given(Pointer argument, std::string_view name) {
  if (!argument)
    throw Error("the argument `", name, "` is null");
  return argument;
}

inline Session &sessionOf(const DistOptSession *handle) {
  given(handle, "session")->owner.require("session");
  return *handle->session;
}

inline Job &jobOf(const DistOptJob *handle) {
  given(handle, "job")->owner.require("job");
  return *handle->job;
}

inline std::string_view textAt(const void *data, size_t bytes) {
  return {static_cast<const char *>(bytes ? given(data, "data") : ""), bytes};
}

/// Keeps `text` in the session, and points `to` at it.
inline void giveOut(DistOptSession *session, std::string text,
                    const char **to) {
  session->text = std::move(text);
  *given(to, "text") = session->text.c_str();
}

/// These two take the C API's arguments, in which a name may be null.
Source sourceOf(const char *program, const char *name);
Compiler compilerFor(const char *plan, const char *planName,
                     const DistOptCompileOptions &options);

} // namespace distopt

#endif // DISTOPT_API_C_HANDLES_H
