#include "CommandLine.h"
#include "Destinations.h"
#include "distopt/Runtime/Checkpoint.h"

using namespace distopt;

// NOLINTNEXTLINE(bugprone-exception-escape): these options are well formed.
int main(int argc, char **argv) {
  CLI::App app("Joins a checkpoint's weights into one safetensors file",
               "dist-export");
  std::string folder, file;
  app.add_option("CHECKPOINT", folder, "The checkpoint's folder")->required();
  app.add_option("-o", file, "The file to write, such as model.safetensors")
      ->required();
  app.footer(R"(Examples:
  dist-export run -o model.safetensors)");
  return runTool(app, argc, argv, [&] {
    requireDestinations({{"-o", file}}, {{"the checkpoint's index",
                                          Path(folder) / "index.json"}});
    exportCheckpoint(folder, file);
  });
}
