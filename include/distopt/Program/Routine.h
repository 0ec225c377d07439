#ifndef DISTOPT_PROGRAM_ROUTINE_H
#define DISTOPT_PROGRAM_ROUTINE_H

#include "distopt/Support/DType.h"
#include "distopt/Support/Shape.h"

#include <map>
#include <variant>

namespace distopt {

/// What a library call asks for: the name of a routine, its attributes, and the
/// types and strides of its operands. A device prepares it once.
struct Routine {
  /// An operand. Strides count elements, and may be 0 in a view that is only
  /// read.
  struct View {
    std::string name;
    DType type = DType::F32;
    Shape sizes, strides;
    bool isWritten = false;

    /// The bytes of the distinct elements.
    int64_t bytes() const;
    auto operator<=>(const View &) const = default;
  };
  using Attribute = std::variant<int64_t, double>;

  /// Begins the name of a routine that the host registers, and no library has.
  static constexpr std::string_view kCustomPrefix = "custom:";

  bool isCustom() const { return name.starts_with(kCustomPrefix); }

  /// Returns the number of the view with that name, if there is one.
  std::optional<size_t> find(std::string_view view) const;
  template <typename T>
  std::optional<T> attribute(const std::string &key) const {
    auto found = attributes.find(key);
    const T *value =
        found == attributes.end() ? nullptr : std::get_if<T>(&found->second);
    return value ? std::optional(*value) : std::nullopt;
  }

  /// The bytes that a call reads and writes, if it does each to its workspace
  /// once.
  double bytes() const;
  /// Says so if no library has the routine, or its views do not fit together.
  std::optional<std::string> whyInvalid() const;

  auto operator<=>(const Routine &) const = default;

  std::string name;
  std::map<std::string, Attribute> attributes;
  std::vector<View> views;
  /// The call may use this much memory as it likes.
  int64_t workspaceBytes = 0;
  /// The alignment of the operands' addresses in bytes, up to 16. The executor
  /// sets it.
  int64_t alignment = 16;
};

/// The machine that a program is compiled for.
struct Target {
  /// `cpu` or `cuda`.
  std::string name;
  /// For CUDA, such as `sm_90`.
  std::string arch;
};

/// What a target's library offers for a routine.
struct RoutineSupport {
  /// Why the library cannot run it, as a clause for a remark; or empty.
  std::string whyNot;
  int64_t workspaceBytes = 0;
};

/// Needs no device, and no vendor's library. Throws an `Error` if the routine
/// is unknown, or its views do not fit together.
RoutineSupport supportOf(const Routine &routine, const Target &target);

} // namespace distopt

#endif // DISTOPT_PROGRAM_ROUTINE_H
