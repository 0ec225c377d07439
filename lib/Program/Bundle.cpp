#include "distopt/Program/Bundle.h"

#include "distopt/Support/Checksum.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/Json.h"
#include "distopt/Support/Spelling.h"

namespace distopt {

const std::string &Bundle::file(const std::string &name) const {
  auto found = files.find(name);
  if (found == files.end())
    throw Error("the bundle has no ", name);
  return found->second;
}

static std::string sharedCubinFile(const Manifest &manifest) {
  return concat("kernels.", manifest.arch, ".cubin");
}

std::string Bundle::cubinFile(const KernelInfo &kernel) const {
  std::string shared = sharedCubinFile(manifest);
  return files.contains(shared)
             ? shared
             : concat("kernels.", kernel.name, ".", manifest.arch, ".cubin");
}

uint64_t Bundle::fingerprint() const {
  // Causes have the model's path, which may differ from host to host.
  Manifest running = manifest;
  running.causes.clear();
  running.whyStatic.clear();
  std::string parts = running.toJson();
  for (const auto &[name, contents] : files)
    parts += concat(name, checksumOf(contents));
  return checksumOf(parts);
}

/// Version control may change a text's line ends, and that does no harm.
static std::string digestOf(const Path &name, std::string contents) {
  if (Path type = name.extension();
      type == ".json" || type == ".mlir" || type == ".cu")
    std::erase(contents, '\r');
  return concat(std::hex, checksumOf(contents));
}

static void requireUndamaged(const Path &folder, const std::string &manifest,
                             const FileSet &others) {
  Path path = folder / Bundle::kChecksumsFile;
  if (!std::filesystem::exists(path))
    return;
  Json checksums = readJson(path, limits::kSettingsBytes);
  auto check = [&](const std::string &name, const std::string &contents) {
    if (!checksums.contains(name) ||
        checksums[name] != digestOf(name, contents))
      throw errorIn(
          folder / name,
          "it is damaged, or has changed since it was compiled\nnote: "
          "to run a bundle that you have edited, remove its ",
          Bundle::kChecksumsFile);
  };
  check(Bundle::kManifestFile, manifest);
  for (const auto &[name, contents] : others)
    check(name, contents);
}

Bundle Bundle::load(const Path &folder) {
  Path manifestPath = folder / kManifestFile;
  if (!std::filesystem::exists(manifestPath))
    throw errorIn(folder, "it has no ", kManifestFile,
                  ", so it is not a bundle");
  Bundle bundle;
  std::string text = readFile(manifestPath, limits::kTextBytes);
  bundle.manifest = Manifest::fromJson(text, manifestPath);
  auto read = [&](const std::string &name) {
    if (Path(name).has_parent_path())
      throw errorIn(manifestPath, "the manifest is damaged: ", inQuotes(name),
                    " is not a file's name");
    if (!bundle.files.contains(name))
      bundle.files[name] = readFile(folder / name);
  };
  read(kSourceFile);
  read(kConstantsFile);
  if (bundle.manifest.target == "cuda") {
    read(kCudaSourceFile);
    if (std::filesystem::exists(folder / sharedCubinFile(bundle.manifest)))
      read(sharedCubinFile(bundle.manifest));
    for (const KernelInfo &kernel : bundle.manifest.kernels)
      read(bundle.cubinFile(kernel));
  } else {
    read(kCpuKernelsFile);
  }
  requireUndamaged(folder, text, bundle.files);
  return bundle;
}

/// Saving replaces all of a folder, so a mistyped name must not destroy other
/// work.
static void requireReplaceable(const Path &folder) {
  namespace fs = std::filesystem;
  if (!fs::exists(folder) || (fs::is_directory(folder) && fs::is_empty(folder)))
    return;
  auto refuse = [&](const std::string &why) {
    return errorIn(folder, why,
                   ", so it is not replaced; remove it or choose another name");
  };
  if (!fs::exists(folder / Bundle::kManifestFile) ||
      !fs::exists(folder / Bundle::kConstantsFile))
    throw refuse("it exists and is not a bundle");
  for (const fs::directory_entry &entry : fs::directory_iterator(folder)) {
    std::string name = entry.path().filename();
    if (name != Bundle::kManifestFile && name != Bundle::kSourceFile &&
        name != Bundle::kConstantsFile && name != Bundle::kCpuKernelsFile &&
        name != Bundle::kCudaSourceFile && name != Bundle::kChecksumsFile &&
        !(name.starts_with("kernels.") && name.ends_with(".cubin")))
      throw refuse("it has " + name + ", which is no part of a bundle");
  }
}

void Bundle::save(const Path &folder) const {
  requireReplaceable(folder);
  FileSet all = files;
  all[kManifestFile] = manifest.toJson();
  Json checksums;
  for (const auto &[name, contents] : all)
    checksums[name] = digestOf(name, contents);
  all[kChecksumsFile] = toText(checksums, 2) + "\n";
  writeFolder(folder, all);
}

} // namespace distopt
