#include "distopt/Support/Files.h"

#include "distopt/Support/Error.h"

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <fcntl.h>
#include <memory>
#include <random>
#include <sys/mman.h>
#include <unistd.h>
#include <utility>

namespace fs = std::filesystem;

namespace distopt {
namespace {

using File = std::unique_ptr<std::FILE, int (*)(std::FILE *)>;

Error systemError(const Path &path, const char *action) {
  return errorIn(path, "cannot ", action, ": ", std::strerror(errno));
}

/// Errors name `shown`, the path that the user knows.
void writeInPlace(const Path &path, std::string_view contents,
                  const Path &shown) {
  File file(std::fopen(path.c_str(), "wb"), std::fclose);
  if (!file ||
      std::fwrite(contents.data(), 1, contents.size(), file.get()) !=
          contents.size() ||
      std::fclose(file.release()) != 0)
    throw systemError(shown, "write");
}

/// Returns `path` without links or a trailing separator, so that a sibling of
/// the result is on the same file system.
Path resolve(const Path &path) {
  std::error_code error;
  Path resolved = fs::weakly_canonical(fs::absolute(path), error);
  if (error)
    throw errorIn(path, "cannot write: ", error.message());
  return resolved.has_filename() ? resolved : resolved.parent_path();
}

void requireWritableParent(const Path &path) {
  if (access(resolve(path).parent_path().c_str(), W_OK) != 0)
    throw systemError(path, "write");
}

} // namespace

bool isDeviceOrPipe(const Path &path) {
  std::error_code ignored;
  return fs::is_other(path, ignored);
}

bool isSamePlace(const Path &one, const Path &other) {
  auto placeOf = [](const Path &path) {
    std::error_code error;
    Path resolved = fs::weakly_canonical(fs::absolute(path), error);
    return (error ? path : resolved) / "";
  };
  return placeOf(one) == placeOf(other);
}

std::string readFile(const Path &path, int64_t limit) {
  auto requireWithinLimit = [&](uintmax_t size) {
    if (std::cmp_greater(size, limit))
      throw errorIn(path, "it is past the limit of ", limit, " bytes");
  };
  if (std::error_code ignored; fs::is_regular_file(path, ignored))
    requireWithinLimit(fs::file_size(path, ignored));
  File file(std::fopen(path.c_str(), "rb"), std::fclose);
  if (!file)
    throw systemError(path, "read");
  std::string contents;
  std::array<char, 1 << 16> buffer{};
  while (!std::feof(file.get())) {
    size_t count = std::fread(buffer.data(), 1, buffer.size(), file.get());
    if (std::ferror(file.get()))
      throw systemError(path, "read");
    requireWithinLimit(contents.size() + count);
    contents.append(buffer.data(), count);
  }
  return contents;
}

void requireWritableFile(const Path &path) {
  if (isDeviceOrPipe(path))
    return;
  requireWritableParent(path);
  if (fs::is_directory(path))
    throw errorIn(path, "cannot write: it is a folder");
}

MappedFile::MappedFile(const Path &path) {
  std::error_code notRegular;
  size_t size = fs::file_size(path, notRegular);
  if (notRegular || size == 0) {
    auto text = std::make_shared<std::string>(readFile(path));
    view = *text;
    owner = std::move(text);
    return;
  }
  File file(std::fopen(path.c_str(), "rb"), std::fclose);
  void *data =
      file ? mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fileno(file.get()), 0)
           : MAP_FAILED;
  if (data == MAP_FAILED)
    throw systemError(path, "read");
  owner.reset(data, [size](void *pages) { munmap(pages, size); });
  view = {static_cast<const char *>(data), size};
}

AtomicFile::AtomicFile(const Path &path) : shown(path) {
  // Renaming over /dev/stdout and its like would replace the device.
  if (isDeviceOrPipe(path)) {
    descriptor = open(path.c_str(), O_WRONLY | O_CLOEXEC);
  } else {
    requireWritableFile(path);
    target = resolve(path);
    temporary =
        concat(target.string(), ".tmp-", std::hex, std::random_device()());
    descriptor =
        open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  }
  if (descriptor < 0)
    throw systemError(shown, "write");
}

AtomicFile::~AtomicFile() {
  if (descriptor >= 0)
    close(descriptor);
  if (!temporary.empty())
    unlink(temporary.c_str());
}

void AtomicFile::append(std::string_view bytes) {
  while (!bytes.empty()) {
    ssize_t written = write(descriptor, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR)
      throw systemError(shown, "write");
    bytes.remove_prefix(std::max<ssize_t>(written, 0));
  }
}

void AtomicFile::commit() {
  if (close(std::exchange(descriptor, -1)) != 0 ||
      (!temporary.empty() &&
       std::rename(temporary.c_str(), target.c_str()) != 0))
    throw systemError(shown, "write");
  temporary.clear();
}

void AtomicFile::commitDurably() {
  if (temporary.empty())
    return commit();
  if (fsync(descriptor) != 0)
    throw systemError(shown, "write");
  commit();
  // The new name is part of the folder, so the folder is flushed too. Not every
  // file system can flush a folder.
  descriptor = open(target.parent_path().c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor >= 0 && fsync(descriptor) != 0 && errno != EINVAL)
    throw systemError(shown, "write");
}

void writeFile(const Path &path, std::string_view contents) {
  AtomicFile file(path);
  file.append(contents);
  file.commit();
}

void writeFolder(const Path &path, const FileSet &files) {
  requireWritableParent(path);
  Path target = resolve(path);
  bool replaces = fs::exists(target);
  TemporaryFolder scratch(target);
  Path temporary = scratch.path() / "new";
  fs::create_directory(temporary);
  for (const auto &[name, contents] : files)
    writeInPlace(temporary / name, contents, path / name);
  if (renameat2(AT_FDCWD, temporary.c_str(), AT_FDCWD, target.c_str(),
                replaces ? RENAME_EXCHANGE : 0) == 0)
    return;

  // Network file systems cannot exchange two names atomically.
  Path aside = scratch.path() / "old";
  if (!replaces || std::rename(target.c_str(), aside.c_str()) != 0)
    throw systemError(path, "write");
  if (std::rename(temporary.c_str(), target.c_str()) != 0) {
    std::rename(aside.c_str(), target.c_str());
    throw errorIn(path, "cannot replace the folder");
  }
}

TemporaryFolder::TemporaryFolder(const Path &prefix) {
  std::string name = prefix.string() + ".tmp-XXXXXX";
  if (!mkdtemp(name.data()))
    throw systemError(prefix, "write");
  folder = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(folder, ignored);
}

} // namespace distopt
