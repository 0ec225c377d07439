#include "distopt/Program/SizeTable.h"

namespace distopt {

int64_t SizeTable::numberOf(Size size) {
  if (size.isStatic())
    return size;
  auto [entry, isNew] =
      numbers.try_emplace(size.formula(), kFirstFormula + std::ssize(formulas));
  if (isNew)
    formulas.push_back(size);
  return entry->second;
}

Shape SizeTable::numbersOf(const Sizes &sizes) {
  return sizes.resized([&](Size size) { return numberOf(size); }).values();
}

Size SizeTable::sizeOf(int64_t number) const {
  return empty() || number < kFirstFormula
             ? Size(number)
             : formulas.at(number - kFirstFormula);
}

void SizeTable::assume(const Sizes &more) {
  for (Size condition : more)
    if (std::ranges::count(conditions, condition) == 0)
      conditions.push_back(condition);
}

} // namespace distopt
