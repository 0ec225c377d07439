#include "distopt/Runtime/Session/Session.h"

#include "distopt/Support/Error.h"
#include "distopt/Support/Spelling.h"
#include "lib/Runtime/Client/GlobalTensors.h"
#include "lib/Runtime/Client/TensorTable.h"

namespace distopt {

Session::Session(Bundle bundle, const std::string &backendName,
                 const ClientOptions &options) {
  auto client =
      std::make_shared<Client>(backendName, jobOf(backendName),
                               bundle.manifest.mesh.numRanks(), options);
  start(std::move(bundle), std::move(client));
}

Session::Session(Bundle bundle, std::shared_ptr<Client> client) {
  start(std::move(bundle), std::move(client));
}

Session::Session(Bundle bundle, const std::shared_ptr<Session> &other,
                 Purpose purpose)
    : homeSession(other->homeSession ? other->homeSession : other),
      purpose(purpose) {
  if (int64_t ranks = bundle.manifest.mesh.numRanks();
      ranks != other->client().numRanks())
    throw Error("the program has ", ranks,
                " ranks, but the one whose weights it is to use has ",
                other->client().numRanks());
  start(std::move(bundle), other->executable().client());
}

static int64_t batchSizeOf(const Manifest &manifest) {
  for (const TensorInfo &tensor : manifest.tensors)
    if (tensor.hasRows)
      return tensor.layout.shape().front();
  return 1;
}

void Session::start(Bundle bundle, std::shared_ptr<Client> client) {
  auto shared = std::make_shared<const Bundle>(std::move(bundle));
  const std::vector<TensorInfo> &tensors = shared->manifest.tensors;
  rowsPerStep = batchSizeOf(shared->manifest);
  slots.resize(tensors.size());
  for (size_t i = 0; homeSession && i < tensors.size(); ++i)
    findAtHome(shared->manifest, tensors[i], slots[i]);
  loaded = std::make_unique<Executable>(
      std::move(client), shared, [&](const TensorInfo &tensor) {
        return !slots[&tensor - tensors.data()].buffer;
      });

  std::vector<const TensorInfo *> missing;
  for (const TensorInfo &tensor : tensors) {
    if (Executable::isInternal(tensor))
      slotOf(tensor).buffer = &loaded->internalBuffer(tensor);
    else if (!slotOf(tensor).buffer)
      missing.push_back(&tensor);
  }
  for (size_t i = 0; Buffer &buffer : loaded->allocate(missing)) {
    Slot &slot = slotOf(*missing[i++]);
    slot.buffer = &(slot.own = std::move(buffer));
  }
}

void Session::findAtHome(const Manifest &manifest, const TensorInfo &tensor,
                         Slot &slot) const {
  if ((!isKept(tensor.role) && tensor.role != Role::Setting) ||
      Executable::isInternal(tensor))
    return;
  bool evaluates = purpose == Purpose::Evaluation;
  if (evaluates && tensor.written && tensor.role == Role::Parameter &&
      std::ranges::none_of(manifest.tensors, &TensorInfo::isAccumulator))
    throw Error("a program that evaluates cannot have an optimizer, but this "
                "one updates ",
                inQuotes(tensor.name));
  const TensorTable &table = homeSession->executable().tensors();
  const TensorInfo *found = table.find(tensor.name);
  if (!found && tensor.copyOf)
    found = table.find(*tensor.copyOf);
  if (!found && tensor.written && (!evaluates || tensor.isAccumulator()))
    throw Error("the program updates ", inQuotes(tensor.name),
                ", which the one whose weights it is to use lacks");
  if (!found)
    return;
  if (tensor.layout.shape() != found->layout.shape() ||
      (tensor.type != found->type &&
       !(isFloat(tensor.type) && isFloat(found->type))))
    throw Error(inQuotes(tensor.name),
                " has another shape or type than in the program whose weights "
                "are to be used");
  slot.atHome = found;
  Buffer *shared = homeSession->slotOf(*found).buffer;
  if (BufferSpec(manifest, tensor).accepts(shared->spec()) &&
      (!tensor.written || keepsChangesTo(tensor)))
    slot.buffer = shared;
}

bool Session::keepsChangesTo(const TensorInfo &tensor) const {
  return purpose == Purpose::Training || tensor.role != Role::State ||
         tensor.isAccumulator();
}

const TensorInfo &Session::tensor(std::string_view name) const {
  return loaded->tensors().named(name);
}

void Session::write(const TensorInfo &tensor, const HostShards &values) {
  if (const TensorInfo *atHome = slotOf(tensor).atHome)
    return homeSession->write(*atHome, values);
  std::vector<Buffer *> targets;
  for (const TensorInfo *target : loaded->tensors().withCopies(tensor))
    targets.push_back(slotOf(*target).buffer);
  Buffer::write(targets, values);
}

void Session::write(const TensorInfo &tensor, std::span<const std::byte> data) {
  requireSize(tensor, data.size());
  write(tensor, HostShards::global(tensor.type, tensor.layout.shape(), data));
}

void Session::writeRows(const TensorInfo &tensor, Interval rows,
                        std::span<const std::byte> data) {
  requireRows(tensor, rows, data.size());
  HostShards values{tensor.type};
  values.addRows(tensor.layout.shape(), rows, data);
  write(tensor, values);
}

void Session::write(const TensorInfo &tensor, const Buffer &source) {
  if (const TensorInfo *atHome = slotOf(tensor).atHome)
    return homeSession->write(*atHome, source);
  for (const TensorInfo *target : loaded->tensors().withCopies(tensor))
    slotOf(*target).buffer->assign(source);
}

std::vector<TensorShard> Session::shardsRead(const TensorInfo &tensor) const {
  std::vector<TensorShard> shards;
  for (const TensorInfo *target : loaded->tensors().withCopies(tensor))
    for (TensorShard &shard : slotOf(*target).buffer->shardsRead())
      shards.push_back(std::move(shard));
  return shards;
}

void Session::initialize(const std::vector<const TensorInfo *> &tensors) {
  std::vector<const TensorInfo *> own, atHome;
  for (const TensorInfo *tensor : tensors) {
    const Slot &slot = slotOf(*tensor);
    if (slot.atHome)
      atHome.push_back(slot.atHome);
    else if (tensor->role != Role::Result && !slot.buffer->hasValue())
      own.push_back(tensor);
  }
  if (homeSession)
    homeSession->initialize(atHome);
  reset(own);
}

void Session::reset(const std::vector<const TensorInfo *> &tensors) {
  std::vector<Buffer *> buffers;
  for (const TensorInfo *tensor : tensors)
    buffers.push_back(slotOf(*tensor).buffer);
  loaded->initialize(buffers);
}

void Session::refresh(Slot &slot) {
  if (!slot.reshards())
    return;
  const Buffer &source = *homeSession->slotOf(*slot.atHome).buffer;
  if (slot.equalAt != std::pair(source.version(), slot.own.version()))
    slot.own.copyFrom(source);
  slot.equalAt = {source.version(), slot.own.version()};
}

const Buffer &Session::buffer(const TensorInfo &tensor) {
  if (tensor.role == Role::Result && !loaded->hasRun())
    throw Error(inQuotes(tensor.name), " has no value before the first step");
  initialize({&tensor});
  refresh(slotOf(tensor));
  return *slotOf(tensor).buffer;
}

bool Session::readAlone(const TensorInfo &tensor, std::span<std::byte> data) {
  requireSize(tensor, data.size());
  const Slot &slot = slotOf(tensor);
  if (slot.atHome)
    return slot.atHome->type == tensor.type &&
           homeSession->readAlone(*slot.atHome, data);
  return isKept(tensor.role) && slot.buffer->readAlone(data);
}

void Session::step() {
  std::vector<const TensorInfo *> arguments;
  for (const TensorInfo &tensor : manifest().tensors)
    if (!Executable::isInternal(tensor))
      arguments.push_back(&tensor);
  initialize(arguments);
  std::vector<Buffer *> buffers;
  for (Slot &slot : slots) {
    refresh(slot);
    buffers.push_back(slot.buffer);
  }
  loaded->run(std::move(buffers), concat("running step ", home().stepsDone + 1),
              waivesChecks);
  if (purpose == Purpose::Training) {
    ++home().stepsDone;
    home().rowsDone += rowsPerStep;
  }

  // What the step has written to resharded copies goes back to the home. A
  // rounded copy that the home lacks follows from its master weight instead.
  for (const TensorInfo *tensor : arguments) {
    Slot &slot = slotOf(*tensor);
    if (!slot.reshards() || !tensor->written || !keepsChangesTo(*tensor) ||
        tensor->copyOf == slot.atHome->name)
      continue;
    Buffer &target = *homeSession->slotOf(*slot.atHome).buffer;
    target.copyFrom(slot.own);
    slot.equalAt = {target.version(), slot.own.version()};
  }
}

} // namespace distopt
