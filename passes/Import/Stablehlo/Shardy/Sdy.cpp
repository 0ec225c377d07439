// Shardy writes axes, sub-axes and open dims as `dist` does, so its text is put
// into the frame of a `dist` attribute and parsed as that. For example,
//
//   #sdy.sharding<@mesh, [{"x"}p1, {?}], unreduced={"y"}>
//
// is parsed as
//
//   #dist.sharding<#dist.mesh<"x"=2, "y"=4>, [{"x"}, {?}], sum{"y"}>

#include "Sdy.h"

#include "mlir/AsmParser/AsmParser.h"
#include "llvm/Support/Regex.h"

using namespace mlir;

namespace distopt::stablehlo {

template <typename Attr>
static FailureOr<Attr> parse(Operation *user, const std::string &text) {
  std::string message;
  {
    ScopedDiagnosticHandler handler(
        user->getContext(), [&](Diagnostic &diagnostic) {
          message = message.empty() ? diagnostic.str() : message;
        });
    if (auto attr =
            dyn_cast_if_present<Attr>(parseAttribute(text, user->getContext())))
      return attr;
  }
  return user->emitOpError("has a bad annotation: ") << message;
}

static LogicalResult refuseAnnotation(Operation *user, StringRef text) {
  return user->emitOpError("has an annotation that is not supported: ") << text;
}

/// A mesh with a device but no axes is Shardy's *maximal* mesh, which has that
/// rank alone. A mesh with neither is null.
static FailureOr<dist::MeshAttr> parseMesh(Operation *user, StringRef text) {
  static const llvm::Regex kForm(
      R"(^mesh<\[([^]]*)\](, *device_ids *= *(\[[^]]*\]))?>$)");
  SmallVector<StringRef> parts;
  if (!kForm.match(text, &parts))
    return refuseAnnotation(user, text);
  std::string axes = parts[1].str(), ranks = parts[3].str();
  if (axes.empty() && ranks.empty())
    return dist::MeshAttr();
  if (!ranks.empty())
    axes += concat(axes.empty() ? "" : ", ", "ranks ", ranks);
  return parse<dist::MeshAttr>(user, concat("#dist.mesh<", axes, ">"));
}

/// Priorities only order Shardy's propagation, where `dist-complete` goes by
/// cost. Closing all dims keeps the `replicated` axes off them.
static FailureOr<dist::ShardingAttr>
parseSharding(Operation *user, dist::MeshAttr mesh, std::string dims,
              bool hasReplicated, StringRef unreduced) {
  static const llvm::Regex kPriority(R"(\}p[0-9]+)"), kOpen(R"((, *)?\?\})");
  while (kPriority.match(dims))
    dims = kPriority.sub("}", dims);
  while (hasReplicated && kOpen.match(dims))
    dims = kOpen.sub("}", dims);
  std::string text;
  llvm::raw_string_ostream(text)
      << "#dist.sharding<" << Attribute(mesh) << ", " << dims
      << (unreduced.empty() ? "" : ", sum") << unreduced << ">";
  return parse<dist::ShardingAttr>(user, text);
}

LogicalResult SdyReader::addMesh(Operation *op) {
  auto name = op->getAttrOfType<StringAttr>("sym_name");
  if (!name)
    return op->emitOpError("needs a sym_name");
  FailureOr<dist::MeshAttr> mesh =
      parseMesh(op, opaqueText(op->getAttr("mesh")));
  known.clear();
  if (succeeded(mesh))
    meshes[name.getValue()] = *mesh;
  return mesh;
}

FailureOr<dist::MeshAttr> SdyReader::findMesh(Operation *user,
                                              StringRef text) const {
  if (!text.consume_front("@"))
    return parseMesh(user, text);
  auto found = meshes.find(text.trim('"'));
  if (found == meshes.end())
    return user->emitOpError("uses @") << text << ", which is not an sdy.mesh";
  return found->second;
}

ParseResult SdyReader::read(Operation *user, Attribute attr, TypeRange types,
                            Shardings &shardings) const {
  shardings.assign(types.size(), {});
  if (!attr || types.empty())
    return success();
  std::pair<Attribute, Type> key{attr,
                                 TupleType::get(user->getContext(), types)};
  if (auto found = known.find(key); found != known.end()) {
    shardings = found->second;
    return success();
  }
  if (parseAll(user, attr, types, shardings))
    return failure();
  known[key] = shardings;
  return success();
}

ParseResult SdyReader::parseAll(Operation *user, Attribute attr,
                                TypeRange types, Shardings &shardings) const {
  static const llvm::Regex kForm(
      R"(^[, ]*<(@[^,]+|mesh<[^>]*>), *(\[[^]]*\]))"
      R"((, *replicated *= *\{[^}]*\})?(, *unreduced *= *(\{[^}]*\}))?>)");
  StringRef text = opaqueText(attr);
  bool isList =
      text.consume_front("sharding_per_value<[") && text.consume_back("]>");
  if (!isList && !text.consume_front("sharding"))
    return user->emitOpError("needs an #sdy.sharding");

  auto refuseCount = [&]() -> LogicalResult {
    return user->emitOpError("needs a sharding for each of ")
           << types.size() << " values";
  };
  for (auto [sharding, type] : llvm::zip(shardings, types)) {
    SmallVector<StringRef> parts;
    if (!kForm.match(text, &parts))
      return text.empty() ? refuseCount()
                          : refuseAnnotation(user, opaqueText(attr));
    text = text.drop_front(parts[0].size());
    FailureOr<dist::MeshAttr> mesh = findMesh(user, parts[1]);
    if (failed(mesh))
      return failure();
    auto tensor = dyn_cast<RankedTensorType>(type);
    if (!*mesh || !tensor)
      continue;
    // On a maximal mesh, Shardy lists no dims.
    if (mesh->getValue().axes.empty() && parts[2] == "[]") {
      sharding = dist::ShardingAttr::get(
          *mesh, Sharding::unsharded(tensor.getRank(), /*open=*/false));
      continue;
    }
    FailureOr<dist::ShardingAttr> parsed =
        parseSharding(user, *mesh, parts[2].str(), !parts[3].empty(), parts[5]);
    if (failed(parsed))
      return failure();
    sharding = *parsed;
  }
  return text.empty() ? success() : refuseCount();
}

ParseResult SdyReader::constrain(Operation *user, Attribute attr,
                                 ImplicitLocOpBuilder &builder,
                                 MutableArrayRef<Value> values) const {
  Shardings shardings;
  if (read(user, attr, ValueRange(values).getTypes(), shardings))
    return failure();
  for (auto [value, sharding] : llvm::zip(values, shardings))
    if (sharding)
      value = dist::ConstraintOp::create(builder, value, sharding);
  return success();
}

void dropConstraintsOnElements(func::FuncOp function) {
  function.getBody().walk([](Operation *op) {
    bool constrains = isa<dist::ConstraintOp>(op) ||
                      op->getName().getStringRef() == "sdy.sharding_constraint";
    if (constrains && hasScalarBodies(op->getParentOp()) &&
        op->getOperandTypes() == op->getResultTypes()) {
      op->replaceAllUsesWith(op->getOperands());
      op->erase();
    }
  });
}

void addSdyConverters(Converters &converters, const SdyReader &sdy) {
  for (const char *name : {"sdy.sharding_constraint", "sdy.reshard"})
    converters.add(name, 1, [&sdy](ForeignOp op) -> FailureOr<Expr> {
      Attribute sharding = op.op->getAttr("sharding");
      if (!sharding)
        return op.refuse("needs a sharding");
      Value value = op.operand(0);
      if (sdy.constrain(op.op, sharding, op.builder, value))
        return failure();
      return Expr(op.builder, value);
    });
  // These two ops only steer Shardy's propagation.
  converters.addElementwise("sdy.sharding_group", 1, Elements::Any,
                            [](ForeignOp) { return Values(); });
  converters.addFunction(
      "sdy.propagation_barrier", Elements::Any, +[](Expr x) { return x; });
}

} // namespace distopt::stablehlo
