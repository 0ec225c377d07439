#include "Handles.h"

#include "DLPack.h"
#include "distopt/Support/Json.h"
#include "distopt/Support/Spelling.h"
#include "lib/Runtime/Client/TensorTable.h"

using namespace distopt;

DistOptError *distoptBufferCreate(DistOptExecutable *executable,
                                  const char *name, const DLTensor *values,
                                  DistOptBuffer **buffer) {
  return guarded([&] {
    given(buffer, "buffer");
    Executable &own = executableOf(executable);
    const TensorInfo &tensor = own.tensors().named(given(name, "name"));
    Buffer created = std::move(own.allocate({&tensor}).front());
    if (values)
      Buffer::write({&created},
                    ImportedTensor(*values, *own.client()).asGlobal(tensor));
    else
      own.initialize({&created});
    *buffer = new DistOptBuffer{std::move(created)};
  });
}

void distoptBufferDestroy(DistOptBuffer *buffer) { destroyIfOwned(buffer); }

DistOptError *distoptBufferDescribe(DistOptBuffer *buffer, const char **json) {
  return guarded([&] {
    const Buffer &own = bufferOf(buffer);
    Json shards = Json::array();
    Interval ranks = own.client().ownRanks();
    for (int64_t rank = ranks.offset; rank < ranks.end(); ++rank) {
      if (!own.spec().isHeldBy(rank))
        continue;
      Json ranges = Json::array();
      TensorShard indices = own.spec().shardOf(rank);
      for (const std::vector<Interval> &runs : indices.dims) {
        Json &dim = ranges.emplace_back(Json::array());
        for (Interval run : runs)
          dim.push_back({run.offset, run.end()});
      }
      DLDevice device = dlpackDeviceOf(own, rank);
      shards.push_back(
          {{"rank", rank},
           {"device", {static_cast<int>(device.device_type), device.device_id}},
           {"ranges", ranges}});
    }
    giveOut(buffer,
            toText({{"dtype", toString(own.tensor().type)},
                    {"shape", own.tensor().layout.shape().values()},
                    {"shards", shards}}),
            json);
  });
}

DistOptError *distoptBufferGather(DistOptBuffer *buffer,
                                  DLManagedTensor **tensor) {
  return guarded([&] {
    given(tensor, "tensor");
    const Buffer &own = bufferOf(buffer);
    DeviceMemory memory = allocateForExport(own.tensor().bytes());
    own.read({memory.get(), static_cast<size_t>(own.tensor().bytes())});
    *tensor = exportTensor(std::move(memory), {kDLCPU, 0}, own.tensor().type,
                           own.tensor().layout.shape());
  });
}

DistOptError *distoptBufferLend(DistOptBuffer *buffer, int64_t rank,
                                const DistOptLendOptions *options,
                                DLManagedTensor **tensor) {
  return guarded([&] {
    given(tensor, "tensor");
    const Buffer &own = bufferOf(buffer);
    DistOptLendOptions how = readSized(options, "options");
    DeviceMemory memory = own.lend(rank, how.isTrusted || how.copiesToHost);
    DLDevice device = dlpackDeviceOf(own, rank);
    if (how.copiesToHost) {
      int64_t bytes = own.spec().bytesOf(rank);
      DeviceMemory copy = allocateForExport(bytes);
      own.client().runAlone("reading " + inQuotes(own.tensor().name), rank,
                            [&] {
                              own.client().deviceOf(rank).download(
                                  copy.get(), memory.get(), bytes);
                            });
      memory = std::move(copy);
      device = {kDLCPU, 0};
    }
    *tensor = exportTensor(std::move(memory), device, own.tensor().type,
                           own.spec().shardOf(rank).shape());
  });
}
