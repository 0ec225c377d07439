// A convolution is a matmul of its input's windows and its kernel.
//
// The matmul's letters are those of the op. The capital of a spatial letter
// names its taps, and the capital of the batch's letter names the groups, which
// are a batch dim of the matmul. For example, "ncw,ocw->now" in 2 groups is
//
//   input    ncw -> reshape nNcw -> windows nNcwW
//   kernel   ocW -> reshape NocW
//   result   matmul "nNcwW,NocW->nNow" -> reshape now
//
// No operand is transposed, so a style finds the weight at its matmul. A
// transposed convolution multiplies first, and then adds each tap to its place.

#include "distopt/NN/EinsumSpec.h"
#include "distopt/NN/Slides.h"

using namespace mlir;

namespace distopt::nn {
namespace {

/// A tensor with a letter for each dim.
struct Term {
  int64_t dimOf(char letter) const {
    return static_cast<int64_t>(letters.find(letter));
  }

  /// Splits the dim `letter` into the dims `parts`, of which the first has
  /// `major` elements and the second `minor`.
  void split(char letter, std::array<char, 2> parts, Size major, Size minor) {
    Sizes shape = tensor.shape();
    int64_t dim = dimOf(letter);
    shape[dim] = minor;
    shape.insert(shape.begin() + dim, major);
    letters.replace(dim, 1, parts.data(), parts.size());
    tensor = tensor.reshape(shape);
  }

  Expr tensor;
  std::string letters;
};

/// The parts that the letters of a convolution's spec play.
struct DimRoles {
  explicit DimRoles(ConvolutionOp op) : op(op), spec(op.getSpec()) {
    for (char letter : spec.lhs) {
      if (!spec.rhs.contains(letter))
        batch = letter;
      else if (!spec.result.contains(letter))
        in = letter;
      else
        spatial += letter;
    }
    for (char letter : spec.rhs)
      if (!spec.lhs.contains(letter))
        out = letter;
  }

  /// Whether each tensor has its two letters and the spatial ones, once each.
  bool areComplete() const {
    auto fits = [&](StringRef letters, Value tensor, char one, char other) {
      return letters.size() == dist::shapeOf(tensor).size() &&
             std::ranges::is_permutation(letters, spatial + one + other) &&
             llvm::all_of(letters, [&](char letter) {
               return llvm::isLower(letter) && letters.count(letter) == 1;
             });
    };
    ConvolutionOp own = op;
    return fits(spec.lhs, own.getInput(), batch, in) &&
           fits(spec.rhs, own.getKernel(), in, out) &&
           fits(spec.result, own.getResult(), batch, out);
  }

  Size inputSize(char letter) const {
    return dist::shapeOf(op->getOperand(0))[spec.lhs.find(letter)];
  }
  Size kernelSize(char letter) const {
    return dist::shapeOf(op->getOperand(1))[spec.rhs.find(letter)];
  }
  Size resultSize(char letter) const {
    return dist::shapeOf(op->getResult(0))[spec.result.find(letter)];
  }

  /// Returns the slides along the spatial dims of a tensor with these letters.
  Slides slidesAlong(StringRef letters) const {
    ConvolutionOp own = op;
    Slides slides;
    for (auto [letter, start, step, spacing, dilation] :
         llvm::zip(spatial, own.getStarts(), own.getSteps(), own.getSpacings(),
                   own.getDilations()))
      slides.push_back(
          {static_cast<int64_t>(letters.find(letter)),
           own.getTransposed() ? inputSize(letter) : resultSize(letter),
           kernelSize(letter), start, step, spacing, dilation});
    return slides;
  }

  std::string tapLetters() const { return StringRef(spatial).upper(); }

  ConvolutionOp op;
  EinsumSpec spec;
  char batch = 0, in = 0, out = 0;
  std::string spatial;
};

//===----------------------------------------------------------------------===//
// Verification
//===----------------------------------------------------------------------===//

LogicalResult verifySlides(ConvolutionOp op, const DimRoles &roles) {
  if (!llvm::all_equal({roles.spatial.size(), op.getStarts().size(),
                        op.getSteps().size(), op.getSpacings().size(),
                        op.getDilations().size()}))
    return op.emitOpError("needs a start, a step, a spacing and a dilation "
                          "for each spatial dim");
  if (llvm::any_of(roles.spatial, [&](char letter) {
        return !roles.kernelSize(letter).isStatic();
      }))
    return op.emitOpError("needs a kernel of static size");
  bool isPointwise = !op.getTransposed(), isDynamic = false;
  int64_t phases = 1;
  for (auto [letter, slide] :
       llvm::zip(roles.spatial, roles.slidesAlong(roles.spec.lhs))) {
    Sizes sizes{roles.inputSize(letter), slide.taps, roles.resultSize(letter)};
    if (std::min({slide.step, slide.spacing, slide.dilation}) < 1 ||
        slide.start < -Slide::kLargest ||
        std::max({slide.start, slide.step, slide.spacing, slide.dilation,
                  slide.positions.typical(), slide.taps}) > Slide::kLargest)
      return op.emitOpError("needs steps, spacings and dilations of at least "
                            "1, and has a limit of 2^30 on all of its numbers");
    phases *= slide.dilation;
    if (phases > Slide::kMostPhases)
      return op.emitOpError("dilates its input past the limit of ")
             << Slide::kMostPhases << " times";
    isPointwise &= slide == Slide{slide.dim, sizes[0]};
    isDynamic |= llvm::any_of(
        sizes, [&](Size size) { return dist::isDynamic(op, size); });
  }
  if (isDynamic && !isPointwise)
    return op.emitOpError("cannot slide along a dynamic dim");
  if (op.getTransposed() && (phases > 1 || op.getBatchGroups() > 1))
    return op.emitOpError("cannot be transposed with a dilation or with "
                          "batch groups");
  return success();
}

LogicalResult verifyGroups(ConvolutionOp op, const DimRoles &roles) {
  auto ofFeatures = static_cast<int64_t>(op.getFeatureGroups()),
       ofBatch = static_cast<int64_t>(op.getBatchGroups());
  if (ofFeatures > 1 && ofBatch > 1)
    return op.emitOpError("cannot have both feature groups and batch groups");
  int64_t groups = ofFeatures * ofBatch;
  bool isTransposed = op.getTransposed();

  // One tensor has all of the dim `letter`, and the other has one of `parts`.
  auto fits = [&](char letter, Size all, Size part, int64_t parts,
                  int64_t divisor) -> LogicalResult {
    if (divisor > 1 && (dist::isDynamic(op, all) || all % divisor != 0))
      return op.emitOpError("cannot split the dim '")
             << letter << "' into " << divisor << " groups";
    if (all / parts != part)
      return op.emitOpError("has sizes for '") << letter << "' that do not fit";
    return success();
  };
  return success(
      succeeded(fits(roles.batch, roles.inputSize(roles.batch),
                     roles.resultSize(roles.batch), ofBatch, ofBatch)) &&
      succeeded(fits(roles.in, roles.inputSize(roles.in),
                     roles.kernelSize(roles.in), isTransposed ? 1 : ofFeatures,
                     ofFeatures)) &&
      succeeded(fits(roles.out, roles.resultSize(roles.out),
                     roles.kernelSize(roles.out), isTransposed ? groups : 1,
                     groups)));
}

//===----------------------------------------------------------------------===//
// Decomposition
//===----------------------------------------------------------------------===//

/// Multiplies in the op's element type.
Expr multiply(const DimRoles &roles, const Term &input, const Term &kernel,
              const std::string &result) {
  Type element = getElementTypeOrSelf(roles.op->getResult(0));
  Expr lhs = input.tensor.convert(element);
  return lhs.matmul(EinsumSpec::join(input.letters, kernel.letters, result),
                    kernel.tensor.convert(element));
}

/// Whether the windows take each element of the dim once, in order.
bool tiles(const Slide &slide, Size size) {
  return slide.start == 0 && slide.dilation == 1 &&
         slide.positions * slide.taps == size &&
         (slide.taps == 1 || slide.spacing == 1) &&
         (slide.positions == 1 || slide.step == slide.taps);
}

Expr multiplyWindows(const DimRoles &roles, Term input, const Term &kernel,
                     const std::string &result) {
  Slides slides = roles.slidesAlong(input.letters);
  std::string taps = roles.tapLetters();
  if (llvm::all_of(slides, [&](const Slide &slide) {
        return tiles(slide, input.tensor.shape()[slide.dim]);
      })) {
    for (auto [letter, tap, slide] : llvm::zip(roles.spatial, taps, slides))
      input.split(letter, {letter, tap}, slide.positions, slide.taps);
    return multiply(roles, input, kernel, result);
  }

  Expr x = input.tensor;
  Expr zero = Expr::splat(x.getBuilder(), dist::withShape(x.type(), {}), 0);
  return mapWindows({x}, {zero}, slides,
                    [&](const Tuple &windows, ArrayRef<Taps> chosen) -> Tuple {
                      Tuple part{kernel.tensor};
                      for (auto [tap, some] : llvm::zip(taps, chosen))
                        part = narrow(part, kernel.dimOf(tap), some.first,
                                      some.count, some.step);
                      return {multiply(roles,
                                       {windows[0], input.letters + taps},
                                       {part[0], kernel.letters}, result)};
                    })[0];
}

Expr scatterProducts(const DimRoles &roles, const Term &input,
                     const Term &kernel, const std::string &result) {
  std::string taps = roles.tapLetters(), table = result;
  Expr products = multiply(roles, input, kernel, result + taps);
  ImplicitLocOpBuilder &builder = products.getBuilder();
  Slides slides = roles.slidesAlong(result);
  int64_t count = std::ssize(slides);
  if (count == 0)
    return products;

  Sizes shape = products.shape(), indexShape(2 * count);
  shape.resize(result.size());
  for (auto [number, slide] : llvm::enumerate(slides)) {
    indexShape[number] = slide.positions;
    indexShape[count + number] = slide.taps;
    shape[slide.dim] = roles.resultSize(result[slide.dim]);
    table[slide.dim] = '*';
  }
  SmallVector<Value> indices;
  for (auto [number, slide] : llvm::enumerate(slides)) {
    Expr position = Expr::iota(builder, indexShape, number);
    Expr tap = Expr::iota(builder, indexShape, count + number);
    indices.push_back(position * slide.step + tap * slide.spacing +
                      slide.start);
  }
  return products.with(ScatterAddOp::create(
      builder, dist::withShape(products.type(), shape),
      EinsumSpec::join(table, roles.spatial + taps, result + taps), products,
      indices));
}

} // namespace

LogicalResult ConvolutionOp::verify() {
  DimRoles roles(*this);
  if (!roles.areComplete())
    return emitOpError(R"(needs a spec like "nchw,ochw->nohw", with a )"
                       "lowercase letter for each dim");
  return success(succeeded(verifySlides(*this, roles)) &&
                 succeeded(verifyGroups(*this, roles)));
}

Value ConvolutionOp::decompose(ImplicitLocOpBuilder &builder) {
  DimRoles roles(*this);
  Term input{{builder, getInput()}, roles.spec.lhs.str()},
      kernel{{builder, getKernel()}, roles.spec.rhs.str()};
  for (char letter : roles.spatial)
    kernel.letters[kernel.dimOf(letter)] = llvm::toUpper(letter);

  std::string wanted = roles.spec.result.str();
  auto groups = static_cast<int64_t>(getFeatureGroups() * getBatchGroups());
  if (groups > 1) {
    char group = llvm::toUpper(roles.batch);
    auto splitGroups = [&](Term &term, char letter) {
      term.split(letter, {group, letter}, groups,
                 term.tensor.shape()[term.dimOf(letter)] / groups);
    };
    splitGroups(input, getBatchGroups() > 1 ? roles.batch : roles.in);
    splitGroups(kernel, getTransposed() ? roles.in : roles.out);
    wanted.insert(wanted.find(roles.out), 1, group);
  }

  // The product has the input's layout, with the output features in the place
  // of the input features.
  std::string letters = input.letters;
  std::ranges::replace(letters, roles.in, roles.out);
  Term product{getTransposed() ? scatterProducts(roles, input, kernel, letters)
                               : multiplyWindows(roles, input, kernel, letters),
               letters};
  if (letters != wanted)
    product.tensor = product.tensor.transpose(llvm::map_to_vector(
        wanted, [&](char letter) { return product.dimOf(letter); }));
  return product.tensor.reshape(dist::shapeOf(getResult()));
}

} // namespace distopt::nn
