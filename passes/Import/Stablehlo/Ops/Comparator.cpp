// Finds the keys that a sort's comparator compares.
//
// `nn.argsort` sorts by keys, and not by an arbitrary predicate. For example,
//
//   or(LT(abs(a0), abs(a1)), and(EQ(abs(a0), abs(a1)), GT(b0, b1)))
//
// sorts by `abs(a)`, and then by `b` in descending order. Value numbering shows
// that the two operands of a comparison are the same function, of the left side
// and of the right. That function of the sort's operands is then the key.

#include "Comparator.h"

#include "Bits.h"

#include "mlir/IR/Matchers.h"

#include <map>

using namespace mlir;
using namespace distopt::nn;

namespace distopt::stablehlo {
namespace {

/// Which function a value of a comparator is, and of which sides.
struct ValueNumber {
  enum Side : uint8_t { Left = 1, Right = 2 };

  /// It is equal for values that differ at most in the sides that they read.
  size_t formula = 0;
  unsigned sides = 0;

  bool operator==(const ValueNumber &) const = default;
};

class ValueNumbering {
public:
  explicit ValueNumbering(Block &block) {
    for (BlockArgument argument : block.getArguments()) {
      unsigned number = argument.getArgNumber();
      known[argument] = {
          numberOf(
              {block.getArgument(number - number % 2).getAsOpaquePointer()},
              {}),
          number % 2 == 0 ? ValueNumber::Left : ValueNumber::Right};
    }
    for (Operation &op : block)
      if (op.getNumResults() == 1)
        add(op);
  }

  /// A value from outside the block is a formula of its own.
  ValueNumber of(Value value) {
    return known.lookup_or(
        value, ValueNumber{numberOf({value.getAsOpaquePointer()}, {})});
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

  DenseMap<Value, ValueNumber> known;
  std::map<std::pair<Head, std::vector<size_t>>, size_t> formulas;
};

class Comparator {
public:
  /// Both sides of `arguments` are the sort's operands, so a function of either
  /// side is a key.
  Comparator(const Body &body, Tuple arguments)
      : body(body), numbering(body.block()), arguments(std::move(arguments)) {}

  /// Returns nothing if the comparator has another form.
  std::optional<Tuple> keys() {
    if (body.results().size() != 1)
      return std::nullopt;
    SmallVector<Operation *> comparisons;
    Value rest = body.results()[0];
    while (Operation *either = madeBy(rest, "or", 2)) {
      Operation *decides = madeBy(either->getOperand(0), "compare", 2);
      Operation *both = madeBy(either->getOperand(1), "and", 2);
      if (!decides || !both || !isTieOf(decides, both->getOperand(0)))
        return std::nullopt;
      comparisons.push_back(decides);
      rest = both->getOperand(1);
    }
    comparisons.push_back(madeBy(rest, "compare", 2));
    Tuple found;
    for (Operation *compare : comparisons) {
      if (!compare || !ordersOneKey(compare))
        return std::nullopt;
      found.push_back(keyOf(compare));
    }
    return found;
  }

private:
  Expr evaluate(Value value) const {
    return body.evaluate(value, arguments)[0];
  }

  /// Returns the comparator's op that defines `value`, if it is of that kind.
  Operation *madeBy(Value value, StringRef name, unsigned numOperands) const {
    Operation *op = value.getDefiningOp();
    return op && op->getBlock() == &body.block() &&
                   op->getName().stripDialect() == name &&
                   op->getNumOperands() == numOperands
               ? op
               : nullptr;
  }

  static StringRef directionOf(Operation *compare) {
    return keywordOf(compare, "comparison_direction");
  }
  static bool isTotal(Operation *compare) {
    return keywordOf(compare, "compare_type") == "TOTALORDER";
  }

  bool isTieOf(Operation *decides, Value condition) {
    Operation *tie = madeBy(condition, "compare", 2);
    return tie && directionOf(tie) == "EQ" &&
           isTotal(tie) == isTotal(decides) &&
           std::ranges::is_permutation(sidesOf(tie), sidesOf(decides));
  }

  std::array<ValueNumber, 2> sidesOf(Operation *compare) {
    return {numbering.of(compare->getOperand(0)),
            numbering.of(compare->getOperand(1))};
  }

  /// Whether the op orders one function of the left side and of the right.
  bool ordersOneKey(Operation *compare) {
    auto [first, second] = sidesOf(compare);
    return (directionOf(compare) == "LT" || directionOf(compare) == "GT") &&
           first.formula == second.formula && first.sides != 0 &&
           second.sides != 0 &&
           first.sides + second.sides == ValueNumber::Left + ValueNumber::Right;
  }

  Expr keyOf(Operation *compare) {
    bool isLeftFirst = sidesOf(compare)[0].sides == ValueNumber::Left;
    bool ascends = isLeftFirst == (directionOf(compare) == "LT");

    Value scalar = compare->getOperand(0);
    if (Value plain = beforeCanonicalizing(scalar); plain && ascends)
      return evaluate(plain);
    Expr key = evaluate(scalar);
    if (isTotal(compare) && isa<FloatType>(key.elementType()))
      key = totalOrderKey(key);
    return ascends ? key : descending(key);
  }

  /// Returns the `v` of `select(v != v, NaN, select(v == 0, 0, v))`. JAX orders
  /// that value totally, which is how `nn.argsort` orders `v` itself.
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

  /// Returns `fcNone` unless the value is a constant float without a minus
  /// sign.
  llvm::FPClassTest classOf(Value value) const {
    APFloat known(0.0);
    return matchPattern(Value(evaluate(value)), m_ConstantFloat(&known)) &&
                   !known.isNegative()
               ? known.classify()
               : llvm::fcNone;
  }

  const Body &body;
  ValueNumbering numbering;
  Tuple arguments;
};

} // namespace

FailureOr<Tuple> keysOf(ForeignOp sort, const Tuple &x) {
  Tuple arguments;
  for (Expr each : x)
    arguments.append(2, each);
  FailureOr<Body> body = Body::read(sort);
  if (failed(body) || body->requireArguments(arguments))
    return failure();
  if (std::optional<Tuple> keys = Comparator(*body, arguments).keys())
    return *keys;
  return sort.refuse("is supported only with a comparator that compares keys "
                     "of its two sides, one after another, by LT or GT");
}

Expr descending(Expr key) {
  return isa<FloatType>(key.elementType()) ? -key : key.apply<NotOp>();
}

} // namespace distopt::stablehlo
