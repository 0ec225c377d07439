#ifndef DISTOPT_SUPPORT_FILES_H
#define DISTOPT_SUPPORT_FILES_H

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>

namespace distopt {

using Path = std::filesystem::path;

/// File names and their contents.
using FileSet = std::map<std::string, std::string>;

bool isDeviceOrPipe(const Path &path);
/// Whether two paths lead to one file or folder, which need not exist yet.
bool isSamePlace(const Path &one, const Path &other);

/// Refuses a file of more than `limit` bytes.
std::string readFile(const Path &path, int64_t limit = INT64_MAX);

/// A file's contents, of which only the pages that are used are read.
class MappedFile {
public:
  explicit MappedFile(const Path &path);

  std::string_view contents() const { return view; }

private:
  std::shared_ptr<const void> owner;
  std::string_view view;
};

/// A file that is written under a temporary name, and gets its real name only
/// when it is complete. So a failure leaves an earlier file intact.
class AtomicFile {
public:
  explicit AtomicFile(const Path &path);
  AtomicFile(const AtomicFile &) = delete;
  AtomicFile &operator=(const AtomicFile &) = delete;
  ~AtomicFile();

  void append(std::string_view bytes);
  void commit();
  /// Commits, and returns only when the file would outlast a crash of the
  /// machine.
  void commitDurably();

private:
  /// The path as the user knows it, for errors.
  Path shown;
  /// Both paths are empty for a device or a pipe, which is written in place.
  Path target, temporary;
  int descriptor = -1;
};

/// Writes a file through an `AtomicFile`.
void writeFile(const Path &path, std::string_view contents);

/// Writes a folder under a temporary name, and then replaces any earlier folder
/// with it.
void writeFolder(const Path &path, const FileSet &files);

/// Fails now if `writeFile` would have nowhere to write.
void requireWritableFile(const Path &path);

/// A fresh folder that is removed with its contents on destruction.
class TemporaryFolder {
public:
  /// The folder's name is `prefix` and a random suffix.
  explicit TemporaryFolder(
      const Path &prefix = std::filesystem::temp_directory_path() / "distopt");
  TemporaryFolder(const TemporaryFolder &) = delete;
  TemporaryFolder &operator=(const TemporaryFolder &) = delete;
  ~TemporaryFolder();

  const Path &path() const { return folder; }

private:
  Path folder;
};

} // namespace distopt

#endif // DISTOPT_SUPPORT_FILES_H
