#include "Handles.h"

#include "distopt/Support/Json.h"
#include "distopt/Support/Spelling.h"
#include "lib/Runtime/Client/TensorTable.h"

using namespace distopt;

ClientOptions distopt::clientOptionsOf(const DistOptSessionOptions *options) {
  DistOptSessionOptions own = readSized(
      options, "options", {.timeoutSeconds = ClientOptions().timeout.count()});
  if (!(own.timeoutSeconds >= 0))
    throw Error("the timeout must be at least 0 seconds, not ",
                own.timeoutSeconds);
  return {std::chrono::duration<double>(own.timeoutSeconds),
          own.watchesSignals != 0, own.capturesStep != 0};
}

std::shared_ptr<Client>
distopt::createClient(const char *backend, const DistOptJob *job,
                      int64_t numRanks, const DistOptSessionOptions *options) {
  std::string name = given(backend, "backend");
  return {new Client(name, job ? jobOf(job) : jobOf(name), numRanks,
                     clientOptionsOf(options)),
          [kept = job ? job->job : nullptr](Client *ended) { delete ended; }};
}

std::string distopt::describeTensors(const Manifest &manifest,
                                     bool withConstants) {
  Json list = Json::array();
  for (const TensorInfo &tensor : manifest.tensors)
    if (!Executable::isInternal(tensor) ||
        (withConstants && tensor.role == Role::Constant))
      list.push_back(
          {{"name", tensor.name},
           {"aliases", tensor.aliases},
           {"role", toString(tensor.role)},
           {"dtype", toString(tensor.type)},
           {"shape", tensor.layout.shape().values()},
           {"written", tensor.written},
           {"has_rows", tensor.hasRows},
           {"copy_of", tensor.copyOf ? Json(*tensor.copyOf) : Json()}});
  return toText(list);
}

DistOptError *distoptClientCreate(const char *backend, const DistOptJob *job,
                                  int64_t numRanks,
                                  const DistOptSessionOptions *options,
                                  DistOptClient **client) {
  return guarded([&] {
    given(client, "client");
    std::shared_ptr<Client> created =
        createClient(backend, job, numRanks, options);
    created->connect();
    *client = new DistOptClient{std::move(created)};
  });
}

int64_t distoptClientNumRanks(const DistOptClient *client) {
  return client ? client->client->numRanks() : 0;
}

void distoptClientDestroy(DistOptClient *client) { destroyIfOwned(client); }

DistOptError *distoptExecutableLoad(DistOptClient *client,
                                    const DistOptBundle *bundle,
                                    DistOptExecutable **executable) {
  return guarded([&] {
    given(executable, "executable");
    *executable = new DistOptExecutable{
        {clientOf(client),
         std::make_shared<const Bundle>(given(bundle, "bundle")->bundle)}};
  });
}

void distoptExecutableDestroy(DistOptExecutable *executable) {
  destroyIfOwned(executable);
}

DistOptError *distoptExecutableTensors(DistOptExecutable *executable,
                                       const char **json) {
  return guarded([&] {
    giveOut(executable,
            describeTensors(executableOf(executable).manifest(),
                            /*withConstants=*/false),
            json);
  });
}

DistOptError *distoptExecutableRun(DistOptExecutable *executable,
                                   const DistOptRunArguments *arguments) {
  return guarded([&] {
    Executable &own = executableOf(executable);
    DistOptRunArguments run =
        readSized(given(arguments, "arguments"), "arguments");
    auto named = [&](const char *const *names, size_t i, const char *field) {
      return &own.tensors().named(given(given(names, field)[i], field));
    };
    std::vector<Executable::Argument> inputs;
    for (size_t i = 0; i < run.count; ++i) {
      const TensorInfo *tensor = named(run.names, i, "names");
      inputs.push_back({tensor,
                        &bufferOf(given(run.buffers, "buffers")[i], tensor),
                        run.donated && run.donated[i] != 0});
    }
    // A wrong name must not come to light after the buffers have been donated.
    std::vector<size_t> wanted;
    std::vector<bool> isWanted(own.manifest().tensors.size());
    for (size_t i = 0; i < run.numOutputs; ++i) {
      given(run.outputs, "outputs");
      const TensorInfo &tensor = *named(run.outputNames, i, "outputNames");
      if (!Executable::isOutput(tensor))
        throw Error("a step does not write ", inQuotes(tensor.name),
                    ", so it is no output");
      wanted.push_back(own.numberOf(tensor));
      isWanted[wanted.back()] = true;
    }
    for (const Executable::Argument &input : inputs)
      if (const TensorInfo &tensor = *input.tensor;
          input.isDonated && isKept(tensor.role) && tensor.written &&
          !isWanted[own.numberOf(tensor)])
        throw Error(inQuotes(tensor.name),
                    " is donated but is not among the "
                    "outputs, so its updated value would be lost");
    std::vector<Buffer> outputs = own.call(inputs);
    for (size_t i = 0; i < wanted.size(); ++i)
      run.outputs[i] = new DistOptBuffer{outputs[wanted[i]]};
  });
}
