#include "Setting.h"
#include "distopt/Support/Spelling.h"

#include <algorithm>
#include <array>

namespace distopt {
namespace {

using Kind = WeightStyle::Kind;
using Change = SequenceStyle::Change;

struct WeightName {
  const char *name;
  Kind kind;
  bool isPacked = false;
};

/// After our own names come Hugging Face's. Their names also say how a layer's
/// input and output are sharded, which here the compiler works out.
constexpr std::array kWeightNames{
    WeightName{"colwise", Kind::Colwise},
    WeightName{"rowwise", Kind::Rowwise},
    WeightName{"replicate", Kind::Replicate},
    WeightName{"expertwise", Kind::Expertwise},
    WeightName{"packed_colwise", Kind::Colwise, true},
    WeightName{"packed_rowwise", Kind::Rowwise, true},
    WeightName{"colwise_rep", Kind::Colwise},
    WeightName{"colwise_gather_output", Kind::Colwise},
    WeightName{"local_colwise", Kind::Colwise},
    WeightName{"rowwise_rep", Kind::Rowwise},
    WeightName{"rowwise_split_input", Kind::Rowwise},
    WeightName{"local_rowwise", Kind::Rowwise},
    WeightName{"embedding_rowwise", Kind::Rowwise},
    WeightName{"embedding_colwise", Kind::Colwise},
    WeightName{"unit_colwise", Kind::Colwise},
    WeightName{"unit_rowwise", Kind::Rowwise},
    WeightName{"local_packed_rowwise", Kind::Rowwise, true},
    WeightName{"grouped_gemm", Kind::Expertwise},
    WeightName{"replicated_with_grad_allreduce", Kind::Replicate}};

struct SequenceName {
  const char *name;
  Change input = Change::None, output = Change::None;
};

/// The styles that change nothing are Hugging Face's. They only place a
/// collective, as the compiler does unasked.
constexpr std::array kSequenceNames{
    SequenceName{"sequence_parallel_begin", Change::None, Change::Split},
    SequenceName{"sequence_parallel_end", Change::Gather, Change::None},
    SequenceName{"sequence_parallel_enable", Change::Split, Change::Gather},
    SequenceName{"sequence_parallel_disable", Change::Gather, Change::Split},
    SequenceName{"sequence_parallel", Change::Split, Change::Split},
    SequenceName{"all_reduce"},
    SequenceName{"ep_dispatch_experts"},
    SequenceName{"ep_router"},
    SequenceName{"gather"},
    SequenceName{"local"},
    SequenceName{"local_params"},
    SequenceName{"megamoe_experts"},
    SequenceName{"megamoe_router"},
    SequenceName{"mla_kv_a_proj"},
    SequenceName{"moe_identity_expert"},
    SequenceName{"moe_tp_experts"}};

std::string simplified(std::string name) {
  constexpr std::string_view kEnding = "parallel";
  std::erase(name, '_');
  if (name.ends_with(kEnding))
    name.resize(name.size() - kEnding.size());
  return name;
}

Error unknownStyle(const Setting &name) {
  std::vector<std::string> known;
  for (const WeightName &each : kWeightNames)
    known.emplace_back(each.name);
  for (const SequenceName &each : kSequenceNames)
    known.emplace_back(each.name);
  return name.error("is the unknown style ", inQuotes(name.text()),
                    suggest(name.keyword(), known));
}

void readStyle(const Setting &setting, const std::string &pattern, Plan &plan) {
  constexpr int64_t kGateAndUp = 2, kMaxParts = 1 << 20;
  bool hasOptions = setting.json().is_object();
  if (hasOptions)
    setting.allowKeys({"style", "parts"});
  Setting name = hasOptions ? setting["style"] : setting,
          parts = setting["parts"];
  auto isNamed = [wanted = simplified(name.keyword())](const char *known) {
    return simplified(known) == wanted;
  };

  const auto *weight =
      std::ranges::find_if(kWeightNames, isNamed, &WeightName::name);
  const auto *sequence =
      std::ranges::find_if(kSequenceNames, isNamed, &SequenceName::name);
  bool isPacked = weight != kWeightNames.end() && weight->isPacked;
  if (weight != kWeightNames.end())
    plan.weightStyles.push_back(
        {pattern, weight->kind, isPacked ? kGateAndUp : 1});
  else if (sequence != kSequenceNames.end())
    plan.sequenceStyles.push_back({pattern, sequence->input, sequence->output});
  else
    throw unknownStyle(name);

  if (parts && !isPacked)
    throw parts.error("is only for packed_colwise and packed_rowwise");
  if (parts)
    plan.weightStyles.back().parts = parts.integer(1, kMaxParts);
}

} // namespace

std::string WeightStyle::name() const {
  return std::ranges::find_if(kWeightNames,
                              [&](const WeightName &each) {
                                return each.kind == kind &&
                                       each.isPacked == (parts > 1);
                              })
      ->name;
}

std::string SequenceStyle::name() const {
  return std::ranges::find_if(kSequenceNames,
                              [&](const SequenceName &each) {
                                return each.input == input &&
                                       each.output == output;
                              })
      ->name;
}

void readStyles(const Setting &styles, Plan &plan) {
  for (const std::string &pattern : styles.keys())
    for (const Setting &style : styles[pattern].oneOrMany())
      readStyle(style, pattern, plan);
}

Json writeStyles(const Plan &plan) {
  Json styles = Json::object();
  for (const WeightStyle &style : plan.weightStyles)
    styles[style.pattern].push_back(
        style.parts > 1 ? Json{{"style", style.name()}, {"parts", style.parts}}
                        : Json(style.name()));
  for (const SequenceStyle &style : plan.sequenceStyles)
    styles[style.pattern].push_back(style.name());
  for (Json &list : styles)
    if (list.size() == 1)
      list = Json(list[0]);
  return styles;
}

} // namespace distopt
