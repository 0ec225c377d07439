#ifndef DISTOPT_SUPPORT_FILES_H
#define DISTOPT_SUPPORT_FILES_H

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

namespace distopt {

using Path = std::filesystem::path;

/// File names and their contents.
using FileSet = std::map<std::string, std::string>;

std::string readFile(const Path &path);

/// Writes under a temporary name and renames, so a failure leaves an earlier
/// file whole.
void writeFile(const Path &path, std::string_view contents);

/// The same for a folder, which is replaced as a whole.
void writeFolder(const Path &path, const FileSet &files);

/// Fails now if `writeFile` would have nowhere to write.
void requireWritableFile(const Path &path);

/// A fresh folder that is removed with its contents on destruction.
class TemporaryFolder {
public:
  /// Its name is `prefix` and a random suffix.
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
