#ifndef DISTOPT_LIB_PROGRAM_CUDNNSPLIT_H
#define DISTOPT_LIB_PROGRAM_CUDNNSPLIT_H

#include "distopt/Program/Attention.h"

namespace distopt {

/// A tensor as cuDNN's attention has them: rows of the batch, heads, and a
/// matrix. Strides count elements.
struct HeadTensor {
  using Dims = std::array<int64_t, 4>;

  /// Returns a row-major tensor whose last dim is padded to `multiple`.
  static HeadTensor dense(DType type, Dims sizes, int64_t multiple = 1);
  /// Swaps the matrix's two dims.
  HeadTensor transposed() const;
  /// The bytes from the first element to the end of the last.
  int64_t spanBytes() const;

  auto operator<=>(const HeadTensor &) const = default;

  DType type = DType::F32;
  Dims sizes{}, strides{};
};

/// A tensor at `offset` bytes into the call's buffer number `buffer`.
struct PlacedTensor {
  PlacedTensor slice(size_t dim, Interval part) const;
  PlacedTensor transposed() const {
    return {tensor.transposed(), buffer, offset};
  }

  HeadTensor tensor;
  size_t buffer = 0;
  int64_t offset = 0;
};

/// Splits an attention into the *pieces* that cuDNN is called for, and lays out
/// the workspace that they take turns in. The compiler and the runtime share
/// it, so they agree on the workspace's size.
///
/// A piece has only queries that see a key in its band, and only keys that a
/// query sees. With 8 queries, 8 keys and a band that ends at diagonal -3, the
/// one piece has the queries [3, 8), the keys [0, 5), and a causal band.
///
/// cuDNN's deterministic backward pass stores the gradient of every score. To
/// bound that memory, a piece takes fewer rows, then fewer key heads, and at
/// last a tile of the scores. The tiles' gradients are summed in f32.
class CudnnSplit {
public:
  /// cuDNN works in tiles of up to this many queries or keys.
  static constexpr int64_t kTile = 128;

  struct Extents {
    int64_t rows, keyHeads, queries, keys;
  };

  struct Piece {
    Interval rows, keyHeads, queries, keys;
    /// The band counts from the piece's first query and key.
    Band band;
  };

  /// The tensors in the workspace. A vector lies along the last dim.
  enum Scratch : uint8_t {
    /// For each query: `lse`, the output's dot product with its gradient, and
    /// the negated shift.
    Stats,
    Deltas,
    Shifts,
    /// The bias and the mask, as one addend of the scores.
    Biases,
    /// A query sees the keys with its label, which stands for the documents and
    /// `valid_keys`. Without documents, each query's label is 0.
    QueryLabels,
    KeyLabels,
    /// A tile's gradients, and their sums over the tiles so far.
    QueryPart,
    KeyPart,
    ValuePart,
    QuerySum,
    KeySum,
    ValueSum,
    /// cuDNN's own workspace.
    Library,
  };

  CudnnSplit(AttentionRoutine attention, Extents most);
  /// Returns the split that the compiler reckons with, or else a finer one that
  /// takes no more than `workspaceBytes`, or else the finest.
  static CudnnSplit within(const AttentionRoutine &attention,
                           int64_t workspaceBytes = INT64_MAX);

  /// Whether several pieces add to one gradient.
  bool sumsTiles() const;
  bool uses(Scratch scratch) const;
  int64_t workspaceBytes() const { return offsets.back(); }
  /// Returns a piece that has all of the attention, seen or not.
  Piece whole() const;
  /// Returns the piece's part of an operand.
  PlacedTensor of(AttentionRoutine::Operand operand, const Piece &piece) const;
  /// A sum has all queries or keys of the piece's rows and heads.
  PlacedTensor of(Scratch scratch, const Piece &piece) const;

  AttentionRoutine attention;
  /// The most that one piece takes of each dim.
  Extents most;
  /// The queries and keys that the band leaves, over all pieces.
  Piece visible;
  /// Pieces with the same rows and heads follow one another.
  std::vector<Piece> pieces;

private:
  std::array<int64_t, Library + 2> offsets{};
};

} // namespace distopt

#endif // DISTOPT_LIB_PROGRAM_CUDNNSPLIT_H
