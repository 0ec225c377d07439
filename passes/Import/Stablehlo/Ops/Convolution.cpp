// Converts `stablehlo.convolution` to `nn.convolution`, whose spec has a letter
// for each dim. For example, `[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]` becomes
// "adeb,debc->adec".

#include "Contractions.h"
#include "WindowAttributes.h"

#include "llvm/Support/Regex.h"

using namespace mlir;
using namespace distopt::nn;

namespace distopt::stablehlo {

namespace {

/// Which dims of one of a convolution's tensors play which part.
struct ConvolutionLayout {
  /// Reads a layout such as `b, 0, 1, f`, where `names` is "bf".
  ParseResult read(ForeignOp op, StringRef text, StringRef names) {
    int64_t rank = op.type().getRank();
    auto given = llvm::map_to_vector(
        llvm::split(text, ','), [](StringRef name) { return name.trim(); });
    auto find = [&](const std::string &name, int64_t &dim) -> ParseResult {
      if (std::ssize(given) != rank || !llvm::is_contained(given, name))
        return op.refuse("needs a layout of ", rank, " dims that has '", name,
                         "', not [", text.str(), "]");
      dim = llvm::find(given, name) - given.begin();
      return success();
    };
    if (find({names[0]}, first))
      return failure();
    for (int64_t number = 0; number < rank - 2; ++number)
      if (find(std::to_string(number), spatial.emplace_back()))
        return failure();
    return find({names[1]}, second);
  }

  /// Returns the tensor's part of the spec. Spatial dims start at 'd'.
  std::string letters(char ofFirst, char ofSecond) const {
    std::string all(spatial.size() + 2, ofFirst);
    all[second] = ofSecond;
    for (auto [number, dim] : llvm::enumerate(spatial))
      all[dim] = static_cast<char>('d' + number);
    return all;
  }

  /// The batch and the features, or a kernel's input and output features.
  int64_t first = 0, second = 0;
  Shape spatial;
};

class ConvolutionConverter {
public:
  explicit ConvolutionConverter(ForeignOp op)
      : op(op), input(op.operand(0)), kernel(op.operand(1)) {}

  FailureOr<Expr> run() {
    if (readLayouts() || readGroups())
      return failure();
    Shape taps;
    for (int64_t dim : ofKernel.spatial)
      taps.push_back(kernel.shape()[dim]);
    if (reverseKernel() || readSlides(op, input.shape(), ofInput.spatial, taps,
                                      "lhs_dilation", "rhs_dilation", slides))
      return failure();
    return build();
  }

private:
  ParseResult readLayouts() {
    static const llvm::Regex kForm(
        R"(^conv< *\[([^]]*)\] *x *\[([^]]*)\] *-> *\[([^]]*)\] *>$)");
    SmallVector<StringRef> parts;
    if (!kForm.match(opaqueText(op.op->getAttr("dimension_numbers")), &parts))
      return op.refuse(
          "needs dimension_numbers like [b, 0, f]x[0, i, o]->[b, 0, f]");
    if (!llvm::all_equal({input.rank(), kernel.rank(), op.type().getRank()}))
      return op.refuse("needs operands of its result's rank");
    return failure(ofInput.read(op, parts[1], "bf") ||
                   ofKernel.read(op, parts[2], "io") ||
                   ofResult.read(op, parts[3], "bf"));
  }

  ParseResult readGroups() {
    if (op.readInteger("feature_group_count", featureGroups) ||
        op.readInteger("batch_group_count", batchGroups))
      return failure();
    if (std::min(featureGroups, batchGroups) != 1)
      return op.refuse("needs positive group counts, of which one is 1");
    int64_t groups = featureGroups * batchGroups;
    for (Size size :
         {input.shape()[batchGroups > 1 ? ofInput.first : ofInput.second],
          kernel.shape()[ofKernel.second]})
      if (size % groups != 0)
        return op.refuse("cannot split a dim of ", size, " into ", groups,
                         " groups");
    return success();
  }

  ParseResult reverseKernel() {
    Attribute given = op.op->getAttr("window_reversal");
    if (!given)
      return success();
    auto flags = dyn_cast<DenseBoolArrayAttr>(given);
    if (!flags || flags.size() != std::ssize(ofKernel.spatial))
      return op.refuse("needs ", ofKernel.spatial.size(),
                       " booleans for window_reversal");
    for (auto [dim, reversed] : llvm::zip(ofKernel.spatial, flags.asArrayRef()))
      kernel = reversed ? kernel.reverse(dim) : kernel;
    return success();
  }

  Expr build() {
    Sizes shape(input.rank());
    Shape starts, steps, spacings, dilations;
    shape[ofResult.first] = input.shape()[ofInput.first] / batchGroups;
    shape[ofResult.second] = kernel.shape()[ofKernel.second];
    for (auto [dim, slide] : llvm::zip(ofResult.spatial, slides))
      shape[dim] = slide.positions;
    // `nn` lists the spatial dims in the input's order.
    std::ranges::sort(slides, {}, &Slide::dim);
    for (const Slide &slide : slides) {
      starts.push_back(slide.start);
      steps.push_back(slide.step);
      spacings.push_back(slide.spacing);
      dilations.push_back(slide.dilation);
    }
    std::string spec =
        concat(ofInput.letters('a', 'b'), ",", ofKernel.letters('b', 'c'), "->",
               ofResult.letters('a', 'c'));
    return op
        .create<ConvolutionOp>(dist::tensorType(shape, productType(op)), spec,
                               input, kernel, starts, steps, spacings,
                               dilations, featureGroups, batchGroups)
        .convert(op.type().getElementType());
  }

  ForeignOp op;
  Expr input, kernel;
  ConvolutionLayout ofInput, ofKernel, ofResult;
  int64_t featureGroups = 1, batchGroups = 1;
  Slides slides;
};

} // namespace

FailureOr<Expr> convolution(ForeignOp op) {
  return ConvolutionConverter(op).run();
}

} // namespace distopt::stablehlo
