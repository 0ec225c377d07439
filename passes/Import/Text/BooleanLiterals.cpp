#include "BooleanLiterals.h"

#include "llvm/ADT/StringExtras.h"

#include <optional>

using llvm::StringRef;

namespace distopt {

/// Returns the number of elements, if `text` starts with the end of a literal
/// and a type of i1, as in `"> : tensor<4x8xi1>`.
static std::optional<uint64_t> countBooleans(StringRef text) {
  if (!text.consume_front("\"> : tensor<"))
    return std::nullopt;
  uint64_t count = 1;
  for (uint64_t size = 0;
       !text.consumeInteger(10, size) && text.consume_front("x");)
    count = llvm::SaturatingMultiply(count, size);
  return text.starts_with("i1>") ? std::optional(count) : std::nullopt;
}

std::string packBooleanLiterals(std::string_view text) {
  constexpr StringRef kStart = "dense<\"0x";
  std::string packed;
  StringRef rest = text;
  for (size_t at = 0; (at = rest.find(kStart)) != StringRef::npos;) {
    packed += rest.take_front(at + kStart.size());
    rest = rest.drop_front(at + kStart.size());
    StringRef digits = rest.take_while(llvm::isHexDigit);
    if (digits.size() % 2 != 0 ||
        countBooleans(rest.drop_front(digits.size())) != digits.size() / 2)
      continue;
    std::string bytes = llvm::fromHex(digits);
    llvm::SmallVector<uint8_t> bits(llvm::divideCeil(bytes.size(), 8));
    for (size_t i = 0; i < bytes.size(); ++i)
      bits[i / 8] |= (bytes[i] != 0 ? 1 : 0) << (i % 8);
    packed += llvm::toHex(bits);
    rest = rest.drop_front(digits.size());
  }
  return packed.append(rest);
}

} // namespace distopt
