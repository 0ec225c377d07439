#include "distopt/Support/Files.h"
#include "distopt/Program/Bundle.h"
#include "distopt/TensorIO/Safetensors.h"
#include "test/unit/Fails.h"

namespace distopt {
namespace files_test {

TEST(Bundle, SavingReplacesOnlyABundle) {
  TemporaryFolder scratch;
  Path folder = scratch.path() / "bundle";
  Bundle first{
      .files = {{Bundle::kConstantsFile, "1"}, {Bundle::kCpuKernelsFile, ""}}};
  first.save(folder);
  Bundle{.files = {{Bundle::kConstantsFile, "2"}}}.save(folder / "");
  EXPECT_FALSE(exists(folder / Bundle::kCpuKernelsFile));

  writeFile(folder / "notes.txt", "");
  EXPECT_THAT([&] { first.save(folder); }, failsWith("it has notes.txt"));
  EXPECT_THAT([&] { first.save(scratch.path()); },
              failsWith("is not a bundle"));
  EXPECT_EQ(readFile(folder / Bundle::kConstantsFile), "2");
  EXPECT_EQ(
      std::distance(std::filesystem::directory_iterator(scratch.path()), {}),
      1);
}

TEST(Files, ErrorsNameThePath) {
  TemporaryFolder scratch;
  EXPECT_THAT([&] { readFile(scratch.path() / "none"); },
              failsWith("none: error: cannot read"));
  EXPECT_THAT([&] { readFile(scratch.path()); }, failsWith("cannot read"));
  EXPECT_THAT([&] { writeFile(scratch.path() / "a" / "b", ""); },
              failsWith("a/b: error: cannot write"));
}

std::string fileOf(const std::string &header, size_t dataBytes) {
  uint64_t size = header.size();
  return std::string(reinterpret_cast<char *>(&size), sizeof size) + header +
         std::string(dataBytes, '\1');
}

TEST(Safetensors, ReadsWhatItWrites) {
  HostTensors tensors = parseSafetensors(
      fileOf(
          R"({"__metadata__": {}, "a": {"dtype": "I16", "shape": [2], "data_offsets": [1, 5]},
                 "b": {"dtype": "BOOL", "shape": [], "data_offsets": [0, 1]},
                 "c": {"dtype": "F32", "shape": [0, 3], "data_offsets": [1, 1]}})",
          5),
      "t");
  tensors = parseSafetensors(serializeSafetensors(tensors), "t");
  EXPECT_EQ(tensors["a"][1], 257);
  EXPECT_EQ(tensors["b"][0], 1);
  EXPECT_EQ(tensors["c"].shape, Shape({0, 3}));
}

TEST(Safetensors, RefusesDamagedFiles) {
  auto entry = [](const char *type, const char *shape, const char *offsets) {
    return concat(R"({"a": {"dtype": ")", type, R"(", "shape": )", shape,
                  R"(, "data_offsets": )", offsets, "}}");
  };
  for (const auto &[file, message] :
       std::initializer_list<std::pair<std::string, const char *>>{
           {"abc", "too short"},
           {std::string(64, '\xff'), "limit"},
           {fileOf("{}", 0).substr(0, 9), "cut short"},
           {fileOf("[]", 0), "not a JSON object"},
           {fileOf(entry("F32", "[2]", "[0, 8]"), 7),
            R"(cut short within tensor "a")"},
           {fileOf(entry("F32", "[2]", "[0, 8]"), 9), "bytes after"},
           {fileOf(entry("F32", "[2]", "[4, 12]"), 12), "gap"},
           {fileOf(entry("F32", "[3]", "[0, 8]"), 8), "its shape needs 12"},
           {fileOf(entry("F32", "[-2]", "[0, 8]"), 8), "needs a shape"},
           {fileOf(entry("F32", "[4294967296, 4294967296]", "[0, 0]"), 0),
            "limit"},
           {fileOf(entry("C64", "[1]", "[0, 8]"), 8), "unsupported dtype"}})
    EXPECT_THAT([&] { parseSafetensors(file, "t"); }, failsWith(message));
}

} // namespace files_test
} // namespace distopt
