#include "distopt/Plan/Plan.h"

#include "Setting.h"
#include "distopt/Support/Spelling.h"

#include <algorithm>

namespace distopt {
namespace {

constexpr int64_t kMaxMicroBatches = 1 << 16;
/// JSON numbers are exact up to here.
constexpr int64_t kMaxExactInteger = (int64_t{1} << 53) - 1;

std::vector<std::string> axisNames() {
  return {"dp", "pp", "sharding", "ep", "sep", "mp"};
}

Error unsupported(const Setting &setting) {
  return setting.error("is ", toText(setting.json()),
                       ", which this version does not support");
}

/// A key of the plan format whose feature this version lacks is refused, unless
/// it asks for nothing.
void requireDefault(const Setting &setting,
                    const std::vector<Json> &harmless = {}) {
  if (setting && std::ranges::count(harmless, setting.json()) == 0)
    throw unsupported(setting);
}

std::vector<MeshAxis> readAxes(const Setting &mesh, const Setting &order) {
  std::vector<std::string> names = axisNames();
  mesh.allowKeys(names);
  auto degree = [&](const std::string &name) {
    return mesh[name] ? mesh[name].integer(1, Mesh::kMaxRanks) : 1;
  };
  for (const char *name : {"ep", "sep"})
    if (degree(name) > 1)
      throw unsupported(mesh[name]);
  if (degree("mp") == 1 && degree("sharding") == 1)
    std::swap(names[0], names[1]);

  std::vector<MeshAxis> axes;
  auto add = [&](const std::string &name) {
    axes.push_back({name, degree(name),
                    name == "pp" ? AxisKind::Stages : AxisKind::Space});
  };
  for (const Setting &entry : order.elements()) {
    std::string name = entry.keyword();
    if (std::erase(names, name) == 0)
      throw entry.error("is ", inQuotes(name),
                        ", which is not an axis that is left to list",
                        suggest(name, names));
    add(name);
  }
  for (const std::string &name : names) {
    if (order && degree(name) > 1)
      throw order.error("leaves out the axis ", inQuotes(name));
    add(name);
  }
  if (std::optional<std::string> why = Mesh{axes, {}}.whyInvalid())
    throw mesh.error("is invalid: ", *why);
  return axes;
}

Style readStyle(const Setting &setting) {
  if (setting.json().is_array() && setting.json().size() == 1)
    return readStyle(setting.elements().front());
  if (setting.json().is_array())
    throw unsupported(setting);
  if (setting.json().is_object()) {
    Style style = readStyle(setting["style"]);
    setting.allowKeys({"style"});
    return style;
  }
  std::string name = setting.keyword();
  std::erase(name, '_');
  if (name.ends_with("parallel"))
    name.resize(name.size() - std::string_view("parallel").size());
  if (name == "colwise")
    return Style::Colwise;
  if (name == "rowwise" || name == "embeddingrowwise")
    return Style::Rowwise;
  if (name == "replicate")
    return Style::Replicate;
  if (name.starts_with("sequence") || name.starts_with("packed"))
    throw unsupported(setting);
  throw setting.error("is the unknown style ", inQuotes(setting.text()),
                      suggest(name, {"colwise", "rowwise", "replicate"}));
}

void readDataParallel(const Setting &config, const Plan &plan) {
  config.allowKeys({"sharding_level", "offload", "exclude_layer"});
  Setting level = config["sharding_level"];
  bool isNamed = level.json() == "os" || level.json() == "os_g" ||
                 level.json() == "p_g_os";
  bool shards = isNamed || (level && level.integer(0, 3) > 0);
  if (plan.degree("dp") * plan.degree("sharding") == 1)
    return;
  if (shards)
    throw unsupported(level);
  requireDefault(config["offload"], {false});
}

void readTensorParallel(const Setting &config, Plan &plan) {
  config.allowKeys({"parallelize_plan", "sequence_parallel"});
  if (plan.degree("mp") == 1)
    return;
  requireDefault(config["sequence_parallel"], {false});
  Setting styles = config["parallelize_plan"];
  for (const std::string &pattern : styles.keys())
    if (styles[pattern])
      plan.styles.push_back({pattern, readStyle(styles[pattern])});
  if (plan.styles.empty())
    throw styles.error("must say which layers to split, since mesh.mp is ",
                       plan.degree("mp"));
}

void readSplit(const Setting &split, Plan &plan) {
  if (!split)
    throw split.error("must say where to split the model, since mesh.pp is ",
                      plan.degree("pp"));
  if (split.json().is_string()) {
    plan.layerPrefix = split.text();
    return;
  }
  for (const std::string &pattern : split.keys()) {
    std::string side = split[pattern].keyword();
    if (side != "beginning" && side != "end")
      throw split[pattern].expected(R"("beginning" or "end")");
    plan.splitPoints.push_back({pattern, side == "end"});
  }
}

void readPipeline(const Setting &config, Plan &plan) {
  config.allowKeys({"split_spec", "schedule", "chunks_per_stage",
                    "enable_partial_send_recv"});
  if (plan.degree("pp") == 1)
    return;
  readSplit(config["split_spec"], plan);
  if (Setting schedule = config["schedule"]) {
    if (!schedule.json().is_string())
      throw unsupported(schedule);
    std::optional<ScheduleKind> kind = parseScheduleKind(schedule.keyword());
    if (!kind)
      throw schedule.error("is ", inQuotes(schedule.text()),
                           ", which is not a schedule that this version has",
                           suggest(schedule.keyword(), {"1f1b", "fthenb"}));
    plan.schedule = *kind;
  }
  requireDefault(config["chunks_per_stage"], {1});
  if (plan.degree("mp") > 1)
    requireDefault(config["enable_partial_send_recv"], {false});
}

} // namespace

std::string_view toString(Style style) {
  if (style == Style::Replicate)
    return "replicate";
  return style == Style::Colwise ? "colwise" : "rowwise";
}

Plan Plan::parse(std::string_view text, const std::string &source) {
  Json json = parseJson(text, source);
  Setting root(json, source);
  root.allowKeys({"mesh", "order", "micro_batches", "micro_batch_size",
                  "dp_config", "mp_config", "pp_config", "ep_config",
                  "sequence_dim", "precision", "loss_scale", "recompute",
                  "clip_grad_norm", "seed", "optimizer", "cluster", "auto"});
  for (const char *key : {"auto", "loss_scale", "clip_grad_norm"})
    requireDefault(root[key]);
  requireDefault(root["precision"], {"f32"});
  requireDefault(root["recompute"], {Json::array()});
  requireDefault(root["cluster"], {"cpu"});
  root["ep_config"].allowKeys({"experts"});
  if (!root["mesh"])
    throw root.error(R"(needs a "mesh"; {} is one rank)");

  Plan plan;
  plan.source = source;
  plan.axes = readAxes(root["mesh"], root["order"]);
  if (Setting count = root["micro_batches"])
    plan.microBatches = count.integer(1, kMaxMicroBatches);
  if (Setting size = root["micro_batch_size"]) {
    if (root["micro_batches"])
      throw size.error("and micro_batches cannot both be given");
    plan.microBatchSize = size.integer(1, kMaxExactInteger);
  }
  readDataParallel(root["dp_config"], plan);
  readTensorParallel(root["mp_config"], plan);
  readPipeline(root["pp_config"], plan);
  if (Setting seed = root["seed"])
    plan.seed = seed.integer(0, kMaxExactInteger);
  if (Setting optimizer = root["optimizer"])
    plan.optimizer = readOptimizer(optimizer);
  return plan;
}

std::string Plan::toJson() const {
  Json json;
  for (const MeshAxis &axis : axes)
    json["mesh"][axis.name] = axis.size;
  for (const MeshAxis &axis : axes)
    json["order"].push_back(axis.name);
  if (microBatchSize)
    json["micro_batch_size"] = *microBatchSize;
  else
    json["micro_batches"] = microBatches;
  for (const StyleEntry &entry : styles)
    json["mp_config"]["parallelize_plan"][entry.pattern] =
        toString(entry.style);
  if (layerPrefix)
    json["pp_config"]["split_spec"] = *layerPrefix;
  for (const SplitPoint &point : splitPoints)
    json["pp_config"]["split_spec"][point.pattern] =
        point.atEnd ? "end" : "beginning";
  json["pp_config"]["schedule"] = toString(schedule);
  json["precision"] = "f32";
  json["seed"] = seed;
  if (optimizer)
    json["optimizer"] = Json::parse(optimizer->toJson());
  return toText(json);
}

int64_t Plan::degree(std::string_view axis) const {
  auto found = std::ranges::find(axes, axis, &MeshAxis::name);
  return found == axes.end() ? 1 : found->size;
}

Mesh Plan::mesh() const {
  Mesh mesh{axes, {}};
  mesh.axes.push_back({"mb", microBatches, AxisKind::Time});
  std::erase_if(mesh.axes, [](const MeshAxis &axis) { return axis.size == 1; });
  return mesh;
}

Axes Plan::dataAxes() const {
  Mesh grid = mesh();
  Axes data;
  for (const char *name : {"dp", "sharding", "ep"})
    if (std::optional<Axis> axis = grid.find(name))
      data.push_back(*axis);
  return data;
}

Plan Plan::onOneDevice() const {
  Plan single = parse(R"({"mesh": {}})", source);
  single.seed = seed;
  single.optimizer = optimizer;
  return single;
}

} // namespace distopt
