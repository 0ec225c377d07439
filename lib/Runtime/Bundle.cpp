#include "distopt/Runtime/Bundle.h"

#include "distopt/Support/Error.h"

namespace distopt {

const std::string &Bundle::file(const std::string &name) const {
  auto found = files.find(name);
  if (found == files.end())
    throw Error("the bundle has no ", name);
  return found->second;
}

Bundle Bundle::load(const Path &folder) {
  Path manifestPath = folder / kManifestFile;
  Bundle bundle;
  bundle.manifest = Manifest::fromJson(readFile(manifestPath), manifestPath);
  std::vector<std::string> names{kSourceFile, kConstantsFile};
  if (bundle.manifest.target == "cuda")
    names.insert(names.end(), {kCudaSourceFile, bundle.cubinFile()});
  else
    names.emplace_back(kCpuKernelsFile);
  for (const std::string &name : names) {
    if (Path(name).has_parent_path())
      throw errorIn(manifestPath, "the manifest is damaged: invalid arch");
    bundle.files[name] = readFile(folder / name);
  }
  return bundle;
}

void Bundle::save(const Path &folder) const {
  FileSet all = files;
  all[kManifestFile] = manifest.toJson();
  writeFolder(folder, all, kManifestFile);
}

} // namespace distopt
