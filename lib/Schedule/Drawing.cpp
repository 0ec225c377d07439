#include "distopt/Schedule/Playback.h"

#include "distopt/Support/Error.h"

#include <algorithm>
#include <set>

namespace distopt {

using Kind = Action::Kind;

/// Returns a label for each action. A stage's first chunk has no mark, its
/// second has `'`, and so on.
static std::vector<std::string> labelsOf(const std::vector<Action> &actions) {
  std::set<int64_t> chunks;
  for (const Action &action : actions)
    chunks.insert(action.chunk);
  std::vector<std::string> labels;
  labels.reserve(actions.size());
  for (const Action &action : actions)
    labels.push_back(concat(
        toString(action.kind), action.microBatch,
        std::string(std::distance(chunks.begin(), chunks.find(action.chunk)),
                    '\'')));
  return labels;
}

/// Returns the most forward passes whose activations a stage holds at once.
/// They are held until the weight gradients are done.
static int64_t mostHeld(const std::vector<Action> &actions) {
  int64_t held = 0, most = 0;
  for (const Action &action : actions) {
    if (action.kind != Kind::InputGradient)
      held += action.kind == Kind::Forward ? 1 : -1;
    most = std::max(most, held);
  }
  return most;
}

std::string draw(const Schedule &schedule) {
  std::vector<std::vector<int64_t>> starts = play(schedule);
  std::vector<std::vector<std::string>> labels;
  size_t width = 0;
  int64_t end = 0;
  for (size_t stage = 0; stage < schedule.size(); ++stage) {
    for (const std::string &label :
         labels.emplace_back(labelsOf(schedule[stage])))
      width = std::max(width, label.size() + 1);
    if (!starts[stage].empty())
      end = std::max(end, starts[stage].back() +
                              costOf(schedule[stage].back().kind));
  }

  std::string text;
  int64_t idle = 0, held = 0;
  for (size_t stage = 0; stage < schedule.size(); ++stage) {
    std::string line(end * width, ' ');
    for (int64_t tick = 0; tick < end; ++tick)
      line[tick * width] = '.';
    int64_t busy = 0;
    for (size_t i = 0; i < starts[stage].size(); ++i) {
      int64_t cost = costOf(schedule[stage][i].kind);
      std::string cell = labels[stage][i];
      cell.resize(cost * width - 1, cost > 1 ? '-' : ' ');
      line.replace(starts[stage][i] * width, cell.size(), cell);
      busy += cost;
    }
    std::string name = concat("stage ", stage);
    name.resize(concat("stage ", schedule.size() - 1, "  ").size(), ' ');
    text += name + line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
    idle = std::max(idle, end - busy);
    held = std::max(held, mostHeld(schedule[stage]));
  }
  text += concat("A stage is idle for up to ", idle, " of ", end, " units");
  if (schedule != forwardOnly(schedule))
    text += concat(", and holds up to ", held, " forward passes' activations");
  return text + ".\n";
}

} // namespace distopt
