// Measures a machine by running small programs, and fits the cost model's
// figures to their times. If the probe of launches takes 8 ms, the time of one
// launch is moved until the model forecasts 8 ms for that same program.

#include "distopt/Api/Calibration.h"

#include "distopt/Api/Compiler.h"
#include "distopt/Runtime/Session/Session.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/HostMemory.h"
#include "distopt/Support/Json.h"
#include "distopt/Support/Spelling.h"
#include "distopt/Support/Units.h"

#include "llvm/Support/FormatVariadic.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <unistd.h>

namespace distopt {
namespace {

/// A program whose time depends mostly on one figure.
struct Probe {
  std::string name;
  /// The shape and type of each rank's shard of `%x`, after the dims of the
  /// nodes and their ranks.
  std::string shard;
  /// Makes `%z` of `%x`. `{0}` stands for their type.
  std::string body;
  int64_t repeats = 1;
  std::function<double &(Cluster &)> figure;
  /// Each element of `%x` is `value`, which the body keeps as it is. Other
  /// values could become slow to compute with.
  double value = 0;

  Manifest manifest;
  double seconds = 0;
};

Probe elementwise(std::string name, int64_t elements, int64_t repeats,
                  double Cluster::*figure,
                  std::string body = "%z = nn.add %x, %x : {0}") {
  return {std::move(name), concat(elements, "xf32"), std::move(body), repeats,
          [figure](Cluster &cluster) -> double & { return cluster.*figure; }};
}

/// Returns a probe of the three matmuls of a linear layer's two passes, which
/// read their operands in different ways. Zeros would be skipped.
Probe matmuls(DType type, const char *element, int64_t size, int64_t repeats) {
  return {concat("matmuls of ", element),
          concat(size, "x", size, "x", element),
          R"(%a = nn.matmul "abmk,abnk->abmn" %x, %x : ({0}, {0}) -> {0}
             %b = nn.matmul "abmk,abkn->abmn" %x, %a : ({0}, {0}) -> {0}
             %z = nn.matmul "abkm,abkn->abmn" %a, %b : ({0}, {0}) -> {0})",
          repeats,
          [type](Cluster &cluster) -> double & { return cluster.flops[type]; },
          1.0 / static_cast<double>(size)};
}

class Calibrator {
public:
  explicit Calibrator(const Calibration &options)
      : options(options), target(targetOf(options.backend)),
        perNode(options.devicesPerNode.value_or(options.ranks)),
        cluster(Cluster::forTarget(target, options.arch)) {
    if (perNode < 1 || options.ranks < 1 || options.ranks % perNode != 0)
      throw Error("there must be at least one rank, and the same number on "
                  "each node, but there are ",
                  options.ranks, " in all and ", perNode, " on a node");
    nodes = options.ranks / perNode;
    cluster.name = "measured " + target;
    cluster.efficiency = {};
    if (target == "cpu") {
      cluster.memoryBytes =
          std::min(availableHostBytes() / perNode, int64_t{1} << 50);
      cluster.cacheBytes =
          std::max<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 1 << 18);
    }
    cluster.memoryBytes = options.memoryBytes.value_or(cluster.memoryBytes);
    if (nodes > 1)
      cluster.devicesPerNode = perNode;
    if (cluster.betweenNodes.bandwidth == 0 && nodes > 1)
      cluster.betweenNodes = cluster.withinNode;
  }

  Cluster run() {
    std::vector<Probe> probes = listProbes();
    for (Probe &probe : probes)
      options.times ? lookUp(probe) : measure(probe);
    // Each figure has a small part in the other probes' times.
    constexpr int kRounds = 4;
    for (int round = 0; round < kRounds; ++round)
      for (const Probe &probe : probes)
        fit(probe);
    if (target == "cpu")
      cluster.hostBandwidth = cluster.memoryBandwidth;
    return cluster;
  }

  void saveProbes(const Path &folder) const {
    std::filesystem::create_directories(folder);
    for (const Probe &probe : listProbes())
      compile(probe, /*toBeSaved=*/true).save(folder / probe.name);
  }

private:
  std::vector<Probe> listProbes() const {
    bool isGpu = target == "cuda";
    int64_t large = isGpu ? 1 << 26 : 1 << 24,
            cached = isGpu ? 1 << 22 : cluster.cacheBytes / 32;
    std::string arithmetic = "%v0 = nn.mul %x, %x : {0}\n";
    constexpr int kTerms = 4;
    for (int term = 0; term < kTerms; ++term)
      arithmetic += llvm::formatv(
          "%e{1} = nn.exp %v{1} : {0}\n%v{2} = nn.div %x, %e{1} : {0}\n", "{0}",
          term, term + 1);
    arithmetic += concat("%z = nn.add %x, %v", kTerms, " : {0}");

    std::vector probes{
        elementwise("launches", 1, 4096, &Cluster::launchSeconds),
        elementwise("memory", large, 4, &Cluster::memoryBandwidth),
        elementwise("arithmetic", cached, 64, &Cluster::operations,
                    arithmetic)};
    if (!isGpu)
      probes.push_back(
          elementwise("cache", cached, 1024, &Cluster::cacheBandwidth));
    int64_t size = isGpu ? 4000 : 960;
    probes.push_back(matmuls(DType::F32, "f32", size, 2));
    probes.push_back(matmuls(DType::BF16, "bf16", size, 2));
    probes.push_back(matmuls(DType::F16, "f16", size, 1));
    probes.push_back(matmuls(DType::F64, "f64", size / 2, 1));
    if (perNode > 1)
      addLink(probes, "within a node", &Cluster::withinNode, /*dim=*/1);
    if (nodes > 1)
      addLink(probes, "between nodes", &Cluster::betweenNodes, /*dim=*/0);
    return probes;
  }

  /// Adds probes that sum over the ranks along a dim, of one element and of a
  /// bucket's worth.
  void addLink(std::vector<Probe> &probes, const char *name,
               Cluster::Link Cluster::*link, int dim) const {
    for (auto figure : {&Cluster::Link::latency, &Cluster::Link::bandwidth}) {
      bool isSmall = figure == &Cluster::Link::latency;
      int64_t elements = isSmall ? 1 : target == "cuda" ? 1 << 24 : 1 << 21;
      std::string total =
          concat("tensor<", dim == 0 ? perNode : nodes, "x", elements, "xf32>");
      probes.push_back(
          {concat(isSmall ? "latency " : "bandwidth ", name),
           concat(elements, "xf32"),
           concat("%s = nn.reduce sum %x over [", dim, "] : {0} -> ", total,
                  "\n%b = nn.broadcast %s to [", 1 - dim, ", 2] : ", total,
                  " -> {0}\n%z = nn.sub %x, %b : {0}"),
           isSmall ? 512 : 8,
           [=](Cluster &each) -> double & { return each.*link.*figure; }});
    }
  }

  /// The constraints keep the compiler from gathering `%x` once and for all.
  Bundle compile(const Probe &probe, bool toBeSaved = false) const {
    constexpr const char *kProgram = R"(
      #mesh = #dist.mesh<nodes = {1}, local = {2}>
      func.func @main(%first: {0} {{dist.sharding = #dist.sharding{3}}) -> {0} {{
        %last = nn.for {4} (%first) : ({0}) -> {0} {{
        ^body(%carried: {0}):
          %x = dist.constraint %carried to {3} : {0}
          {5}
          %next = dist.constraint %z to {3} : {0}
          nn.yield %next : {0}
        }
        return %last : {0}
      })";
    std::string type = concat("tensor<", nodes, "x", perNode, "x", probe.shard,
                              ">"),
                sharding = "<#mesh, [0, 1";
    for (int64_t dim = std::ranges::count(probe.shard, 'x'); dim > 0; --dim)
      sharding += ", -1";
    std::string body = llvm::formatv(probe.body.c_str(), type);
    return Compiler{
        .target = target, .arch = options.arch, .toBeSaved = toBeSaved}
        .compile({llvm::formatv(kProgram, type, nodes, perNode, sharding + "]>",
                                probe.repeats, body),
                  probe.name});
  }

  void measure(Probe &probe) const {
    constexpr size_t kLeastSteps = 5;
    Session session(compile(probe), options.backend, {.watchesSignals = true});
    const TensorInfo &input = session.tensor("arg0");
    std::vector<std::byte> elements(input.bytes());
    for (int64_t i = 0; i < input.bytes() / byteWidth(input.type); ++i)
      storeElement(input.type, elements.data(), i, probe.value);
    session.write(input, elements);
    session.step();
    std::vector<double> times;
    // The first process says for all when it is enough.
    for (bool goesOn = true; goesOn;) {
      auto start = std::chrono::steady_clock::now();
      session.step();
      times.push_back(std::chrono::duration<double>(
                          std::chrono::steady_clock::now() - start)
                          .count());
      bool isShort = times.size() < kLeastSteps ||
                     std::reduce(times.begin(), times.end()) < options.seconds;
      goesOn = !jobOf(options.backend)
                    .meet("calibrating", isShort ? "more" : "")
                    .front()
                    .empty();
    }
    std::ranges::sort(times);
    probe.seconds = times[times.size() / 2];
    probe.manifest = session.manifest();
    options.progress(concat(probe.name, ": ", inSeconds(probe.seconds)));
  }

  void lookUp(Probe &probe) const {
    Json times = readJson(*options.times);
    if (!times.contains(probe.name) || !times[probe.name].is_number() ||
        times[probe.name] <= 0)
      throw errorIn(*options.times, "it needs the seconds of ",
                    inQuotes(probe.name));
    probe.seconds = times[probe.name];
    probe.manifest = compile(probe).manifest;
  }

  /// Fits the probe's figure by bisection, since a forecast only rises, or only
  /// falls, with each figure.
  void fit(const Probe &probe) {
    constexpr double kReach = 30;
    constexpr int kHalvings = 24;
    double &figure = probe.figure(cluster);
    auto forecastAt = [&](double value) {
      figure = value;
      return Forecast::of(probe.manifest, cluster).seconds;
    };
    double low = figure / kReach, high = figure * kReach;
    bool rises = forecastAt(high) > forecastAt(low);
    for (int i = 0; i < kHalvings; ++i) {
      double middle = std::sqrt(low * high);
      ((forecastAt(middle) < probe.seconds) == rises ? low : high) = middle;
    }
    figure = std::stod(llvm::formatv("{0:e2}", figure));
  }

  const Calibration &options;
  std::string target;
  int64_t perNode, nodes = 1;
  Cluster cluster;
};

} // namespace

Cluster Calibration::run() const { return Calibrator(*this).run(); }

void Calibration::saveProbes(const Path &folder) const {
  Calibrator(*this).saveProbes(folder);
}

} // namespace distopt
