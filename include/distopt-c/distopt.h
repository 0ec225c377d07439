/* The C interface to distopt, on which the Python package sits.
 *
 * A function that can fail returns null on success, or an error that the caller
 * destroys. No exception crosses this interface. Strings are UTF-8. One thread
 * at a time may use a session; different sessions are independent. */

#ifndef DISTOPT_C_DISTOPT_H
#define DISTOPT_C_DISTOPT_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct DistOptError DistOptError;

/* A compiled program with its ranks and their tensors. */
typedef struct DistOptSession DistOptSession;

const char *distoptVersion(void);

/* The text lives as long as the error. */
const char *distoptErrorMessage(const DistOptError *error);
void distoptErrorDestroy(DistOptError *error);

/* Compiles the IR text `program` under `plan`, which is JSON text or null, and
 * starts its ranks on `backend`, "cpu" or "cuda". The two names stand for the
 * texts in messages. */
DistOptError *distoptSessionCreate(const char *program, const char *programName,
                                   const char *plan, const char *planName,
                                   const char *backend,
                                   DistOptSession **session);
void distoptSessionDestroy(DistOptSession *session);

/* Sets `json` to a list of the session's tensors, each an object with "name",
 * "aliases", "role", "dtype" (as safetensors names them) and "shape". The text
 * lives until the next call on the session. */
DistOptError *distoptSessionTensors(DistOptSession *session, const char **json);

/* The same for the report. */
DistOptError *distoptSessionReport(DistOptSession *session, const char **json);

/* Copy a whole tensor, dense and row-major, to or from the ranks. `bytes` must
 * be its size. */
DistOptError *distoptSessionWrite(DistOptSession *session, const char *name,
                                  const void *data, size_t bytes);
DistOptError *distoptSessionRead(DistOptSession *session, const char *name,
                                 void *data, size_t bytes);

/* Runs one step. A tensor that was never written starts from its initializer
 * and the plan's seed. */
DistOptError *distoptSessionStep(DistOptSession *session);

#ifdef __cplusplus
}
#endif

#endif /* DISTOPT_C_DISTOPT_H */
