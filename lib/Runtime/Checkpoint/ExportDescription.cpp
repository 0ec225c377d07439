#include "ExportDescription.h"

#include "distopt/Support/Error.h"
#include "distopt/Support/Spelling.h"

namespace distopt {

bool isPlainFileName(std::string_view name) {
  return !name.empty() && name != "." && name != ".." &&
         name.find('/') == name.npos && name.find('\0') == name.npos;
}

Json ExportDescription::toJson() const {
  Json json{{"file", file}, {"tensors", tensors}, {"beside", beside}};
  if (!refusal.empty())
    json["refusal"] = refusal;
  return json;
}

ExportDescription ExportDescription::fromJson(const Json &json) {
  ExportDescription read;
  try {
    json.at("file").get_to(read.file);
    json.at("tensors").get_to(read.tensors);
    read.beside = json.value("beside", FileSet());
    read.refusal = json.value("refusal", "");
  } catch (const Json::exception &error) {
    throw Error(R"(an export's description needs a "file", and objects of )"
                R"(texts as its "tensors" and "beside": )",
                error.what());
  }
  if (!isPlainFileName(read.file) || !read.file.ends_with(".safetensors"))
    throw Error("an export's file must be named NAME.safetensors, with no "
                "folder, and not ",
                inQuotes(read.file));
  for (const auto &[name, contents] : read.beside)
    if (!isPlainFileName(name) || name == read.file)
      throw Error(inQuotes(name), " cannot name a file beside an export");
  if (read.tensors.contains("__metadata__"))
    throw Error(R"(an exported tensor cannot be named "__metadata__")");
  return read;
}

} // namespace distopt
