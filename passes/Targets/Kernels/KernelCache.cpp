#include "KernelCache.h"

#include "distopt/Support/Error.h"
#include "distopt/Support/Files.h"

#include "llvm/ADT/SmallString.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/BLAKE3.h"
#include "llvm/Support/CachePruning.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/ThreadPool.h"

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
std::optional<std::string> readEntry(const Path &entry) {
  auto contents = llvm::MemoryBuffer::getFile(entry.string());
  if (!contents)
    return std::nullopt;
  StringRef text = (*contents)->getBuffer(),
            code = text.substr(digestOf({}).size());
  return text.starts_with(digestOf(code)) ? std::optional(code.str())
                                          : std::nullopt;
}

void writeEntry(const Path &entry, StringRef code) {
  llvm::consumeError(
      llvm::writeToOutput(entry.string(), [&](llvm::raw_ostream &out) {
        out << digestOf(code) << code;
        return llvm::Error::success();
      }));
}

} // namespace

std::string symbolFor(StringRef name, StringRef source) {
  constexpr size_t kDigits = 12;
  return concat(name.str(), "_", digestOf(source).substr(0, kDigits));
}

llvm::Expected<std::vector<std::string>> compileEachOnce(
    ArrayRef<std::string> sources, StringRef compiler,
    llvm::function_ref<llvm::Expected<std::string>(size_t)> compile) {
  std::optional<Path> folder = findFolder();
  // LLVM prunes only the files that are named so.
  auto entryOf = [&](size_t number) {
    return *folder / ("llvmcache-" + digestOf({sources[number], compiler}));
  };

  std::vector<std::string> codes(sources.size()), errors(sources.size());
  std::vector<size_t> missing;
  for (size_t number = 0; number < sources.size(); ++number) {
    if (std::optional<std::string> code =
            folder ? readEntry(entryOf(number)) : std::nullopt)
      codes[number] = std::move(*code);
    else
      missing.push_back(number);
  }

  llvm::DefaultThreadPool threads;
  for (size_t number : missing)
    threads.async([&, number] {
      if (llvm::Error error = compile(number).moveInto(codes[number]))
        errors[number] = llvm::toString(std::move(error));
      else if (folder)
        writeEntry(entryOf(number), codes[number]);
    });
  threads.wait();
  for (const std::string &error : errors)
    if (!error.empty())
      return llvm::createStringError(llvm::inconvertibleErrorCode(),
                                     llvm::Twine(error));

  llvm::CachePruningPolicy policy;
  policy.Expiration = std::chrono::days(30);
  policy.MaxSizeBytes = uint64_t{1} << 30;
  if (folder && !missing.empty())
    llvm::pruneCache(folder->string(), policy);
  return codes;
}

} // namespace distopt
