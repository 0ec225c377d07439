#include "distopt/Program/Attention.h"

#include "distopt/Support/Error.h"
#include "distopt/Support/Spelling.h"

#include <algorithm>

namespace distopt {

Band Band::shifted(int64_t offset) const {
  return {least == -kOpen ? least : least + offset,
          most == kOpen ? most : most + offset};
}

Band Band::within(Size queries, Size keys) const {
  return {isKnownAtMost(least, 1 - queries) ? -kOpen : least,
          isKnownAtMost(keys - 1, most) ? kOpen : most};
}

Interval Band::keysOf(Interval queries, int64_t keys) const {
  int64_t begin = std::clamp<int64_t>(queries.offset + least, 0, keys),
          end = std::clamp<int64_t>(queries.end() + most, begin, keys);
  return {begin, queries.size == 0 || least > most ? 0 : end - begin};
}

Size Band::count(Size queries, Size keys) const {
  auto triangle = [](Size side) {
    return maxOf(side, 0) * (maxOf(side, 0) + 1) / 2;
  };
  // The scores up to a diagonal are a triangle, less its two corners that lie
  // outside the matrix.
  auto upTo = [&](int64_t edge) {
    if (std::abs(edge) >= kOpen)
      return edge > 0 ? queries * keys : Size();
    Size diagonal = clamped(edge, -queries, keys);
    return triangle(queries + diagonal) - triangle(diagonal) -
           triangle(queries + diagonal - keys);
  };
  return least > most ? Size() : upTo(most) - upTo(least - 1);
}

AttentionRoutine::AttentionRoutine(Routine given)
    : routine(std::move(given)), isBackward(routine.name == kBackward),
      scale(routine.attribute<double>("scale").value_or(1)),
      cap(routine.attribute<double>("cap")) {
  for (size_t operand = 0; operand < numbers.size(); ++operand)
    numbers[operand] = routine.find(kOperandNames[operand]);
  for (Operand operand : {Query, Key, Value})
    if (!has(operand) || view(operand).sizes.size() != 4)
      throw Error("attention needs a ", kOperandNames[operand], " of 4 dims");
  const Shape &query = view(Query).sizes, &value = view(Value).sizes;
  std::tie(batch, queries, heads, width) =
      std::tie(query[0], query[1], query[2], query[3]);
  std::tie(keys, keyHeads, valueWidth) = std::tie(value[1], value[2], value[3]);
  requireViews();
  band = Band{routine.attribute<int64_t>("least").value_or(band.least),
              routine.attribute<int64_t>("most").value_or(band.most)}
             .shifted(routine.attribute<int64_t>("offset").value_or(0))
             .within(queries, keys);
}

void AttentionRoutine::requireViews() const {
  struct Expected {
    Shape sizes;
    std::vector<DType> types;
    bool isNeeded = false, isWritten = false;
  };
  Shape query{batch, queries, heads, width}, key{batch, keys, keyHeads, width},
      value{batch, keys, keyHeads, valueWidth},
      output{batch, queries, heads, valueWidth}, rows{batch, heads, queries},
      scores{batch, heads, queries, keys};
  std::vector own{type()}, wide{type() == DType::F64 ? DType::F64 : DType::F32},
      either{own[0], wide[0]};
  std::array<Expected, kOperandNames.size()> all{{
      {query, own, true},
      {key, own, true},
      {value, own, true},
      {output, either, true, !isBackward},
      {rows, wide, true, !isBackward},
      {{batch, queries}, {DType::I64}, has(KeyDocuments)},
      {{batch, keys}, {DType::I64}, has(QueryDocuments)},
      {{batch, keys}, {DType::Bool}},
      {scores, {DType::Bool}},
      {scores, either},
      {rows, wide},
      {output, own, isBackward},
      {query, either, isBackward, true},
      {key, either, isBackward, true},
      {value, either, isBackward, true},
  }};
  if (!isFloat(type()) || product(query) * product(value) <= 0 ||
      heads % keyHeads != 0)
    throw Error("attention needs floats, no empty dim, and a whole number of "
                "query heads for each key head");
  size_t known = 0;
  for (size_t operand = 0; operand < all.size(); ++operand) {
    const Expected &expected = all[operand];
    if (!numbers[operand] && !expected.isNeeded)
      continue;
    ++known;
    const Routine::View *found =
        numbers[operand] ? &routine.views[*numbers[operand]] : nullptr;
    if (!found || found->sizes != expected.sizes ||
        found->strides.size() != found->sizes.size() ||
        found->isWritten != expected.isWritten ||
        std::ranges::count(expected.types, found->type) == 0)
      throw Error(routine.name, expected.isWritten ? " writes " : " reads ",
                  inQuotes(kOperandNames[operand]), " as ",
                  toString(expected.types[0]), toString(expected.sizes));
  }
  if (known != routine.views.size())
    throw Error(routine.name, " is given a view that it does not know");
}

int64_t AttentionRoutine::flops(int64_t tile) const {
  int64_t scores = tile == 1 ? band.count(queries, keys).value() : 0;
  for (int64_t first = 0; tile > 1 && first < queries; first += tile)
    if (Interval seen = band.keysOf({first, tile}, keys); seen.size > 0)
      scores += tile * (roundUp(seen.end(), tile) - seen.offset / tile * tile);
  return product(
      Shape{2, batch, heads, scores,
            isBackward ? 3 * width + 2 * valueWidth : width + valueWidth});
}

} // namespace distopt
