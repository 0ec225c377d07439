#include "SpiedSession.h"

#include <numeric>

namespace distopt {
namespace {

class SpyDevice final : public Device {
public:
  SpyDevice(std::unique_ptr<Device> inner, RankLog &log)
      : inner(std::move(inner)), log(log) {}

  DeviceMemory allocate(int64_t bytes) override {
    log.deviceBytes += bytes;
    DeviceMemory memory = inner->allocate(bytes);
    log.allocations.emplace_back(memory, bytes);
    return memory;
  }
  DeviceMemory allocateOnHost(int64_t bytes) override {
    log.hostBytes += bytes;
    return inner->allocateOnHost(bytes);
  }
  void upload(std::byte *to, const std::byte *from, int64_t bytes) override {
    log.uploads.emplace_back(from, from + bytes);
    inner->upload(to, from, bytes);
  }
  void download(std::byte *to, const std::byte *from, int64_t bytes) override {
    inner->download(to, from, bytes);
  }

  // These bundles launch nothing, and the CPU has no queues.
  void prepareQueues(int, int) override {}
  std::shared_ptr<PreparedGemm> prepareGemm(const GemmShape &,
                                            int64_t) override {
    return nullptr;
  }
  void launch(const Kernels &, int, std::span<std::byte *const>,
              std::span<const int64_t>, Stream) override {}
  void gemm(PreparedGemm &, const GemmOperands &, Stream) override {}
  void copy(std::byte *to, const std::byte *from, const StridedCopy &copy,
            Stream stream) override {
    inner->copy(to, from, copy, stream);
  }
  void record(int, Stream) override {}
  void wait(int, Stream) override {}
  void synchronize() override {}

private:
  std::unique_ptr<Device> inner;
  RankLog &log;
};

class SpyCommunicator final : public Communicator {
public:
  SpyCommunicator(std::unique_ptr<Communicator> inner, RankLog &log)
      : inner(std::move(inner)), log(log) {}

  int addGroup(const std::vector<int64_t> &members) override {
    log.groups.push_back(members);
    return inner->addGroup(members);
  }
  void broadcast(int group, std::byte *data, int64_t bytes,
                 Stream stream) override {
    ++log.broadcasts;
    inner->broadcast(group, data, bytes, stream);
  }
  void collective(const CollectiveCall &call, Stream stream) override {
    inner->collective(call, stream);
  }
  void transfer(std::span<const Message> messages, Stream stream) override {
    inner->transfer(messages, stream);
  }
  void abort() override { inner->abort(); }

private:
  std::unique_ptr<Communicator> inner;
  RankLog &log;
};

class SpyBackend final : public Backend {
public:
  explicit SpyBackend(std::vector<RankLog> &logs)
      : inner(createBackend("cpu", Job::solo(), std::ssize(logs))), logs(logs) {
  }

  void requireRoom(const FootprintOfRank &footprintOf) const override {
    inner->requireRoom(footprintOf);
  }
  std::unique_ptr<Kernels> load(const Bundle &bundle) const override {
    return inner->load(bundle);
  }

  RankResources open(int64_t rank) override {
    auto [device, communicator] = inner->open(rank);
    return {
        std::make_unique<SpyDevice>(std::move(device), logs[rank]),
        std::make_unique<SpyCommunicator>(std::move(communicator), logs[rank])};
  }

private:
  std::unique_ptr<Backend> inner;
  std::vector<RankLog> &logs;
};

void append(Values &values, DType type, std::span<const std::byte> bytes) {
  for (int64_t i = 0; i < std::ssize(bytes) / byteWidth(type); ++i)
    values.push_back(loadElement(type, bytes.data(), i));
}

} // namespace

Bundle bundleHolding(const Mesh &mesh, std::vector<TensorInfo> tensors,
                     const Instructions &body) {
  Program program{.functions = {{"main", 0, body}}};
  for (const MeshAxis &axis : mesh.axes)
    program.ranks.push_back({0, axis.size});
  Bundle bundle;
  bundle.manifest = {.target = "cpu",
                     .mesh = mesh,
                     .tensors = std::move(tensors),
                     .programs = {program}};
  bundle.files[Bundle::kConstantsFile] = serializeSafetensors({});
  bundle.cpuCode = std::make_shared<int>();
  return bundle;
}

int64_t RankLog::liveBytes() const {
  int64_t total = 0;
  for (const auto &[memory, bytes] : allocations)
    total += memory.expired() ? 0 : bytes;
  return total;
}

std::shared_ptr<Client> spiedClient(std::vector<RankLog> &logs) {
  return std::make_shared<Client>(
      "cpu", Job::solo(), std::ssize(logs), ClientOptions(),
      [&logs] { return std::make_unique<SpyBackend>(logs); });
}

SpiedSession::SpiedSession(Bundle bundle)
    : logs(bundle.manifest.mesh.numRanks()),
      session(std::move(bundle), spiedClient(logs)) {}

void SpiedSession::write(std::string_view name, const Values &values) {
  const TensorInfo &tensor = session.tensor(name);
  session.write(tensor, hostTensor(tensor, values).data);
}

Values SpiedSession::read(std::string_view name) {
  HostTensor tensor = session.read(session.tensor(name));
  Values values;
  append(values, tensor.type, tensor.data);
  return values;
}

std::vector<Values> SpiedSession::uploads() const {
  std::vector<Values> all;
  for (const RankLog &log : logs) {
    Values &values = all.emplace_back();
    for (const std::vector<std::byte> &bytes : log.uploads)
      append(values, DType::F32, bytes);
  }
  return all;
}

HostTensor hostTensor(const TensorInfo &tensor, const Values &values) {
  HostTensor host{tensor.type, tensor.layout.shape(),
                  std::vector<std::byte>(tensor.bytes())};
  for (int64_t i = 0; i < host.numElements(); ++i)
    storeElement(host.type, host.data.data(), i, values.at(i));
  return host;
}

Values ramp(int64_t count, double first) {
  Values values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

} // namespace distopt
