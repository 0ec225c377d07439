#include "KernelCache.h"

#include "distopt/Support/Error.h"
#include "distopt/Support/Files.h"

#include "llvm/ADT/SmallString.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/BLAKE3.h"
#include "llvm/Support/CachePruning.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#include <unistd.h>

using llvm::ArrayRef;
using llvm::StringRef;
namespace fs = llvm::sys::fs;

namespace distopt {
namespace {

std::string digestOf(ArrayRef<StringRef> texts) {
  llvm::BLAKE3 hasher;
  for (StringRef text : texts) {
    hasher.update(concat(text.size(), ":"));
    hasher.update(text);
  }
  return llvm::toHex(hasher.final<16>(), /*LowerCase=*/true);
}

/// Its files are code, so it is used only if nobody else can write there.
std::optional<Path> findFolder() {
  llvm::SmallString<128> folder;
  if (const char *given = std::getenv("DISTOPT_CACHE"))
    folder = given;
  else if (llvm::sys::path::cache_directory(folder))
    llvm::sys::path::append(folder, "distopt");
  fs::file_status status;
  if (folder.empty() ||
      fs::create_directories(folder, /*IgnoreExisting=*/true, fs::owner_all) ||
      fs::status(folder, status) || status.getUser() != geteuid() ||
      (status.permissions() & (fs::group_write | fs::others_write)))
    return std::nullopt;
  return folder.str().str();
}

/// An entry is the digest of its code, and then the code.
std::optional<std::string> read(const Path &entry) {
  try {
    std::string contents = readFile(entry);
    size_t length = digestOf({}).size();
    StringRef code = StringRef(contents).substr(length);
    if (contents.starts_with(digestOf(code)))
      return code.str();
  } catch (const Error &) {
    return std::nullopt;
  }
  return std::nullopt;
}

bool write(const Path &entry, const std::string &code) {
  try {
    writeFile(entry, digestOf(StringRef(code)) + code);
    return true;
  } catch (const Error &) {
    return false;
  }
}

} // namespace

std::string compileOnce(ArrayRef<StringRef> inputs,
                        llvm::function_ref<std::string()> compile) {
  std::optional<Path> folder = findFolder();
  if (!folder)
    return compile();
  // LLVM prunes only the files that are named so.
  Path entry = *folder / ("llvmcache-" + digestOf(inputs));
  if (std::optional<std::string> code = read(entry))
    return *code;
  std::string code = compile();
  llvm::CachePruningPolicy policy;
  policy.Expiration = std::chrono::days(30);
  policy.MaxSizeBytes = uint64_t{1} << 30;
  if (write(entry, code))
    llvm::pruneCache(folder->string(), policy);
  return code;
}

} // namespace distopt
