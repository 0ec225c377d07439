#include "DLPack.h"
#include "Handles.h"
#include "lib/Runtime/Device/CustomRoutine.h"

using namespace distopt;

DistOptError *distoptRegisterRoutine(const char *callee, DistOptRoutine routine,
                                     void *host) {
  return guarded([&] {
    std::string name = given(callee, "callee");
    given(routine, "routine");
    CustomRoutine::add(name, [=](const CustomCall &call) {
      DLDevice device{call.gpu ? kDLCUDA : kDLCPU, call.gpu.value_or(0)};
      std::vector<DLManagedTensor *> tensors;
      // The memory is the step's, so a tensor owns only its description.
      for (const Routine::View &view : call.routine.views)
        tensors.push_back(exportTensor(
            DeviceMemory(DeviceMemory(), call.buffers[tensors.size()]), device,
            view.type, view.sizes));
      if (const char *failure =
              routine(host, tensors.data(), tensors.size(), call.stream))
        throw Error(name, " has failed: ", failure);
    });
  });
}
