/* Clients, buffers and executables, and their exchange with frameworks through
 * DLPack. The conventions of distopt.h hold here too.
 *
 * A client owns the ranks' threads, devices and communicators. A buffer is a
 * tensor whose shards live on a client's ranks. An executable is a bundle that
 * is loaded on a client, and runs on its buffers. Buffers and executables keep
 * their client alive, so handles may be destroyed in any order. One thread at a
 * time may use a client and all that is on it, but any may destroy a buffer.
 *
 * Where each rank is a process, all make the same calls in the same order. One
 * alone may only describe something, lend a shard, or destroy a handle. */

#ifndef DISTOPT_C_CLIENT_H
#define DISTOPT_C_CLIENT_H

#include "distopt-c/distopt.h"

#include <dlpack/dlpack.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct DistOptClient DistOptClient;
typedef struct DistOptExecutable DistOptExecutable;
typedef struct DistOptBuffer DistOptBuffer;

/* Starts and connects `numRanks` ranks on `backend`. `job` and `options` may be
 * null. After a failure within a step, the client refuses all further work. */
DistOptError *distoptClientCreate(const char *backend, const DistOptJob *job,
                                  int64_t numRanks,
                                  const DistOptSessionOptions *options,
                                  DistOptClient **client);
int64_t distoptClientNumRanks(const DistOptClient *client);
void distoptClientDestroy(DistOptClient *client);

/* Loads a bundle of the client's number of ranks. That starts no thread, and
 * makes only those groups of ranks that the client lacks. A client's
 * executables share one arena for their temporaries. */
DistOptError *distoptExecutableLoad(DistOptClient *client,
                                    const DistOptBundle *bundle,
                                    DistOptExecutable **executable);
void distoptExecutableDestroy(DistOptExecutable *executable);
/* Lists the arguments and results as distoptSessionTensors lists tensors. */
DistOptError *distoptExecutableTensors(DistOptExecutable *executable,
                                       const char **json);
DistOptError *distoptExecutableCreateReport(DistOptExecutable *executable,
                                            DistOptReport **report);

typedef struct DistOptRunArguments {
  /* A name and a buffer for each of the executable's tensors but its results. A
   * buffer that is laid out otherwise, or is another client's, is resharded
   * through the host. A result may be given too, to donate memory for it. */
  const char *const *names;
  DistOptBuffer *const *buffers;
  size_t count;
  /* Null, or a flag for each buffer. The step updates a donated buffer's memory
   * in place, and after success the handle can only be destroyed, so a
   * donated weight or state that the step writes must be an output. Any other
   * buffer keeps its value, so the step copies one that it writes. */
  const int *donated;
  /* Names of tensors that the step writes: results, or updated weights and
   * state. `outputs` gets a new buffer for each. */
  const char *const *outputNames;
  DistOptBuffer **outputs;
  size_t numOutputs;
  size_t structSize;
} DistOptRunArguments;

/* Runs one step. If a check of the program fails, no buffer changes. */
DistOptError *distoptExecutableRun(DistOptExecutable *executable,
                                   const DistOptRunArguments *arguments);

/* Makes a buffer that is laid out for the executable's tensor `name`, and
 * copies the global tensor `values` to it. That may have any strides, and for a
 * float any float type. It must be ready, and be in host memory or on a GPU of
 * this process's ranks. With null, the buffer gets the tensor's initial values.
 */
DistOptError *distoptBufferCreate(DistOptExecutable *executable,
                                  const char *name, const DLTensor *values,
                                  DistOptBuffer **buffer);
void distoptBufferDestroy(DistOptBuffer *buffer);

/* Sets `json` to an object with "dtype", "shape" and "shards". Each of this
 * process's shards has its "rank", its "device" as DLPack's type and number,
 * and for each dim the half-open "ranges" of its global indices. The text lives
 * until the next call on the buffer. */
DistOptError *distoptBufferDescribe(DistOptBuffer *buffer, const char **json);

/* Copies the global tensor to new host memory, which `tensor` owns. */
DistOptError *distoptBufferGather(DistOptBuffer *buffer,
                                  DLManagedTensor **tensor);

/* Zeros give the defaults. */
typedef struct DistOptLendOptions {
  /* Whether the borrower promises not to write. That spares two passes over the
   * shard for its checksum, which on a GPU go through the host. */
  int isTrusted;
  /* Whether to give a copy in host memory instead, which may be written. */
  int copiesToHost;
  size_t structSize;
} DistOptLendOptions;

/* Lends a rank's shard where it lies, with no copy. `options` may be null.
 *
 * The view is ready on any stream, and keeps its memory and its values until
 * its deleter is called, from any thread: the buffer moves to new memory if it
 * is used meanwhile. The view is for reading. After a write to it, every use of
 * the shard fails with an error, unless the buffer had moved already. */
DistOptError *distoptBufferLend(DistOptBuffer *buffer, int64_t rank,
                                const DistOptLendOptions *options,
                                DLManagedTensor **tensor);

/* The destructor for a Python capsule that holds one of these tensors. It calls
 * the deleter unless a consumer has taken the tensor. */
void distoptReleaseCapsule(void *capsule);

/* Starts a session with tensors of its own on an existing client. */
DistOptError *distoptSessionStartOn(const DistOptBundle *bundle,
                                    DistOptClient *client,
                                    DistOptSession **session);
/* Gives a new handle of the session's client. */
DistOptError *distoptSessionGetClient(DistOptSession *session,
                                      DistOptClient **client);
/* These two pass a tensor's present value from and to a session. A buffer that
 * is laid out alike shares the session's memory until either of them is
 * written. */
DistOptError *distoptSessionGetBuffer(DistOptSession *session, const char *name,
                                      DistOptBuffer **buffer);
DistOptError *distoptSessionSetBuffer(DistOptSession *session, const char *name,
                                      const DistOptBuffer *buffer);
/* Copies `values`, as distoptBufferCreate takes them, to the session's tensor.
 * If `firstRow` is negative they are the global tensor, and otherwise the rows
 * of an input from that row on. */
DistOptError *distoptSessionImport(DistOptSession *session, const char *name,
                                   const DLTensor *values, int64_t firstRow);

/* A routine for `nn.custom_call`. It gets one rank's shards of the operands and
 * then of the results, and must call each tensor's deleter. Their memory is
 * valid only during the call. On a GPU it puts its work on `stream`, which is
 * a cudaStream_t. The ranks' threads call it at the same time. It returns null,
 * or a message that lives until the thread's next call. */
typedef const char *(*DistOptRoutine)(void *host, DLManagedTensor **tensors,
                                      size_t count, void *stream);
/* Gives a callee its routine, for the programs that this process loads from now
 * on. */
DistOptError *distoptRegisterRoutine(const char *callee, DistOptRoutine routine,
                                     void *host);

#ifdef __cplusplus
}
#endif

#endif /* DISTOPT_C_CLIENT_H */
