/* A file system without locks, on which a job can be held up at any moment.
 *
 * With MOCK_LOCKS=local every lock is granted, as to jobs on two nodes under
 * Lustre's localflock. Otherwise none is. With MOCK_STOP=N the process stops
 * itself before its N-th flush, rename or removal in MOCK_FOLDER, and with
 * MOCK_STOP=commit before it renames a file to index.json. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static int isSet(const char *variable, const char *value) {
  return strcmp(getenv(variable), value) == 0;
}

static void count(void) {
  static _Atomic int calls;
  if (++calls == atoi(getenv("MOCK_STOP")))
    raise(SIGSTOP);
}

/* Loading a bundle writes temporary files, before any save has begun. */
static void countIfSaved(const char *path) {
  const char *folder = getenv("MOCK_FOLDER");
  if (strncmp(path, folder, strlen(folder)) == 0)
    count();
}

int fcntl(int descriptor, int command, ...) {
  if (command == F_SETLK) {
    errno = ENOLCK;
    return isSet("MOCK_LOCKS", "local") ? 0 : -1;
  }
  va_list rest;
  va_start(rest, command);
  void *argument = va_arg(rest, void *);
  va_end(rest);
  return REAL(fcntl)(descriptor, command, argument);
}

int fcntl64(int descriptor, int command, ...) __attribute__((alias("fcntl")));

int fsync(int descriptor) {
  count();
  return REAL(fsync)(descriptor);
}

int remove(const char *path) {
  countIfSaved(path);
  return REAL(remove)(path);
}

int rename(const char *from, const char *to) {
  countIfSaved(to);
  if (isSet("MOCK_STOP", "commit") && strcmp(basename(to), "index.json") == 0)
    raise(SIGSTOP);
  return REAL(rename)(from, to);
}
