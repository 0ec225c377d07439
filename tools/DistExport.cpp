#include "CommandLine.h"
#include "distopt/Runtime/Checkpoint/Checkpoint.h"

using namespace distopt;

// NOLINTNEXTLINE(bugprone-exception-escape): these options are well formed.
int main(int argc, char **argv) {
  CLI::App app("Joins a checkpoint's weights into one safetensors file",
               "dist-export");
  std::string folder, target;
  app.add_option("CHECKPOINT", folder, "The checkpoint's folder")->required();
  app.add_option(
         "-o", target,
         "The file to write, such as model.safetensors, or a folder for it")
      ->required();
  app.footer(R"(Examples:
  dist-export run -o model.safetensors
  dist-export run -o adapter/)");
  return runTool(app, argc, argv, [&] { exportCheckpoint(folder, target); });
}
