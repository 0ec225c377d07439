#ifndef DISTOPT_DIST_ANNOTATIONS_H
#define DISTOPT_DIST_ANNOTATIONS_H

#include "distopt/Dist/Dist.h"
#include "distopt/Program/Role.h"
#include "distopt/Sharding/Exchange.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

/// Reads and writes the attributes that the `dist` dialect puts on other ops.
/// `DistAttrs.td` says what each means.
namespace distopt::dist {

constexpr llvm::StringLiteral kMesh = "dist.mesh", kPlan = "dist.plan",
                              kSeed = "dist.seed", kSchedule = "dist.schedule",
                              kChunks = "dist.chunks",
                              kSendOver = "dist.send_over",
                              kBucketBytes = "dist.bucket_bytes",
                              kCapacityFactor = "dist.capacity_factor",
                              kPrepass = "dist.prepass",
                              kNoOverlap = "dist.no_overlap",
                              kStrict = "dist.strict", kRanks = "dist.ranks",
                              kTensorOrder = "dist.tensor_order",
                              kCompiledTo = "dist.compiled_to",
                              kTarget = "dist.target",
                              kModelFlops = "dist.model_flops",
                              kExample = "dist.example",
                              kConditions = "dist.conditions",
                              kPlaceholderSize = "dist.placeholder_size";
constexpr llvm::StringLiteral kPlace = "dist.place",
                              kSharding = "dist.sharding",
                              kNeeds = "dist.needs", kImpl = "dist.impl",
                              kLocal = "dist.local", kRule = "dist.rule",
                              kConflicts = "dist.conflicts",
                              kRecompute = "dist.recompute";
constexpr llvm::StringLiteral kName = "dist.name", kAliases = "dist.aliases",
                              kStages = "dist.stages", kShape = "dist.shape",
                              kRole = "dist.role", kInit = "dist.init",
                              kBound = "dist.bound", kIgnored = "dist.ignored",
                              kShared = "dist.shared", kCheck = "dist.check",
                              kUpdates = "dist.updates", kHome = "dist.home",
                              kUnsigned = "dist.unsigned",
                              kOffloaded = "dist.offloaded",
                              kCopyOf = "dist.copy_of",
                              kStateOf = "dist.state_of",
                              kGradientOf = "dist.gradient_of",
                              kAlwaysUpdated = "dist.always_updated",
                              kAccumulation = "dist.accumulation",
                              kStateSharding = "dist.state_sharding",
                              kGradientSharding = "dist.gradient_sharding";

/// Returns nothing for an element type that the runtime lacks.
std::optional<DType> dtypeOf(mlir::Type element);

/// Returns the attribute `name` of the nearest module around `op` that has one.
mlir::Attribute getModuleAttr(mlir::Operation *op, llvm::StringRef name);
MeshAttr getMesh(mlir::Operation *op);
uint64_t getSeed(mlir::Operation *op);
/// Returns the module's `dist.example`, which is empty if no size is named.
SymbolValues getExample(mlir::Operation *op);
/// The `dist.schedule` around `op`, which is 1F1B if there is none.
Pipelining getPipelining(mlir::Operation *op);
/// Whether a dim of that size is dynamic. While a pass runs, such dims have a
/// placeholder size, or a multiple of it.
bool isDynamic(mlir::Operation *op, Size size);
/// For each mesh axis, the coordinates that run the module around `op`; or
/// nothing before partitioning.
std::optional<std::vector<Interval>> getRanks(mlir::Operation *op);
void setRanks(mlir::ModuleOp module, const std::vector<Interval> &ranks);

/// Returns null if the value has no sharding. An argument of a loop's or a
/// branch's body has the sharding that the op needs of the matching operand.
ShardingAttr getSharding(mlir::Value value);
/// Returns the layout of a value that has a sharding and a global type. Equal
/// layouts have one address, which is valid as long as the context.
const Layout &getLayout(mlir::Value value);
const Layout &layoutOf(ShardingAttr sharding, mlir::Type tensor);
/// Differs from `getSharding` for a value on another mesh than the program's.
/// Such a value looks replicated, and this returns its sharding on its own
/// mesh.
ShardingAttr getRealSharding(mlir::Value value);
mlir::ArrayAttr shardingsOf(MeshAttr mesh, llvm::ArrayRef<Layout> layouts);
void setShardings(mlir::Operation *op, mlir::ArrayAttr results);
void setLayouts(mlir::Operation *op, MeshAttr mesh,
                llvm::ArrayRef<Layout> results);

/// Returns the sharding that an op needs of this operand. For `func.return`,
/// that is the sharding of the function's result.
ShardingAttr getNeed(mlir::OpOperand &operand);
const Layout &getNeededLayout(mlir::OpOperand &operand);
void setNeeds(mlir::Operation *op, mlir::ArrayAttr operands);
void setNeeds(mlir::Operation *op, MeshAttr mesh,
              llvm::ArrayRef<Layout> operands);

/// The op's `dist.local`, if it has one.
Axes getLocalAxes(mlir::Operation *op);

/// A *place* is a phase, a chunk and stages. An op in the body of a loop or a
/// branch has the place of that loop or branch, and none of its own.
PlaceAttr getPlace(mlir::Operation *op);
void setPlace(mlir::Operation *op, PlaceAttr place);
/// A place that has only its phase so far.
PlaceAttr phaseOnly(mlir::MLIRContext *context, Phase phase);
/// Where a value is made. An argument is there `before` the micro-batches.
PlaceAttr getPlace(mlir::Value value);
/// Where an operand is needed. A function's result is needed `after` the
/// micro-batches.
PlaceAttr getPlace(mlir::OpOperand &operand);

/// Emits an error unless `sources` permutes the group over `axes`.
mlir::LogicalResult verifySources(mlir::Operation *op,
                                  llvm::ArrayRef<int64_t> sources,
                                  AxesAttr axes);

/// Emits an error unless `counts` is the shape of a ragged all-to-all's counts.
mlir::LogicalResult verifyCounts(mlir::Operation *op,
                                 llvm::ArrayRef<Size> counts, AxesAttr axes);

/// Emits an error unless the types are those of a `dist.coalesced`.
mlir::LogicalResult verifyCoalesced(mlir::Operation *op, mlir::TypeRange from,
                                    mlir::TypeRange to, bool scatters,
                                    AxesAttr axes);

/// The attributes of one argument or result of a function.
class TensorAttrs {
public:
  explicit TensorAttrs(mlir::DictionaryAttr attrs) : attrs(attrs) {}
  explicit TensorAttrs(mlir::BlockArgument argument);
  TensorAttrs(mlir::func::FuncOp function, unsigned result);

  std::string name() const;
  /// The name, and then the aliases.
  std::vector<std::string> names() const;
  Role role() const;
  ShardingAttr sharding() const { return get<ShardingAttr>(kSharding); }
  llvm::ArrayRef<int64_t> stages() const;
  std::optional<int64_t> integer(llvm::StringRef key) const;
  std::optional<int64_t> updates() const { return integer(kUpdates); }
  std::optional<Initializer> initializer() const;

  template <typename Attr>
  Attr get(llvm::StringRef key) const {
    return attrs ? attrs.getAs<Attr>(key) : Attr();
  }

private:
  mlir::DictionaryAttr attrs;
};

/// Builds ops that inherit the place, the location and the `dist.recompute` of
/// the op that they are built for. A pass that adds ops to a placed program
/// uses this builder, so that the new ops run in the right phase and chunk.
class InheritingBuilder : public mlir::ImplicitLocOpBuilder,
                          private mlir::OpBuilder::Listener {
public:
  /// Inserts before `original`.
  explicit InheritingBuilder(mlir::Operation *original);
  InheritingBuilder(const InheritingBuilder &) = delete;
  InheritingBuilder &operator=(const InheritingBuilder &) = delete;

  void setPlace(PlaceAttr other) { place = other; }
  /// From now on, new ops get `source`'s attribute `name`, if it has one.
  void inherit(llvm::StringRef name, mlir::Operation *source);

private:
  void notifyOperationInserted(mlir::Operation *op, InsertPoint) override;

  PlaceAttr place;
  mlir::NamedAttrList inherited;
};

} // namespace distopt::dist

#endif // DISTOPT_DIST_ANNOTATIONS_H
