#ifndef DISTOPT_DIST_MEMO_H
#define DISTOPT_DIST_MEMO_H

#include "mlir/IR/Attributes.h"
#include "mlir/IR/Types.h"
#include "llvm/ADT/StringMap.h"

#include <concepts>
#include <mutex>
#include <set>

namespace distopt {

/// The key of a `Memo`. Its parts are numbers, and uniqued objects, which are
/// equal just if their addresses are: attributes, types, and the rules and
/// layouts that `ruleOf` and `getLayout` give.
class MemoKey {
public:
  template <typename... Parts>
  MemoKey(const Parts &...parts) {
    (add(parts), ...);
  }

  void add(const void *address) { add(std::bit_cast<uintptr_t>(address)); }
  void add(mlir::Attribute attr) { add(attr.getAsOpaquePointer()); }
  void add(mlir::Type type) { add(type.getAsOpaquePointer()); }
  void add(std::integral auto number) { words.push_back(number); }

  llvm::StringRef bytes() const {
    return {reinterpret_cast<const char *>(words.data()),
            words.size_in_bytes()};
  }

private:
  llvm::SmallVector<uint64_t, 16> words;
};

/// Caches answers by their keys. A model's layers are alike, so a pass computes
/// an answer for one layer and reuses it for the rest. A reference to an answer
/// stays valid.
template <typename Answer>
class Memo {
public:
  const Answer &get(const MemoKey &key, llvm::function_ref<Answer()> find) {
    auto known = answers.find(key.bytes());
    if (known == answers.end())
      known = answers.try_emplace(key.bytes(), find()).first;
    return known->second;
  }

private:
  llvm::StringMap<Answer> answers;
};

/// A memo that threads may share, and in which equal answers have one address.
template <typename Answer>
class UniquingMemo {
public:
  const Answer &get(const MemoKey &key, llvm::function_ref<Answer()> find) {
    std::scoped_lock lock(mutex);
    return *addresses.get(key, [&] { return &unique(find()); });
  }

  const Answer &unique(Answer answer) {
    std::scoped_lock lock(mutex);
    return *distinct.insert(std::move(answer)).first;
  }

private:
  std::recursive_mutex mutex;
  std::set<Answer> distinct;
  Memo<const Answer *> addresses;
};

} // namespace distopt

#endif // DISTOPT_DIST_MEMO_H
