// Shardy writes axes, their parts and open dims as `dist` does, so its text is
// put into the frame of a `dist` attribute and parsed as that.

#include "Sdy.h"

#include "ForeignOp.h"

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

void SdyReader::addMesh(Operation *op) {
  static const llvm::Regex kForm(
      R"(^mesh<\[([^]]*)\](, *device_ids *= *(\[[^]]*\]))?>$)");
  StringRef text = opaqueText(op->getAttr("mesh"));
  auto name = op->getAttrOfType<StringAttr>("sym_name");
  SmallVector<StringRef> parts;
  if (!name || !kForm.match(text, &parts))
    throw unsupported(text);
  meshes[name.getValue()] =
      parts[1].empty()
          ? dist::MeshAttr()
          : parse<dist::MeshAttr>(concat("#dist.mesh<", parts[1].str(),
                                         parts[3].empty() ? "" : ", ranks ",
                                         parts[3].str(), ">"),
                                  op->getContext());
}

SmallVector<dist::ShardingAttr> SdyReader::read(Attribute attr) const {
  static const llvm::Regex kForm(
      R"(^([^,]+), *(\[[^]]*\])(, *unreduced *= *(\{[^}]*\}))?>)");
  SmallVector<StringRef> pieces;
  opaqueText(attr).split(pieces, "<@");
  if (pieces.size() < 2)
    throw unsupported(opaqueText(attr));
  SmallVector<dist::ShardingAttr> shardings;
  for (StringRef piece : llvm::drop_begin(pieces)) {
    SmallVector<StringRef> parts;
    if (!kForm.match(piece, &parts))
      throw unsupported(opaqueText(attr));
    if (!meshes.contains(parts[1]))
      throw Error("uses @", parts[1].str(), ", which is not an sdy.mesh");
    dist::ShardingAttr &sharding = shardings.emplace_back();
    if (dist::MeshAttr mesh = meshes.at(parts[1])) {
      std::string text;
      llvm::raw_string_ostream(text)
          << "#dist.sharding<" << Attribute(mesh) << ", " << parts[2]
          << (parts[4].empty() ? "" : ", sum") << parts[4] << ">";
      sharding = parse<dist::ShardingAttr>(text, mesh.getContext());
    }
  }
  return shardings;
}

} // namespace distopt
