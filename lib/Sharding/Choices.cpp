#include "Choices.h"

#include "distopt/Sharding/Reshard.h"

namespace distopt {

int64_t TrafficTable::elements(int from, int to) {
  if (std::ssize(traffic) <= from)
    traffic.resize(from + 1);
  std::vector<int64_t> &row = traffic[from];
  if (std::ssize(row) <= to)
    row.resize(to + 1, -1);
  if (row[to] < 0)
    row[to] = reshardTraffic(mesh, layouts[from], layouts[to]);
  return row[to];
}

int64_t TrafficTable::fetched(int from, int map, int to) {
  auto [entry, isNew] = fetches.try_emplace({from, map, to}, 0);
  if (isNew)
    entry->second =
        Exchange{layouts[from], layouts[to], maps[map]}.traffic(mesh);
  return entry->second;
}

Choices::Choices(const ShardingGraph &graph, const Cuts &cuts,
                 TrafficTable &table)
    : graph(graph), cuts(cuts), table(table) {
  for (int form = 0; form < std::ssize(graph.forms); ++form)
    numberOf(form, graph.forms[form].fixed);
}

int Choices::taking(int form, std::span<const Offer> offers) {
  int choice = form;
  for (const Offer &offer : offers)
    choice = outcomeOf(choice, offer).next;
  return choice;
}

std::vector<Assignment> Choices::assignments() const {
  std::vector<Assignment> all;
  all.reserve(entries.size());
  for (const Entry &entry : entries)
    all.push_back(entry.choice.assignment);
  return all;
}

int Choices::numberOf(int form, const Assignment &assignment) {
  int number = numbers.numberOf({form, assignment});
  if (number == std::ssize(entries))
    entries.push_back({describe(form, assignment)});
  return number;
}

Choice Choices::describe(int form, const Assignment &assignment) {
  const Rule &rule = graph.forms[form].rule;
  Choice choice{form, assignment};
  // Summed over the micro-batches, traffic is that of the whole batch.
  Assignment spatial = assignment;
  for (DimLayout &factor : spatial)
    factor = factor.without(graph.mesh.timeAxes());
  Assignment local = rule.withoutFetching(spatial);
  Numbering<Layout> &layouts = table.layouts;
  for (size_t i = 0; i < rule.operands.size(); ++i)
    choice.operands.push_back(layouts.numberOf(rule.operandLayout(i, local)));
  for (size_t i = 0; i < rule.maps.size(); ++i) {
    choice.maps.push_back(table.maps.numberOf(rule.maps[i]));
    choice.reduced.push_back(layouts.numberOf(rule.operandLayout(i, spatial)));
  }
  for (size_t i = 0; i < rule.results.size(); ++i)
    choice.results.push_back(layouts.numberOf(rule.resultLayout(i, spatial)));
  if (rule.heavy) {
    int64_t work = 1;
    for (const Rule::SizedFactor &factor : rule.factors)
      work *= factor.size;
    choice.work = ceilDiv(work, sizeOf(axesOf(assignment)));
  }
  return choice;
}

Choices::Outcome Choices::outcomeOf(int choice, const Offer &offer) {
  Entry &entry = entries[choice];
  for (const Outcome &known : entry.outcomes)
    if (known.factor == offer.factor && known.cut == offer.cut)
      return known;
  int form = entry.choice.form;
  Assignment next = entry.choice.assignment;
  bool isHonoured =
      next[offer.factor].merge(cuts[offer.cut]) == next[offer.factor];
  graph.forms[form].rule.tryShard(next, offer.factor, cuts[offer.cut]);
  return entry.outcomes.emplace_back(offer.factor, offer.cut,
                                     numberOf(form, next), isHonoured);
}

} // namespace distopt
