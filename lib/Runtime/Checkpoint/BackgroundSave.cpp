// Writes a checkpoint on a thread of its own in each process.
//
// A shard in a CPU's memory is borrowed, so a step copies it before changing
// it, and a frozen weight is never copied. A GPU's shard is copied to the host.
//
// The job's meetings belong to the training, so the threads talk through the
// folder: each process leaves its receipt there, and the first commits when it
// has them all. A wait is a meeting again. It brings the receipts and failures
// that no file has brought, as when the disk is full or is not shared.

#include "distopt/Runtime/Checkpoint/BackgroundSave.h"

#include "Save.h"
#include "distopt/Support/Error.h"

#include <fstream>
#include <thread>
#include <unistd.h>

namespace distopt {
namespace {

constexpr std::chrono::milliseconds kPollingPause{20};
constexpr std::string_view kWaitingForSave = "waiting for a save";

} // namespace

BackgroundSave::BackgroundSave(Session &session, const Path &folder,
                               const SaveOptions &options)
    : client(session.executable().client()),
      // The process may change its working directory meanwhile.
      save(std::make_unique<Save>(
          session, folder.empty() ? folder : std::filesystem::absolute(folder),
          options)) {
  takeSnapshots(session);
  written = std::async(std::launch::async, [this] { return writeOwnRanks(); });
  if (client->leads())
    committed = std::async(std::launch::async, [this] { commitWhenWritten(); });
}

BackgroundSave::~BackgroundSave() {
  try {
    waitAlone();
  } catch (const std::exception &) {
    return;
  }
}

void BackgroundSave::takeSnapshots(Session &session) {
  Interval own = client->ownRanks();
  snapshots.resize(own.size);
  client->gather(Save::kActivity, [&](int64_t rank) {
    if (client->deviceOf(rank).gpu())
      for (const auto &[name, shard] : save->shareOf(rank)) {
        auto copy = std::make_shared<const std::string>(
            session.download(session.tensor(name), rank));
        snapshots[rank - own.offset][name] = {copy, *copy};
      }
    return "";
  });
  // Lending needs no other process, so its failures are passed on afterwards.
  std::optional<Error> failure;
  try {
    for (int64_t rank = own.offset; rank < own.end(); ++rank)
      for (const auto &[name, shard] : save->shareOf(rank)) {
        if (snapshots[rank - own.offset].contains(name))
          continue;
        const Buffer &buffer = session.buffer(session.tensor(name));
        DeviceMemory memory = buffer.snapshot(rank);
        size_t bytes = buffer.spec().bytesOf(rank);
        snapshots[rank - own.offset][name] = {memory,
                                              asText({memory.get(), bytes})};
      }
  } catch (const Error &error) {
    failure = error;
  }
  client->together(Save::kActivity, [&] {
    if (failure)
      throw Error(*failure);
  });
}

BackgroundSave::Receipts BackgroundSave::writeOwnRanks() {
  // On Linux, this makes only the calling thread yield its core to the steps.
  constexpr int kNiceness = 10;
  std::ignore = nice(kNiceness);
  Receipts receipts;
  int64_t rank = client->ownRanks().offset;
  Path receiptFile = save->folder() / receiptFileName(rank, save->tag());
  try {
    for (auto &shards : std::exchange(snapshots, {})) {
      // Each shard is given back once it is written, which may spare a copy.
      Snapshot present;
      receipts.push_back(save->write(rank++, [&](const std::string &name) {
        present = std::move(shards.at(name));
        return present.bytes;
      }));
    }
    if (!client->leads())
      writeDurably(receiptFile, receipts.front() + "\n");
  } catch (const Error &) {
    // An empty file stands for a failure, since even a full disk may take one.
    if (!client->leads())
      std::ofstream(receiptFile).close();
    throw;
  }
  return receipts;
}

void BackgroundSave::commitWhenWritten() {
  bool areOthersWriting = client->numProcesses() > 1;
  try {
    Receipts receipts = withOthers(written.get());
    areOthersWriting = false;
    save->commit(save->listShards(receipts));
  } catch (const Error &) {
    save->requireClaim();
    // The files may have filled the disk, so they do not stay until a wait.
    if (!areOthersWriting)
      save->release();
    throw;
  }
}

BackgroundSave::Receipts BackgroundSave::withOthers(Receipts receipts) {
  while (std::ssize(receipts) < client->numRanks()) {
    Path file =
        save->folder() / receiptFileName(std::ssize(receipts), save->tag());
    auto unwritten = [&] {
      return errorIn(save->folder(), "rank ", receipts.size(),
                     " has not written its shards");
    };
    if (std::error_code ignored; std::filesystem::exists(file, ignored)) {
      std::string receipt = readFile(file);
      if (receipt.empty())
        throw unwritten();
      receipts.push_back(std::move(receipt));
      continue;
    }
    std::unique_lock lock(mutex);
    if (!stopped.wait_for(lock, kPollingPause, [&] { return !isSearching; }))
      continue;
    if (!toldReceipts)
      throw unwritten();
    return *toldReceipts;
  }
  return receipts;
}

void BackgroundSave::stopSearching(std::optional<Receipts> receipts) {
  std::scoped_lock lock(mutex);
  if (std::exchange(isSearching, false))
    toldReceipts = std::move(receipts);
  stopped.notify_all();
}

void BackgroundSave::meetAndCommit() {
  // The watchdog would take a slow disk for a stalled rank.
  written.wait();
  stopSearching(client->gather(kWaitingForSave,
                               [&](int64_t) { return written.get().front(); }));
  if (committed.valid())
    committed.wait();
  client->together(kWaitingForSave, [&] {
    if (committed.valid())
      committed.get();
  });
}

void BackgroundSave::awaitCommitAlone() {
  written.get();
  // Even the other processes wait for the commit, since a launcher ends the job
  // when one exits. The wait has a limit, since a killed one leaves no receipt.
  auto patience = client->options().timeout;
  auto start = std::chrono::steady_clock::now();
  auto isPending = [&] {
    std::error_code ignored;
    return committed.valid()
               ? committed.wait_for(std::chrono::seconds(0)) !=
                     std::future_status::ready
               : std::filesystem::exists(
                     save->folder() / claimFileName(save->tag()), ignored);
  };
  while (client->numProcesses() > 1 && isPending() &&
         (patience.count() == 0 ||
          std::chrono::steady_clock::now() - start < patience))
    std::this_thread::sleep_for(kPollingPause);
  stopSearching(std::nullopt);
  if (committed.valid())
    committed.get();
}

void BackgroundSave::finish(const std::function<void()> &waiting) {
  if (!save)
    return;
  std::optional<std::string> failure;
  try {
    waiting();
  } catch (const std::exception &error) {
    failure = error.what();
  }
  stopSearching(std::nullopt);
  written.wait();
  if (committed.valid())
    committed.wait();
  std::unique_ptr<Save> ended = std::move(save);
  if (!failure)
    return;
  // A write also fails if another save has cleared its file away.
  ended->requireClaim();
  throw Error(*failure, "\nnote: that save ran in the background");
}

void BackgroundSave::wait() {
  // One process needs no meeting, so its ranks may even have failed.
  if (client->numProcesses() == 1)
    return waitAlone();
  finish([&] { meetAndCommit(); });
}

void BackgroundSave::waitAlone() {
  finish([&] { awaitCommitAlone(); });
}

} // namespace distopt
