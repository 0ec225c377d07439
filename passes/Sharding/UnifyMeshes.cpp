// `dist-unify-meshes` leaves a program with one mesh for all of its ops. A mesh
// that only divides the same ranks in another way is rewritten as parts of the
// program's axes (Shardy's sub-axes). With a mesh of x = 2, y = 3 and a mesh of
// a = 3, b = 2, the program's mesh becomes all = 6:
//
//   [{x}, {y}]  ->  [{all:(1)2}, {all:(2)3}]
//   [{a}, {b}]  ->  [{all:(1)3}, {all:(3)2}]
//
// A mesh that cannot be rewritten, such as a mesh of only some ranks, stays as
// the `dist.home` in which a value is stored. `dist.remesh` ops move the value
// between its home and the program's mesh.

#include "distopt/NN/Signature.h"
#include "distopt/Sharding/MeshEmbedding.h"
#include "passes/Analysis/Bodies.h"
#include "passes/Analysis/ModulePass.h"
#include "passes/Verify/States.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

#define GEN_PASS_DEF_UNIFYMESHES
#include "distopt/Passes/Passes.h.inc"

namespace {

/// Whether ops could run as well on another mesh of the same ranks.
bool isPlain(const Mesh &mesh) {
  return !mesh.find(AxisKind::Stages) && !mesh.find(AxisKind::Time);
}

/// Rewrites each mesh in terms of the program's mesh, where that is possible.
void embedMeshes(ModuleOp module, ArrayRef<MeshAttr> meshes) {
  Mesh base = getMesh(module).getValue();
  auto countEmbedded = [&](const Mesh &into) {
    return llvm::count_if(meshes, [&](MeshAttr mesh) {
      return MeshEmbedding::find(mesh.getValue(), into).has_value();
    });
  };
  if (Mesh flat{{{"all", base.numRanks()}}, base.rankIds};
      isPlain(base) && countEmbedded(flat) > countEmbedded(base))
    base = flat;
  auto unified = MeshAttr::get(module.getContext(), base);

  AttrTypeReplacer replacer;
  auto translate = [&]<typename Attr>(Attr attr) {
    auto embedding = MeshEmbedding::find(attr.getMeshAttr().getValue(), base);
    return std::pair<Attribute, WalkResult>(
        embedding ? Attr::get(unified, embedding->translate(attr.getValue()))
                  : attr,
        WalkResult::skip());
  };
  replacer.addReplacement([&](ShardingAttr attr) { return translate(attr); });
  replacer.addReplacement([&](AxesAttr attr) { return translate(attr); });
  replacer.recursivelyReplaceElementsIn(module);
  module->setAttr(kMesh, unified);
}

/// Puts `dist.remesh` ops around the values that are stored on other meshes.
class Remesher {
public:
  explicit Remesher(func::FuncOp function)
      : function(function), mesh(getMesh(function)) {}

  LogicalResult run() {
    nn::SignatureEditor editor(function);
    for (auto [argument, attrs] :
         llvm::zip(function.getArguments(), editor.arguments))
      if (ShardingAttr home = moveHome(attrs, argument)) {
        InheritingBuilder builder(&function.front().front());
        builder.setPlace({});
        fetchUsesOf(builder, argument, argument, home);
      }
    for (Operation *op : opsIn(function))
      if (failed(visit(op)))
        return failure();
    Operation *end = function.front().getTerminator();
    for (auto [number, result] : llvm::enumerate(editor.results)) {
      result.value = end->getOperand(number);
      ShardingAttr home = moveHome(result.attrs, result.value);
      if (std::optional<int64_t> argument =
              TensorAttrs(function, number).updates())
        home = cast_if_present<ShardingAttr>(
            editor.arguments[*argument].get(kHome));
      if (!home)
        continue;
      InheritingBuilder builder(end);
      Operation *source = result.value.getDefiningOp();
      builder.setPlace(source ? getPlace(source) : PlaceAttr());
      end->setOperand(number, result.value = send(builder, result.value, home));
    }
    llvm::for_each(fetches, finish);
    return success();
  }

private:
  bool isElsewhere(ShardingAttr sharding) const {
    return sharding && sharding.getMeshAttr() != mesh;
  }

  ShardingAttr moveHome(NamedAttrList &attrs, Value value) const {
    auto home = cast_if_present<ShardingAttr>(attrs.get(kSharding));
    if (!isElsewhere(home))
      return {};
    attrs.set(kHome, home);
    attrs.set(kSharding,
              ShardingAttr::get(mesh, Layout::replicated(shapeOf(value))));
    return home;
  }

  /// Sends a value to its home. A value that came from another foreign mesh
  /// goes directly, without passing through the program's mesh.
  static Value send(ImplicitLocOpBuilder &builder, Value value,
                    ShardingAttr home) {
    if (auto fetch = value.getDefiningOp<RemeshOp>();
        fetch && !fetch.getTarget())
      return RemeshOp::create(builder, fetch.getInput(), fetch.getSourceAttr(),
                              home);
    return RemeshOp::create(builder, value, ShardingAttr(), home);
  }

  void fetchUsesOf(ImplicitLocOpBuilder &builder, Value value, Value stored,
                   ShardingAttr home) {
    auto fetch = RemeshOp::create(builder, stored, home, ShardingAttr());
    value.replaceAllUsesExcept(fetch, fetch);
    fetches.push_back(fetch);
  }

  LogicalResult visit(Operation *op) {
    if (auto shards = op->getAttrOfType<ShardingAttr>("blocks");
        isElsewhere(shards))
      return op->emitOpError("must be on the program's mesh, ") << mesh;
    if (llvm::none_of(op->getResults(), [&](Value result) {
          return isElsewhere(getSharding(result));
        }))
      return success();
    InheritingBuilder builder(op);
    builder.setInsertionPointAfter(op);
    if (!isa<ConstraintOp, ReshardOp>(op))
      return op->emitOpError("can run only on the program's mesh; use a "
                             "dist.constraint to move its result to another");
    ShardingAttr home = getSharding(op->getResult(0));
    fetchUsesOf(builder, op->getResult(0),
                send(builder, op->getOperand(0), home), home);
    op->erase();
    return success();
  }

  /// Erases an unused fetch. If the fetch comes from a mesh of the same shape
  /// as the program's, its users start from the sharding that the value had
  /// there.
  static void finish(RemeshOp fetch) {
    if (fetch->use_empty())
      return fetch.erase();
    MeshAttr mesh = getMesh(fetch);
    ShardingAttr home = fetch.getSourceAttr();
    if (!llvm::equal(mesh.getValue().axes, home.getMeshAttr().getValue().axes,
                     [](const MeshAxis &left, const MeshAxis &right) {
                       return left.size == right.size;
                     }) ||
        llvm::all_of(fetch->getUsers(),
                     llvm::IsaPred<func::ReturnOp, ConstraintOp, ReshardOp>))
      return;
    Sharding sharding{home.getValue().dims};
    for (DimSharding &dim : sharding.dims)
      dim.open = true;
    fetch->setDiscardableAttr(
        kSharding,
        Builder(fetch).getArrayAttr(ShardingAttr::get(mesh, sharding)));
  }

  func::FuncOp function;
  MeshAttr mesh;
  SmallVector<RemeshOp> fetches;
};

LogicalResult unify(ModuleOp module) {
  FailureOr<func::FuncOp> function = requireEntry(module, State::Valid);
  if (failed(function))
    return failure();
  auto others = [&] {
    SetVector<MeshAttr> meshes = meshesOf(*function);
    meshes.remove(getMesh(module));
    return meshes.takeVector();
  };
  if (others().empty())
    return success();
  embedMeshes(module, meshesOf(*function).getArrayRef());
  const Mesh &mesh = getMesh(module).getValue();
  for (MeshAttr other : others()) {
    if (!isPlain(mesh) || !isPlain(other.getValue()))
      return function->emitError(
                 "with stages or micro-batches, all meshes must "
                 "be made of parts of the program's axes, but ")
             << other << " is not made of " << getMesh(module);
    if (other.getValue().lastRank() >= mesh.numRanks())
      return function->emitError()
             << other << " has ranks that the program's mesh lacks";
  }
  return Remesher(*function).run();
}

struct UnifyMeshesPass : ModulePass<impl::UnifyMeshesBase<UnifyMeshesPass>> {
  LogicalResult run(ModuleOp module) override { return unify(module); }
};

} // namespace
} // namespace distopt
