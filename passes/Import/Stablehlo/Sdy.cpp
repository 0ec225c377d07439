// Shardy writes axes, their parts and open dims as `dist` does, so its text is
// put into the frame of a `dist` attribute and parsed as that.

#include "Sdy.h"

#include "mlir/AsmParser/AsmParser.h"
#include "llvm/Support/Regex.h"

using namespace mlir;

namespace distopt {

template <typename Attr>
static Attr parse(const std::string &text, MLIRContext *context) {
  std::string message;
  ScopedDiagnosticHandler handler(context, [&](Diagnostic &diagnostic) {
    message = message.empty() ? diagnostic.str() : message;
  });
  if (auto attr = dyn_cast_if_present<Attr>(parseAttribute(text, context)))
    return attr;
  throw Error("has a bad annotation: ", message);
}

static Error unsupported(StringRef text) {
  return Error("has an annotation that is not supported: ", text.str());
}

/// With a device but no axes, it is Shardy's *maximal* mesh: that rank alone.
static dist::MeshAttr parseMesh(StringRef text, MLIRContext *context) {
  static const llvm::Regex kForm(
      R"(^mesh<\[([^]]*)\](, *device_ids *= *(\[[^]]*\]))?>$)");
  SmallVector<StringRef> parts;
  if (!kForm.match(text, &parts))
    throw unsupported(text);
  std::string axes = parts[1].str(), ranks = parts[3].str();
  if (axes.empty() && ranks.empty())
    return {};
  if (!ranks.empty())
    axes += concat(axes.empty() ? "" : ", ", "ranks ", ranks);
  return parse<dist::MeshAttr>(concat("#dist.mesh<", axes, ">"), context);
}

/// Priorities only order Shardy's propagation, where `dist-complete` goes by
/// cost. The way to keep `replicated` axes off the dims is to close them.
static dist::ShardingAttr parseSharding(dist::MeshAttr mesh, std::string dims,
                                        bool hasReplicated,
                                        StringRef unreduced) {
  static const llvm::Regex kPriority(R"(\}p[0-9]+)"), kOpen(R"((, *)?\?\})");
  while (kPriority.match(dims))
    dims = kPriority.sub("}", dims);
  while (hasReplicated && kOpen.match(dims))
    dims = kOpen.sub("}", dims);
  std::string text;
  llvm::raw_string_ostream(text)
      << "#dist.sharding<" << Attribute(mesh) << ", " << dims
      << (unreduced.empty() ? "" : ", sum") << unreduced << ">";
  return parse<dist::ShardingAttr>(text, mesh.getContext());
}

void SdyReader::addMesh(Operation *op) {
  auto name = op->getAttrOfType<StringAttr>("sym_name");
  if (!name)
    throw Error("needs a sym_name");
  meshes[name.getValue()] =
      parseMesh(opaqueText(op->getAttr("mesh")), op->getContext());
}

dist::MeshAttr SdyReader::findMesh(StringRef text, MLIRContext *context) const {
  if (!text.consume_front("@"))
    return parseMesh(text, context);
  auto found = meshes.find(text.trim('"'));
  if (found == meshes.end())
    throw Error("uses @", text.str(), ", which is not an sdy.mesh");
  return found->second;
}

SmallVector<dist::ShardingAttr> SdyReader::read(Attribute attr,
                                                TypeRange types) const {
  static const llvm::Regex kForm(
      R"(^[, ]*<(@[^,]+|mesh<[^>]*>), *(\[[^]]*\]))"
      R"((, *replicated *= *\{[^}]*\})?(, *unreduced *= *(\{[^}]*\}))?>)");
  SmallVector<dist::ShardingAttr> shardings(types.size());
  if (!attr || types.empty())
    return shardings;
  StringRef text = opaqueText(attr);
  bool isList =
      text.consume_front("sharding_per_value<[") && text.consume_back("]>");
  if (!isList && !text.consume_front("sharding"))
    throw Error("needs an #sdy.sharding");

  auto miscounted = [&] {
    return Error("needs a sharding for each of ", types.size(), " values");
  };
  for (auto [sharding, type] : llvm::zip(shardings, types)) {
    SmallVector<StringRef> parts;
    if (!kForm.match(text, &parts))
      throw text.empty() ? miscounted() : unsupported(opaqueText(attr));
    text = text.drop_front(parts[0].size());
    dist::MeshAttr mesh = findMesh(parts[1], attr.getContext());
    auto tensor = dyn_cast<RankedTensorType>(type);
    if (!mesh || !tensor)
      continue;
    // On a maximal mesh, Shardy lists no dims.
    sharding =
        mesh.getValue().axes.empty() && parts[2] == "[]"
            ? dist::ShardingAttr::get(
                  mesh, Sharding::unsharded(tensor.getRank(), false))
            : parseSharding(mesh, parts[2].str(), !parts[3].empty(), parts[5]);
  }
  if (!text.empty())
    throw miscounted();
  return shardings;
}

SmallVector<Value, 1> SdyReader::constrain(ImplicitLocOpBuilder &builder,
                                           ValueRange values,
                                           Attribute attr) const {
  SmallVector<Value, 1> results;
  for (auto [value, sharding] :
       llvm::zip(values, read(attr, values.getTypes())))
    results.push_back(sharding
                          ? dist::ConstraintOp::create(builder, value, sharding)
                          : value);
  return results;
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
    converters[name] = [&sdy](ForeignOp op) {
      Attribute sharding = op.op->getAttr("sharding");
      if (!sharding)
        throw Error("needs a sharding");
      return sdy.constrain(op.builder, Value(op.operand(0)), sharding);
    };
  // These two only steer Shardy's propagation.
  converters["sdy.sharding_group"] = [](ForeignOp) {
    return SmallVector<Value, 1>();
  };
  converters["sdy.propagation_barrier"] = [](ForeignOp op) {
    return SmallVector<Value, 1>{op.operand(0)};
  };
}

} // namespace distopt
