#include "distopt/Plan/OptimizerConfig.h"

#include "Setting.h"
#include "distopt/Support/Spelling.h"

#include <limits>

namespace distopt {
namespace {

using Type = OptimizerConfig::Type;
using Group = OptimizerConfig::Group;

constexpr double kUnbounded = std::numeric_limits<double>::infinity();

std::vector<std::string> typeNames() {
  return {"sgd", "adam", "adamw", "function"};
}

Type readType(const Setting &setting) {
  std::vector<std::string> names = typeNames();
  std::string name = setting.keyword();
  auto found = std::ranges::find(names, name);
  if (found == names.end())
    throw setting.error("is the unknown optimizer ", inQuotes(name),
                        suggest(name, names));
  return static_cast<Type>(found - names.begin());
}

Group defaultsOf(Type type) {
  Group group;
  group.type = type;
  group.weightDecay = type == Type::AdamW ? 0.01 : 0;
  return group;
}

/// Reads the settings that `setting` has over those of `group`.
Group readGroup(const Setting &setting, Group group,
                std::vector<std::string> keys) {
  if (group.type == Type::Function)
    keys.insert(keys.end(), {"function"});
  else
    keys.insert(keys.end(), {"lr", "weight_decay", "maximize"});
  if (group.type == Type::Sgd)
    keys.insert(keys.end(), {"momentum", "dampening", "nesterov"});
  else if (group.type != Type::Function)
    keys.insert(keys.end(), {"betas", "eps", "amsgrad"});
  setting.allowKeys(keys);
  if (Setting function = setting["function"])
    group.function = function.text();

  for (auto [key, number] : {std::pair{"lr", &group.lr},
                             {"weight_decay", &group.weightDecay},
                             {"momentum", &group.momentum},
                             {"dampening", &group.dampening},
                             {"eps", &group.eps}})
    if (setting[key])
      *number = setting[key].number(0, kUnbounded);
  for (auto [key, flag] : {std::pair{"maximize", &group.maximize},
                           {"nesterov", &group.nesterov},
                           {"amsgrad", &group.amsgrad}})
    if (setting[key])
      *flag = setting[key].boolean();
  if (Setting betas = setting["betas"]) {
    std::vector<Setting> pair = betas.elements();
    if (pair.size() != 2)
      throw betas.expected("a list of two numbers");
    group.beta1 = pair[0].number(0, 1);
    group.beta2 = pair[1].number(0, 1);
  }
  if (Setting params = setting["params"]) {
    std::vector<std::string> &patterns = group.params.emplace();
    for (const Setting &name : params.oneOrMany())
      patterns.push_back(name.text());
  }
  return group;
}

} // namespace

OptimizerConfig readOptimizer(const Setting &setting) {
  if (!setting["type"])
    throw setting.expected(R"(an object such as {"type": "adamw"})");
  OptimizerConfig config;
  config.type = readType(setting["type"]);
  Group defaults = defaultsOf(config.type);
  defaults = readGroup(setting, defaults, {"type", "groups"});

  for (const Setting &group : setting["groups"].elements())
    if (group["type"] && readType(group["type"]) != config.type)
      config.groups.push_back(readGroup(
          group, defaultsOf(readType(group["type"])), {"params", "type"}));
    else
      config.groups.push_back(readGroup(group, defaults, {"params", "type"}));
  if (config.groups.empty())
    config.groups.push_back(defaults);
  if (std::ranges::count_if(config.groups, std::logical_not(), &Group::params) >
      1)
    throw setting["groups"].error(
        "has several groups without params, and only one can take the rest");
  for (const Group &group : config.groups) {
    if (group.nesterov && (group.momentum == 0 || group.dampening != 0))
      throw setting.error("needs momentum and no dampening for nesterov");
    if (group.type == Type::Function && group.function.empty())
      throw setting.error("needs the name of a function for that type");
  }
  return config;
}

OptimizerConfig OptimizerConfig::parse(std::string_view text,
                                       const std::string &source) {
  return readOptimizer({parseJson(text, source), source, "optimizer"});
}

std::string OptimizerConfig::toJson() const {
  Json json{{"type", typeNames()[static_cast<int>(type)]}};
  for (const Group &group : groups) {
    Json entry{{"lr", group.lr},
               {"weight_decay", group.weightDecay},
               {"maximize", group.maximize}};
    if (group.type == Type::Function)
      entry = {{"function", group.function}};
    else if (group.type == Type::Sgd)
      entry.update({{"momentum", group.momentum},
                    {"dampening", group.dampening},
                    {"nesterov", group.nesterov}});
    else
      entry.update({{"betas", {group.beta1, group.beta2}},
                    {"eps", group.eps},
                    {"amsgrad", group.amsgrad}});
    if (group.type != type)
      entry["type"] = typeNames()[static_cast<int>(group.type)];
    if (group.params)
      entry["params"] = *group.params;
    json["groups"].push_back(entry);
  }
  return toText(json);
}

} // namespace distopt
