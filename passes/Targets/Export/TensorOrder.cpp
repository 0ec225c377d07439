#include "TensorOrder.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/StringMap.h"

namespace distopt {
namespace {

/// Has instructions name each tensor by its new number.
struct Renumberer {
  void operator()(Address &address) const {
    if (address.base == Address::Base::Tensor)
      address.index = numbers[address.index];
  }
  void operator()(std::vector<Address> &addresses) const {
    for (Address &address : addresses)
      (*this)(address);
  }
  void operator()(Instructions &body) const {
    for (Instruction &instruction : body)
      std::visit(*this, instruction.op);
  }
  void all(auto &...fields) const { ((*this)(fields), ...); }

  void operator()(instr::Constant &) const {}
  void operator()(instr::Add &) const {}
  void operator()(instr::BlockOffset &) const {}
  void operator()(instr::Event &) const {}
  void operator()(instr::Slot &op) const { all(op.ring); }
  void operator()(instr::Launch &op) const { all(op.buffers); }
  void operator()(instr::Gemm &op) const { all(op.a, op.b, op.c, op.bias); }
  void operator()(instr::Copy &op) const { all(op.from, op.to); }
  void operator()(instr::Collective &op) const { all(op.from, op.to); }
  void operator()(instr::Exchange &op) const {
    all(op.from, op.to, op.scratch);
  }
  void operator()(instr::Transfer &op) const { all(op.buffer); }
  void operator()(instr::Group &op) const { all(op.body); }
  void operator()(instr::Call &op) const { all(op.buffers); }
  void operator()(instr::For &op) const { all(op.body); }
  void operator()(instr::While &op) const { all(op.condition, op.body); }
  void operator()(instr::If &op) const {
    all(op.condition, op.thenBody, op.elseBody);
  }

  std::vector<int> numbers;
};

} // namespace

void orderTensors(Manifest &manifest, const std::vector<std::string> &first) {
  llvm::StringMap<size_t> places;
  for (auto [place, name] : llvm::enumerate(first))
    places[name] = place;
  auto order = llvm::to_vector(llvm::seq(manifest.tensors.size()));
  std::ranges::stable_sort(order, {}, [&](size_t old) {
    auto place = places.find(manifest.tensors[old].name);
    return place == places.end() ? first.size() : place->second;
  });

  Renumberer renumber{std::vector<int>(order.size())};
  std::vector<TensorInfo> tensors;
  for (size_t old : order) {
    renumber.numbers[old] = static_cast<int>(tensors.size());
    tensors.push_back(std::move(manifest.tensors[old]));
  }
  manifest.tensors = std::move(tensors);
  for (Program &program : manifest.programs)
    for (Function &function : program.functions)
      renumber(function.body);
}

} // namespace distopt
