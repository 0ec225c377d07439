#include "Comparator.h"

#include "Bits.h"

#include "mlir/IR/Matchers.h"

#include <map>

using namespace mlir;
using namespace distopt::nn;

namespace distopt {
namespace {

/// What a value of a comparator stands for.
struct Meaning {
  enum Side : uint8_t { Left = 1, Right = 2 };

  /// Equal for values that differ at most in the sides that they read.
  size_t formula = 0;
  unsigned sides = 0;

  bool operator==(const Meaning &) const = default;
};

class Meanings {
public:
  explicit Meanings(Block &block) {
    for (BlockArgument argument : block.getArguments()) {
      unsigned number = argument.getArgNumber();
      known[argument] = {
          numberOf(
              {block.getArgument(number - number % 2).getAsOpaquePointer()},
              {}),
          number % 2 == 0 ? Meaning::Left : Meaning::Right};
    }
    for (Operation &op : block)
      if (op.getNumResults() == 1)
        add(op);
  }

  /// A value from outside the block is a formula of its own.
  Meaning of(Value value) {
    return known.lookup_or(value,
                           Meaning{numberOf({value.getAsOpaquePointer()}, {})});
  }

private:
  using Head = std::vector<const void *>;

  size_t numberOf(const Head &head, const std::vector<size_t> &operands) {
    return formulas.try_emplace({head, operands}, formulas.size())
        .first->second;
  }

  void add(Operation &op) {
    std::vector<size_t> operands;
    unsigned sides = 0;
    for (Value operand : op.getOperands()) {
      operands.push_back(of(operand).formula);
      sides |= of(operand).sides;
    }
    Head head{op.getName().getAsOpaquePointer(),
              op.getPropertiesAsAttribute().getAsOpaquePointer(),
              op.getDiscardableAttrDictionary().getAsOpaquePointer(),
              op.getResult(0).getType().getAsOpaquePointer()};
    known[op.getResult(0)] = {numberOf(head, operands), sides};
  }

  DenseMap<Value, Meaning> known;
  std::map<std::pair<Head, std::vector<size_t>>, size_t> formulas;
};

class Comparator {
public:
  Comparator(const Body &body, const Tuple &x)
      : body(body), meanings(body.block()) {
    for (Expr each : x)
      arguments.append(2, each);
  }

  Tuple keys() {
    require(body.results().size() == 1);
    Tuple found;
    Value rest = body.results()[0];
    while (Operation *either = madeBy(rest, "or", 2)) {
      Operation *decides = madeBy(either->getOperand(0), "compare", 2);
      Operation *both = madeBy(either->getOperand(1), "and", 2);
      require(decides && both && isTieOf(decides, both->getOperand(0)));
      found.push_back(keyOf(decides));
      rest = both->getOperand(1);
    }
    found.push_back(keyOf(madeBy(rest, "compare", 2)));
    return found;
  }

private:
  static void require(bool holds) {
    if (!holds)
      throw Error("is supported only with a comparator that compares keys of "
                  "its two sides, one after another, by LT or GT");
  }

  Expr evaluate(Value value) const {
    return body.evaluate(value, arguments)[0];
  }

  /// The op of the comparator that makes `value`, if it is one of that kind.
  Operation *madeBy(Value value, StringRef name, unsigned numOperands) const {
    Operation *op = value.getDefiningOp();
    return op && op->getBlock() == &body.block() &&
                   op->getName().stripDialect() == name &&
                   op->getNumOperands() == numOperands
               ? op
               : nullptr;
  }

  StringRef keywordOf(Operation *op, StringRef name) const {
    return ForeignOp(op, arguments[0].getBuilder()).keyword(name);
  }
  StringRef directionOf(Operation *compare) const {
    return keywordOf(compare, "comparison_direction");
  }
  bool isTotal(Operation *compare) const {
    return keywordOf(compare, "compare_type") == "TOTALORDER";
  }

  bool isTieOf(Operation *decides, Value condition) {
    Operation *tie = madeBy(condition, "compare", 2);
    return tie && directionOf(tie) == "EQ" &&
           isTotal(tie) == isTotal(decides) &&
           std::ranges::is_permutation(sidesOf(tie), sidesOf(decides));
  }

  std::array<Meaning, 2> sidesOf(Operation *compare) {
    return {meanings.of(compare->getOperand(0)),
            meanings.of(compare->getOperand(1))};
  }

  Expr keyOf(Operation *compare) {
    require(compare &&
            (directionOf(compare) == "LT" || directionOf(compare) == "GT"));
    auto [first, second] = sidesOf(compare);
    bool isLeftFirst = first.sides == Meaning::Left;
    require(first.formula == second.formula &&
            first.sides + second.sides == Meaning::Left + Meaning::Right &&
            first.sides != 0 && second.sides != 0);
    bool ascends = isLeftFirst == (directionOf(compare) == "LT");

    Value scalar = compare->getOperand(0);
    if (Value plain = beforeCanonicalizing(scalar); plain && ascends)
      return evaluate(plain);
    Expr key = evaluate(scalar);
    if (isTotal(compare) && isa<FloatType>(key.elementType()))
      key = totalOrderKey(key);
    return ascends ? key : descending(key);
  }

  /// The `v` of `select(v != v, NaN, select(v == 0, 0, v))`. JAX orders that
  /// totally, which is how `nn.argsort` orders `v` itself.
  Value beforeCanonicalizing(Value value) const {
    Operation *outer = madeBy(value, "select", 3);
    Operation *inner =
        outer ? madeBy(outer->getOperand(2), "select", 3) : nullptr;
    if (!inner)
      return {};
    Value plain = inner->getOperand(2);
    Operation *isNan = madeBy(outer->getOperand(0), "compare", 2);
    Operation *isZero = madeBy(inner->getOperand(0), "compare", 2);
    auto tests = [&](Operation *compare, StringRef direction) {
      return compare && directionOf(compare) == direction &&
             !isTotal(compare) && compare->getOperand(0) == plain;
    };
    bool matches = tests(isNan, "NE") && isNan->getOperand(1) == plain &&
                   tests(isZero, "EQ") &&
                   classOf(isZero->getOperand(1)) == llvm::fcPosZero &&
                   classOf(inner->getOperand(1)) == llvm::fcPosZero &&
                   classOf(outer->getOperand(1)) == llvm::fcQNan;
    return matches ? plain : Value();
  }

  /// None, unless the value is a constant float without a minus sign.
  llvm::FPClassTest classOf(Value value) const {
    APFloat known(0.0);
    return matchPattern(Value(evaluate(value)), m_ConstantFloat(&known)) &&
                   !known.isNegative()
               ? known.classify()
               : llvm::fcNone;
  }

  const Body &body;
  Meanings meanings;
  /// Both sides are the sort's operands, so a function of either is a key.
  Tuple arguments;
};

} // namespace

Tuple keysOf(const Body &comparator, const Tuple &x) {
  return Comparator(comparator, x).keys();
}

Expr descending(Expr key) {
  return isa<FloatType>(key.elementType()) ? -key : key.apply<NotOp>();
}

} // namespace distopt
