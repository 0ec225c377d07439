// A manifest's JSON has one key for each field, under the field's name.

#include "distopt/Program/Manifest.h"

#include "distopt/Program/TensorNames.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/Json.h"

#include <array>

using nlohmann::json;

template <typename T>
struct nlohmann::adl_serializer<std::optional<T>> {
  static void to_json(json &out, const std::optional<T> &value) {
    out = value ? json(*value) : json();
  }
  static void from_json(const json &in, std::optional<T> &value) {
    value = in.is_null() ? std::nullopt : std::optional(in.get<T>());
  }
};

template <>
struct nlohmann::adl_serializer<distopt::Routine::Attribute> {
  static void to_json(json &out, const distopt::Routine::Attribute &value) {
    std::visit([&](auto number) { out = number; }, value);
  }
  static void from_json(const json &in, distopt::Routine::Attribute &value) {
    if (in.is_number_float())
      value = in.get<double>();
    else
      value = in.get<int64_t>();
  }
};

namespace distopt {

template <size_t N>
static size_t indexOfName(const std::array<const char *, N> &names,
                          const json &name) {
  auto found = std::find(names.begin(), names.end(), name.get<std::string>());
  if (found == names.end())
    throw Error("unknown name ", name.dump());
  return found - names.begin();
}

// The library's own macro would read an unknown name as the first.
#define DISTOPT_JSON_ENUM(Type, ...)                                           \
  static void to_json(json &out, Type value) {                                 \
    out = std::array{__VA_ARGS__}[static_cast<int>(value)];                    \
  }                                                                            \
  static void from_json(const json &in, Type &value) {                         \
    value = static_cast<Type>(indexOfName(std::array{__VA_ARGS__}, in));       \
  }

DISTOPT_JSON_ENUM(AxisKind, "space", "stages", "time")
DISTOPT_JSON_ENUM(Activation, "none", "relu", "gelu")
DISTOPT_JSON_ENUM(Address::Base, "arena", "tensor", "register")
DISTOPT_JSON_ENUM(CollectiveKind, kCollectiveNames)

#define DISTOPT_JSON_NAMED(Type, parse)                                        \
  static void to_json(json &out, Type value) { out = toString(value); }        \
  static void from_json(const json &in, std::type_identity_t<Type> &value) {   \
    auto parsed = parse(in.get<std::string>());                                \
    if (!parsed)                                                               \
      throw Error("unknown name ", in.dump());                                 \
    value = *parsed;                                                           \
  }

DISTOPT_JSON_NAMED(DType, parseDType)
DISTOPT_JSON_NAMED(Reduction, parseReduction)
DISTOPT_JSON_NAMED(Role, parseRole)
DISTOPT_JSON_NAMED(Action::Kind, parseActionKind)

#define DISTOPT_JSON_STRUCT NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE

static void to_json(json &out, Size size) {
  out = size.isStatic() ? json(size.value()) : json(size.toString());
}
static void from_json(const json &in, Size &size) {
  size = in.is_string() ? Size::parse(in.get<std::string>())
                        : Size(in.get<int64_t>());
}

DISTOPT_JSON_STRUCT(SizeTable, example, conditions, formulas, modelFlops)
DISTOPT_JSON_STRUCT(Lifetime, bytes, first, last, alignment)
DISTOPT_JSON_STRUCT(MeshAxis, name, size, kind)
DISTOPT_JSON_STRUCT(Mesh, axes, rankIds)
DISTOPT_JSON_STRUCT(Axis, index, major, size)
DISTOPT_JSON_STRUCT(Interval, offset, size)
DISTOPT_JSON_STRUCT(Factor, size, axes)

static void to_json(json &out, const DimLayout &dim) { out = dim.factors(); }
static void from_json(const json &in, DimLayout &dim) {
  auto factors = in.get<Factors>();
  Shape sizes, parts;
  for (const Factor &factor : factors) {
    sizes.push_back(factor.size.isStatic() ? factor.size.value() : 1);
    for (const Axis &axis : factor.axes)
      parts.insert(parts.end(), {axis.major, axis.size});
  }
  if (!isWithinLimits(sizes) || std::ranges::any_of(parts, [](int64_t size) {
        return size < 1 || size > Mesh::kMaxRanks;
      }))
    throw Error("invalid factor in ", in.dump());
  dim = DimLayout(factors);
}

DISTOPT_JSON_STRUCT(Layout, dims, partial, reduction)
DISTOPT_JSON_STRUCT(DimMap, size, start, step, scale, window, spacing)
DISTOPT_JSON_STRUCT(Exchange, source, target, map, sourceMesh, targetMesh)
DISTOPT_JSON_STRUCT(Action, kind, chunk, microBatch)
DISTOPT_JSON_STRUCT(Initializer, mean, deviation, uniform)
DISTOPT_JSON_STRUCT(TensorInfo, name, aliases, role, type, layout, mesh, stages,
                    written, offloaded, copyOf, initializer, bound, ignored,
                    hasRows, check, stateOf, gradientOf)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(KernelWork, bytes, operations,
                                                serialSteps)
DISTOPT_JSON_STRUCT(Cause, op, module, file, line, column, reason, isConflict)
DISTOPT_JSON_STRUCT(CauseShare, cause, share)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(KernelInfo, name, items,
                                                itemSize, sizes)
DISTOPT_JSON_STRUCT(GemmShape::Matrix, rowStride, columnStride, batchStrides)
DISTOPT_JSON_STRUCT(GemmShape, inputType, resultType, batch, m, n, k, a, b, c,
                    accumulate, hasBias, activation)
DISTOPT_JSON_STRUCT(Routine::View, name, type, sizes, strides, isWritten)
DISTOPT_JSON_STRUCT(Routine, name, attributes, views, workspaceBytes)

static void to_json(json &out, const Address &address) {
  out = json::array({address.base, address.index, address.offset});
}
static void from_json(const json &in, Address &address) {
  address = {in.at(0).get<Address::Base>(), in.at(1).get<int>(),
             in.at(2).get<int64_t>()};
}

static void to_json(json &out, const Extent &extent) {
  out = json::array({extent.offset, extent.bytes, extent.isWritten});
}
static void from_json(const json &in, Extent &extent) {
  extent = {in.at(0).get<int64_t>(), in.at(1).get<int64_t>(),
            in.at(2).get<bool>()};
}

static void to_json(json &out, const Instruction &instruction);
static void from_json(const json &in, Instruction &instruction);

namespace instr {
DISTOPT_JSON_STRUCT(Constant, result, value)
DISTOPT_JSON_STRUCT(Add, result, lhs, rhs)
DISTOPT_JSON_STRUCT(BlockOffset, result, factor, microBatch)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Slot, result, ring, index,
                                                slots, slotBytes, table, frame)
DISTOPT_JSON_STRUCT(Launch, kernel, buffers, scalars, flops, stream)
DISTOPT_JSON_STRUCT(Gemm, shape, a, b, c, stream, bias)
DISTOPT_JSON_STRUCT(LibraryCall, routine, buffers, scalars, flops, byRank, axes,
                    stream)
DISTOPT_JSON_STRUCT(Permute, group, sources, bytes, from, to, stream)
DISTOPT_JSON_STRUCT(RaggedAllToAll, isCombine, group, rowBytes, slots, ownRows,
                    capacity, load, from, to, counts, round, stream)
DISTOPT_JSON_STRUCT(Copy, from, to, bytes, stream)
DISTOPT_JSON_STRUCT(Collective::Part, count, from, to)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Collective, kind, group, type,
                                                reduction, count, from, to,
                                                stream, others)
DISTOPT_JSON_STRUCT(Exchange, type, what, from, to, scratch, microBatch, stream)
DISTOPT_JSON_STRUCT(Transfer, isSend, stage, buffer, bytes, stream, message,
                    type, shape)
DISTOPT_JSON_STRUCT(Group, body, stream)
DISTOPT_JSON_STRUCT(Event, isRecord, event, stream)
DISTOPT_JSON_STRUCT(Call, function, buffers, scalars, arenaOffset)
DISTOPT_JSON_STRUCT(For, index, count, body, stride)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(While, condition, body,
                                                isUnlikely)
DISTOPT_JSON_STRUCT(If, condition, thenBody, elseBody)
} // namespace instr

using AnyOp = decltype(Instruction::op);

/// In the order of the variant's alternatives.
static constexpr std::array<const char *, std::variant_size_v<AnyOp>> kOpNames{
    "constant",
    "add",
    "block_offset",
    "slot",
    "launch",
    "gemm",
    "copy",
    "collective",
    "exchange",
    "transfer",
    "group",
    "event",
    "call",
    "for",
    "while",
    "if",
    "library_call",
    "permute",
    "ragged_all_to_all"};

static void to_json(json &out, const Instruction &instruction) {
  std::visit([&](const auto &op) { out = op; }, instruction.op);
  out["op"] = kOpNames[instruction.op.index()];
  if (!instruction.extents.empty())
    out["extents"] = instruction.extents;
  if (!instruction.causes.empty())
    out["causes"] = instruction.causes;
}

template <size_t Index = 0>
static AnyOp readOp(const json &in, size_t index) {
  if constexpr (Index + 1 < std::variant_size_v<AnyOp>)
    if (index != Index)
      return readOp<Index + 1>(in, index);
  return in.get<std::variant_alternative_t<Index, AnyOp>>();
}

static void from_json(const json &in, Instruction &instruction) {
  instruction.op = readOp(in, indexOfName(kOpNames, in.at("op")));
  instruction.extents = in.value("extents", std::vector<Extent>());
  instruction.causes = in.value("causes", std::vector<CauseShare>());
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Function, name, registers, body,
                                                microBatch, accumulators,
                                                temporaries)
DISTOPT_JSON_STRUCT(Program, ranks, functions, arenaBytes, streams, events)
DISTOPT_JSON_STRUCT(Manifest, target, arch, cpuFeatures, plan, seed, mesh,
                    schedule, tensors, groups, kernels, programs)

std::string Manifest::toJson() const {
  json out = *this;
  out["format_version"] = kFormatVersion;
  out["work"] = work;
  out["causes"] = causes;
  out["modelFlops"] = modelFlops;
  out["runnersUp"] = runnersUp;
  out["prepass"] = prepass;
  out["whyStatic"] = whyStatic;
  if (!named.empty())
    out["named"] = named;
  return out.dump(-1, ' ', false, json::error_handler_t::replace) + "\n";
}

/// The compiler of version 1 split the inputs whose dim 0 has the size that
/// most of them have, preferring any size to 1.
static void findRowsBySize(std::vector<TensorInfo> &tensors) {
  std::vector<TensorInfo *> inputs;
  for (TensorInfo &tensor : tensors)
    if (tensor.role == Role::Input && !tensor.layout.dims.empty())
      inputs.push_back(&tensor);
  if (inputs.empty())
    return;
  auto rowsOf = [](TensorInfo *input) { return input->layout.dims[0].size(); };
  int64_t rows = rowsOf(std::ranges::max(inputs, {}, [&](TensorInfo *input) {
    return std::pair(rowsOf(input) != 1,
                     std::ranges::count(inputs, rowsOf(input), rowsOf));
  }));
  for (TensorInfo *input : inputs)
    input->hasRows = rowsOf(input) == rows;
}

/// Earlier compilers told state only by its name, and saved no gradient.
static void findOwnerByName(json &tensor) {
  std::string name = tensor.at("name");
  std::string_view owner = parameterOfState(name);
  tensor["stateOf"] =
      tensor.at("role") == toString(Role::State) && !owner.empty() ? json(owner)
                                                                   : json();
  tensor["gradientOf"] = nullptr;
}

Manifest Manifest::fromJson(std::string_view text, const std::string &place) {
  json in = parseJson(text, place);
  if (!in.contains("format_version"))
    throw errorIn(place, "it has no format_version, so it is not a manifest");
  bool isVersion1 = in["format_version"] == 1;
  if (!isVersion1 && in["format_version"] != kFormatVersion)
    throw errorIn(place, "its format_version is ", in["format_version"].dump(),
                  ", and this version of distopt reads 1 to ", kFormatVersion);
  try {
    for (json &tensor : in.at("tensors")) {
      if (isVersion1)
        tensor.update({{"hasRows", false}, {"check", nullptr}});
      if (!tensor.contains("stateOf"))
        findOwnerByName(tensor);
    }
    auto manifest = in.get<Manifest>();
    manifest.work = in.value("work", manifest.work);
    manifest.modelFlops = in.value("modelFlops", manifest.modelFlops);
    manifest.causes = in.value("causes", manifest.causes);
    manifest.runnersUp = in.value("runnersUp", manifest.runnersUp);
    manifest.prepass = in.value("prepass", manifest.prepass);
    manifest.whyStatic = in.value("whyStatic", manifest.whyStatic);
    manifest.named = in.value("named", manifest.named);
    requireWellFormed(manifest);
    if (isVersion1)
      findRowsBySize(manifest.tensors);
    return manifest;
  } catch (const std::exception &error) {
    throw errorIn(place, "the manifest is damaged: ", error.what());
  }
}

} // namespace distopt
