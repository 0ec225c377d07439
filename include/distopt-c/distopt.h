/* The C interface to distopt, on which the Python package sits. client.h adds
 * the clients, buffers and executables that a session is made of, and DLPack.
 *
 * A function that can fail returns null on success, or an error that the caller
 * destroys. No exception crosses this interface, and a null where a value is
 * needed is an error. Strings are UTF-8. One thread at a time may use a session
 * and those that share its client, as the sessions beside it do. Any other
 * calls may run at once.
 *
 * Where each rank is a process, all make the same calls on their sessions in
 * the same order, from one thread at a time. Only the calls that give a text,
 * the rank or the steps may be made by one alone, and distoptSessionReadAlone.
 *
 * In a forked child, calls on the parent's sessions and jobs fail at once, and
 * destroying them does nothing.
 *
 * A struct that the caller fills can gain fields, behind its `structSize`. Zero
 * the struct, as any initialiser does, and set that field to its `sizeof`; a
 * size of 0 says that the struct ends there. The library gives the fields that
 * a shorter struct lacks their defaults, and refuses a longer one unless the
 * fields that it does not know are zero. */

#ifndef DISTOPT_C_DISTOPT_H
#define DISTOPT_C_DISTOPT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct DistOptError DistOptError;

/* A compiled program with its ranks and their tensors. */
typedef struct DistOptSession DistOptSession;

const char *distoptVersion(void);

/* Returns the checksum that checkpoints use. It shows accidents, not forgery.
 */
uint64_t distoptChecksum(const void *data, size_t bytes);
/* Returns how much more memory this process can use, within its control group's
 * limit.
 */
int64_t distoptAvailableHostBytes(void);

/* The text lives as long as the error. */
const char *distoptErrorMessage(const DistOptError *error);
void distoptErrorDestroy(DistOptError *error);

/* Compiles the IR text `program` under `plan`, which is JSON text or null, and
 * starts its ranks on `backend`, "cpu", "mpi" or "cuda". The two names stand
 * for the texts in messages. */
DistOptError *distoptSessionCreate(const char *program, const char *programName,
                                   const char *plan, const char *planName,
                                   const char *backend,
                                   DistOptSession **session);
void distoptSessionDestroy(DistOptSession *session);

typedef struct DistOptSessionOptions {
  /* How long a rank may stall before all are stopped; 0 for no limit. */
  double timeoutSeconds;
  /* Whether SIGINT and SIGTERM stop a call that is under way. If the host has a
   * handler, that is called, and only a second signal stops the call. */
  int watchesSignals;
  /* Whether a step is captured as a CUDA graph. */
  int capturesStep;
  size_t structSize;
} DistOptSessionOptions;

/* Does the same with options. Null, here and above, means a timeout of 600
 * seconds, and neither of the switches. */
DistOptError *distoptSessionCreateWith(const char *program,
                                       const char *programName,
                                       const char *plan, const char *planName,
                                       const char *backend,
                                       const DistOptSessionOptions *options,
                                       DistOptSession **session);

/* Sets `json` to what a plan's file holds, in UTF-8 and without comments. The
 * text lives until this thread's next call of this function. */
DistOptError *distoptPlanRead(const char *path, const char **json);

/* A compiled program. It never changes, so threads may share it. */
typedef struct DistOptBundle DistOptBundle;

/* Zeros give the defaults. */
typedef struct DistOptCompileOptions {
  /* "cpu" (the default) or "cuda". */
  const char *target;
  /* For CUDA. By default, the first GPU's, or "sm_90" if there is none. */
  const char *arch;
  /* For an argument with dynamic dims, a text like "x:8x16". An argument that
   * has none keeps its dynamic dims until `distoptBundleBind`. */
  const char *const *shapes;
  size_t numShapes;
  /* Whether it is to be saved, and not only run in this process. */
  int toBeSaved;
  /* Whether a search writes its progress to standard error. */
  int showsProgress;
  /* Whether SIGINT and SIGTERM stop a search, as they stop a session. */
  int watchesSignals;
  size_t structSize;
} DistOptCompileOptions;

/* Compiles, as the first half of distoptSessionCreate does. `options` may be
 * null. */
DistOptError *distoptCompile(const char *program, const char *programName,
                             const char *plan, const char *planName,
                             const DistOptCompileOptions *options,
                             DistOptBundle **bundle);
/* A bundle is saved as a folder, and is code: load only those that you trust.
 */
DistOptError *distoptBundleSave(const DistOptBundle *bundle,
                                const char *folder);
DistOptError *distoptBundleLoad(const char *folder, DistOptBundle **bundle);
/* Gives a bundle's dynamic dims their sizes, with no compilation. `shapes` has
 * a text like "x:8x16" for each argument with such dims. The new bundle shares
 * the machine code, and is verified. It is an error if the bundle was not
 * compiled for the shapes. */
DistOptError *distoptBundleBind(const DistOptBundle *bundle,
                                const char *const *shapes, size_t numShapes,
                                DistOptBundle **bound);
int64_t distoptBundleNumRanks(const DistOptBundle *bundle);
void distoptBundleDestroy(DistOptBundle *bundle);

/* The processes that run a bundle together, each the rank of its own number.
 * All of them create it together. Its sessions keep it alive. */
typedef struct DistOptJob DistOptJob;

/* The job that a back end has by itself: MPI's processes for "mpi", and for
 * "cuda" under mpirun or srun; otherwise this one, which runs all ranks. */
DistOptError *distoptJobOfBackend(const char *backend, DistOptJob **job);

/* The members of the MPI_Comm at `comm`, which is duplicated. It must be of the
 * MPI that distopt was built with, started with MPI_THREAD_MULTIPLE. MPI cannot
 * call a collective off, so a failure within a step ends these processes. */
DistOptError *distoptJobOverMpi(const void *comm, DistOptJob **job);

/* One rank's part in a collective on host memory. */
typedef struct DistOptCollective {
  /* "all_reduce", "all_gather", "reduce_scatter", "all_to_all", or "broadcast",
   * which copies the first member's `from` to the others' `to`. */
  const char *kind;
  int group;
  /* As safetensors names it; and "sum", "max" or "min". */
  const char *dtype, *reduction;
  /* The elements in one piece. A buffer of several pieces holds them in the
   * order of the group's members. Only a broadcast's two buffers overlap. */
  int64_t count;
  const void *from;
  void *to;
} DistOptCollective;

/* One end of a transfer between two ranks. */
typedef struct DistOptMessage {
  int isSend;
  int64_t peer;
  void *data;
  int64_t bytes;
} DistOptMessage;

/* A communicator of the host's. Its functions get `host`, are called from other
 * threads, and return when their work is done: with null, or with the reason
 * for a failure, which must last until the next call. */
typedef struct DistOptCommunicator {
  void *host;
  int64_t rank, size;
  /* Sets up a group, and numbers it. All ranks make the same number of calls,
   * each with its own group, and the groups of one call partition the ranks. */
  const char *(*addGroup)(void *host, const int64_t *members, size_t count,
                          int *group);
  const char *(*collective)(void *host, const DistOptCollective *call);
  /* The messages must progress together. Those between the same two ranks are
   * matched in order. */
  const char *(*transfer)(void *host, const DistOptMessage *messages,
                          size_t count);
  /* The job has failed for good. This must make the calls above fail, also one
   * that is under way, or end the process. */
  void (*stop)(void *host, const char *reason);
  /* These two are optional, and go together. With them, an error says where
   * every rank is. `tell` sends a text to all other ranks. `listen` gives a
   * text that has arrived, which must last until its next call, or null.
   * Neither may block, and both must work while a call above is under way. */
  void (*tell)(void *host, const char *text);
  const char *(*listen)(void *host, int64_t *sender);
  size_t structSize;
} DistOptCommunicator;

/* CPU ranks do all their communication through it. GPUs use it to start NCCL,
 * and to agree on each call. `host` must outlive the job and its sessions. */
DistOptError *
distoptJobOverCommunicator(const DistOptCommunicator *communicator,
                           DistOptJob **job);
/* This process's number. */
int64_t distoptJobProcess(const DistOptJob *job);
/* The number of the job's processes, and of those on this machine. */
int64_t distoptJobSize(const DistOptJob *job);
int64_t distoptJobLocalSize(const DistOptJob *job);
/* Sets `all` to every process's bytes, one after another, and `sizes` to how
 * many each gave. Both live until the next call on the job. All processes must
 * name the same `call`, such as "choosing a seed", or all get an error. */
DistOptError *distoptJobMeet(DistOptJob *job, const char *call,
                             const void *data, size_t bytes, const void **all,
                             const size_t **sizes);
/* distoptJobSummon asks the other processes to come to the meeting that this
 * one goes to next, and distoptJobIsSummoned tells an idle process of that.
 * Neither blocks. */
DistOptError *distoptJobSummon(DistOptJob *job);
DistOptError *distoptJobIsSummoned(DistOptJob *job, int *isSummoned);
void distoptJobDestroy(DistOptJob *job);

/* Starts a bundle on a client of its own, as the second half of
 * distoptSessionCreate does. `job` and `options` may be null. */
DistOptError *distoptSessionStart(const DistOptBundle *bundle,
                                  const char *backend, const DistOptJob *job,
                                  const DistOptSessionOptions *options,
                                  DistOptSession **session);

/* Starts another program on the weights, state and settings of `home`, which it
 * keeps alive and whose client it shares: the same model for another shape of
 * batch, or without its optimizer. Tensors go by name, and those that both lay
 * out alike are shared in place. With `evaluates`, its steps neither count nor
 * change the optimizer's state, other than its accumulated gradients. */
DistOptError *distoptSessionStartBeside(const DistOptBundle *bundle,
                                        DistOptSession *home, int evaluates,
                                        DistOptSession **session);

/* The one rank that this process runs, or -1 if it runs them all. */
int64_t distoptSessionRank(const DistOptSession *session);
/* The steps so far, with those before the checkpoint that it started from. */
int64_t distoptSessionSteps(const DistOptSession *session);

/* Sets `json` to a list of the session's tensors, each an object with "name",
 * "aliases", "role", "dtype" (as safetensors names them), "shape", "written"
 * (whether a step writes it), "has_rows" (whether it is an input whose dim 0 is
 * the batch) and "copy_of" (the tensor whose values it has in another type, or
 * null). The text lives until the next call on the session. */
DistOptError *distoptSessionTensors(DistOptSession *session, const char **json);

/* Sets `json` in the same way to the run's progress: an object with "steps",
 * "rows" (the position in the data, to which each step adds the batch's rows),
 * and keys that identify the run. Setting it changes the keys that `json` has,
 * which corrects the position, or moves a run to a new session. */
DistOptError *distoptSessionProgress(DistOptSession *session,
                                     const char **json);
DistOptError *distoptSessionSetProgress(DistOptSession *session,
                                        const char *json);

/* Sets `json` in the same way to the report. */
DistOptError *distoptSessionReport(DistOptSession *session, const char **json);

/* Sets `text` in the same way to the pipeline's schedule, drawn as plain text.
 */
DistOptError *distoptSessionTimeline(DistOptSession *session,
                                     const char **text);

/* The steps between these two calls are written to `path` as Chrome's trace
 * events. */
DistOptError *distoptSessionStartTrace(DistOptSession *session);
DistOptError *distoptSessionSaveTrace(DistOptSession *session,
                                      const char *path);

/* These two copy a global tensor, dense and row-major, to or from the ranks.
 * `bytes` must be its size. */
DistOptError *distoptSessionWrite(DistOptSession *session, const char *name,
                                  const void *data, size_t bytes);
DistOptError *distoptSessionRead(DistOptSession *session, const char *name,
                                 void *data, size_t bytes);

/* Reads weights or state with no other process taking part. It sets `isRead` to
 * 0 unless this process's ranks hold the global tensor, and it has a value. */
DistOptError *distoptSessionReadAlone(DistOptSession *session, const char *name,
                                      void *data, size_t bytes, int *isRead);

/* Writes `count` rows of an input, from row `first` on. They must include those
 * that this process's ranks read. */
DistOptError *distoptSessionWriteRows(DistOptSession *session, const char *name,
                                      int64_t first, int64_t count,
                                      const void *data, size_t bytes);

/* Sets `json` to the part of a tensor that this process must give for it to be
 * written: for each dim, a list of ascending [begin, end) ranges. The part is
 * empty if other processes give all. The text lives until the next call on the
 * session. */
DistOptError *distoptSessionShardToWrite(DistOptSession *session,
                                         const char *name, const char **json);
/* Writes a tensor from that part, dense and row-major. */
DistOptError *distoptSessionWriteShard(DistOptSession *session,
                                       const char *name, const void *data,
                                       size_t bytes);

/* Tells whether all processes have given the same bytes, going by their
 * checksums. */
DistOptError *distoptSessionCompare(DistOptSession *session, const void *data,
                                    size_t bytes, int *areEqual);

/* Meets as distoptJobMeet does, but under the session's timeout. There is an
 * entry for each process, and the results live until the next call on the
 * session. */
DistOptError *distoptSessionMeet(DistOptSession *session, const char *call,
                                 const void *data, size_t bytes,
                                 const void **all, const size_t **sizes);

/* A checkpoint is a folder, and loads under any plan. After a failed save or
 * load, the session and any earlier checkpoint are as they were. A save fails
 * if another job is saving there, if the folder holds a checkpoint that this
 * session does not descend from, if it would replace finite values by others,
 * or if it would lose an earlier job's attachment or a frozen layer's moments.
 */
DistOptError *distoptSessionSave(DistOptSession *session, const char *folder);
DistOptError *distoptSessionLoad(DistOptSession *session, const char *folder,
                                 int weightsOnly);

/* Zeros give the defaults. The options of process 0 count. */
typedef struct DistOptSaveOptions {
  /* Whether to replace another run's checkpoint, or finite values, anyway. */
  int overwrite;
  /* Bytes of the host's own, which are committed with the checkpoint. */
  const void *attachment;
  size_t attachmentBytes;
  /* What an export is to write, if not all weights: a JSON object with "file",
   * the file's name; "tensors", the checkpoint's names by the exported ones;
   * "beside", the texts of other files by their names; and "refusal", if that
   * file cannot be made, with the reason. Null keeps the description of the
   * checkpoint that the session loaded. */
  const char *exportJson;
  size_t structSize;
} DistOptSaveOptions;

DistOptError *distoptSessionSaveWith(DistOptSession *session,
                                     const char *folder,
                                     const DistOptSaveOptions *options);

/* A save that is written in the background. It counts as one of the sessions
 * that share its client, and may outlive them. */
typedef struct DistOptSave DistOptSave;

/* Starts to save the present state, which later calls do not change. The save
 * commits by itself, and keeps other saves from the folder until then. */
DistOptError *distoptSessionStartSave(DistOptSession *session,
                                      const char *folder,
                                      const DistOptSaveOptions *options,
                                      DistOptSave **save);
/* Returns when the save has committed or failed. All processes call it, and get
 * any one's failure. With `isAlone`, as for an exit after an error, a process
 * needs no other, and learns only of the failures that it sees itself. */
DistOptError *distoptSaveWait(DistOptSave *save, int isAlone);
/* Waits alone, unless there has been a wait, and drops any failure. */
void distoptSaveDestroy(DistOptSave *save);

/* Zeros give the defaults. All processes give the same. */
typedef struct DistOptLoadOptions {
  /* Whether to start a new run from the weights and buffers. */
  int weightsOnly;
  /* The session keeps the moments of weights that it does not train in host
   * memory, and saves them again, unless this is set. */
  int dropsFrozenMoments;
  size_t structSize;
} DistOptLoadOptions;

DistOptError *distoptSessionLoadWith(DistOptSession *session,
                                     const char *folder,
                                     const DistOptLoadOptions *options);

/* Sets `json` to an object with "step", "rows" (null in format 1), "tag", which
 * identifies the save, the optimizer's "settings", and "tensors", each with its
 * "role", "dtype", "shape" and "group". The attachment is verified, and has 0
 * bytes if there is none. Both live until this thread's next call of this
 * function. */
DistOptError *distoptCheckpointDescribe(const char *folder, const char **json,
                                        const void **attachment,
                                        size_t *attachmentBytes);
/* Joins a checkpoint's weights into one safetensors file. `file` may also be a
 * folder that exists, or that ends with a slash. */
DistOptError *distoptCheckpointExport(const char *folder, const char *file);

/* Runs one step. A tensor that was never written starts from its initializer
 * and the plan's seed. If a check of the program fails, as for an index out of
 * range, the step changes nothing and the session stays usable. */
DistOptError *distoptSessionStep(DistOptSession *session);

/* What a step costs. It does not depend on what it was made from. */
typedef struct DistOptReport DistOptReport;

/* Reports on a program and a plan, as distoptSessionCreate takes them, with no
 * tensor allocated and no kernel compiled. Both search if the plan has "auto",
 * and write their progress to standard error. */
DistOptError *distoptEstimate(const char *program, const char *programName,
                              const char *plan, const char *planName,
                              const char *backend, int watchesSignals,
                              DistOptReport **report);
DistOptError *distoptBundleCreateReport(const DistOptBundle *bundle,
                                        DistOptReport **report);
DistOptError *distoptSessionCreateReport(DistOptSession *session,
                                         DistOptReport **report);
void distoptReportDestroy(DistOptReport *report);

/* The report as JSON, and as a table for a terminal. A text lives until the
 * next call on the report. */
DistOptError *distoptReportJson(DistOptReport *report, const char **json);
DistOptError *distoptReportTable(DistOptReport *report, const char **text);
/* As a page if the name ends in ".html", and otherwise as JSON. */
DistOptError *distoptReportSave(const DistOptReport *report, const char *path);
/* Writes the plan, with everything filled in. */
DistOptError *distoptReportSavePlan(const DistOptReport *report,
                                    const char *path);

/* Where each rank of a plan is. It never changes, so threads may share it. */
typedef struct DistOptTopology DistOptTopology;

/* dp, pp, sharding, ep, sep and mp. */
#define DISTOPT_NUM_AXES 6

/* Reads "mesh", "order" and "seed" of the JSON text `plan`. */
DistOptError *distoptTopologyCreate(const char *plan, const char *planName,
                                    DistOptTopology **topology);
void distoptTopologyDestroy(DistOptTopology *topology);

/* Fills two arrays of DISTOPT_NUM_AXES, from the slowest axis to the fastest.
 * The names live as long as the topology. */
void distoptTopologyAxes(const DistOptTopology *topology, const char **names,
                         int64_t *degrees);
int64_t distoptTopologyWorldSize(const DistOptTopology *topology);

/* Fills an array of DISTOPT_NUM_AXES, in that same order. */
DistOptError *distoptTopologyCoordinates(const DistOptTopology *topology,
                                         int64_t rank, int64_t *coordinates);
/* The rank with a coordinate for each of `axes`, and 0 on the others. */
DistOptError *distoptTopologyRankAt(const DistOptTopology *topology,
                                    const char *const *axes, size_t numAxes,
                                    const int64_t *coordinates, int64_t *rank);

/* A group is the ranks that differ on `axes` alone, in row-major order of those
 * axes as they are given. `ranks` has room for `capacity` of them: a group's
 * size for the group of one rank, and the world size for all groups, which
 * come one after another. */
DistOptError *distoptTopologyGroupSize(const DistOptTopology *topology,
                                       const char *const *axes, size_t numAxes,
                                       int64_t *size);
DistOptError *distoptTopologyGroup(const DistOptTopology *topology,
                                   int64_t rank, const char *const *axes,
                                   size_t numAxes, int64_t *ranks,
                                   size_t capacity);
DistOptError *distoptTopologyGroups(const DistOptTopology *topology,
                                    const char *const *axes, size_t numAxes,
                                    int64_t *ranks, size_t capacity);

/* A rank's node, and its number within that node. */
DistOptError *distoptTopologyPlacement(const DistOptTopology *topology,
                                       int64_t rank, int64_t ranksPerNode,
                                       int64_t *node, int64_t *localRank);

/* Into how many parts the batch is sharded, which of them a rank reads, and
 * that part's rows, from `begin` up to but not including `end`. */
int64_t distoptTopologyDataWorldSize(const DistOptTopology *topology);
DistOptError *distoptTopologyDataRank(const DistOptTopology *topology,
                                      int64_t rank, int64_t *dataRank);
DistOptError *distoptTopologyRows(const DistOptTopology *topology, int64_t rank,
                                  int64_t batchSize, int64_t *begin,
                                  int64_t *end);

/* Seeds for generators outside the program. The global one is equal within an
 * mp group, and the data one on the ranks of one data rank. All others differ.
 */
DistOptError *distoptTopologySeeds(const DistOptTopology *topology,
                                   int64_t rank, uint32_t *globalSeed,
                                   uint32_t *localSeed, uint32_t *dataSeed);

#ifdef __cplusplus
}
#endif

#endif /* DISTOPT_C_DISTOPT_H */
