#include "distopt/Runtime/Checkpoint/CheckpointLock.h"

#include <cstring>
#include <fcntl.h>
#include <mutex>
#include <set>
#include <sys/stat.h>

namespace distopt {
namespace {

/// Record locks do not keep a process from itself, and closing any descriptor
/// of the file ends them. So a process also notes which folders it has locked.
/// An entry names the process, since a forked child inherits the list.
std::set<std::pair<pid_t, Path>> lockedFolders;
std::mutex lockedFoldersMutex;

Error inUse(const Path &folder) {
  return errorIn(folder, "another job is saving its checkpoints there\n"
                         "note: end that job, or choose another folder");
}

} // namespace

CheckpointLock::CheckpointLock(const Path &folder) {
  std::error_code error;
  this->folder = std::filesystem::weakly_canonical(
                     std::filesystem::absolute(folder), error) /
                 "";
  if (error)
    throw errorIn(folder, "cannot write: ", error.message());
  std::scoped_lock guard(lockedFoldersMutex);
  if (lockedFolders.contains({getpid(), this->folder}))
    throw inUse(folder);
  while (!acquire(folder)) {
  }
  lockedFolders.emplace(getpid(), this->folder);
}

bool CheckpointLock::acquire(const Path &shown) {
  std::error_code error;
  createdFolder |=
      std::filesystem::create_directories(folder.parent_path(), error);
  if (error)
    throw errorIn(shown, "cannot write: ", error.message());
  Path file = folder / kFile;
  descriptor =
      open(file.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
  if (descriptor < 0) {
    int cause = errno;
    if (cause == ENOENT && !std::filesystem::exists(folder, error))
      return false;
    throw errorIn(shown / kFile, "cannot write: ", std::strerror(cause));
  }

  // Any other failure means a file system without locks, such as Lustre without
  // its option `flock`. There `PendingSave` alone keeps two jobs apart.
  struct flock entireFile{.l_type = F_WRLCK, .l_whence = SEEK_SET};
  if (fcntl(descriptor, F_SETLK, &entireFile) != 0 &&
      (errno == EAGAIN || errno == EACCES)) {
    close(descriptor);
    throw inUse(shown);
  }
  struct stat locked{}, named{};
  if (fstat(descriptor, &locked) == 0 && stat(file.c_str(), &named) == 0 &&
      locked.st_ino == named.st_ino)
    return true;
  close(descriptor);
  return false;
}

CheckpointLock::~CheckpointLock() {
  if (!owner.isThisOne())
    return;
  std::scoped_lock guard(lockedFoldersMutex);
  unlink((folder / kFile).c_str());
  close(descriptor);
  if (createdFolder)
    rmdir(folder.c_str());
  lockedFolders.erase({getpid(), folder});
}

} // namespace distopt
