// DEFINE: %{apply} = dist-opt %s --dist-apply-plan=plan=/dev/stdin

// Colwise shards the output features, however the weight is stored, and the bias with them.
// RUN: echo '{"mesh": {"mp": 2}, "mp_config": {"parallelize_plan": {"block.*": "colwise"}}}' \
// RUN:   | %{apply} | FileCheck %s --check-prefix=COLUMN
// COLUMN:      "block.linear.weight", {{[^#]*}}#dist.sharding<#mesh, [{mp}, {}]>
// COLUMN-SAME: "block.linear.bias", {{[^#]*}}#dist.sharding<#mesh, [{mp}]>
// COLUMN-SAME: "block.conv1d.weight", {{[^#]*}}#dist.sharding<#mesh, [{}, {mp}]>
// COLUMN-SAME: "block.turned.weight", {{[^#]*}}#dist.sharding<#mesh, [{mp}, {}]>
// COLUMN-SAME: "norm.weight", {{[^#]*}}#dist.sharding<#mesh, [{}]>
// COLUMN:      %[[USED:.+]] = dist.constraint %arg1 to <#mesh, [{mp}, {}]> pinned
// COLUMN-NEXT: nn.matmul "bk,nk->bn" %{{.+}}, %[[USED]]

// Rowwise shards the input features, and leaves the bias replicated. Names are spelled freely.
// RUN: echo '{"mesh": {"mp": 2}, "mp_config": {"parallelize_plan": {"block.*": "RowWiseParallel"}}}' \
// RUN:   | %{apply} | FileCheck %s --check-prefix=ROW
// ROW:      "block.linear.weight", {{[^#]*}}#dist.sharding<#mesh, [{}, {mp}]>
// ROW-SAME: "block.linear.bias", {{[^#]*}}#dist.sharding<#mesh, [{}]>
// ROW-SAME: "block.conv1d.weight", {{[^#]*}}#dist.sharding<#mesh, [{mp}, {}]>
// ROW-SAME: "block.turned.weight", {{[^#]*}}#dist.sharding<#mesh, [{}, {mp}]>

// A pattern may name a parameter, and `replicate` pins all that a module holds.
// RUN: echo '{"mesh": {"mp": 2}, "mp_config": {"parallelize_plan": {"head.weight": "colwise", "block": "replicate"}}}' \
// RUN:   | %{apply} | FileCheck %s --check-prefix=REPLICATE
// REPLICATE: dist.constraint %arg1 to <#mesh, [{}, {}]> pinned
// REPLICATE: dist.constraint %arg2 to <#mesh, [{}]> pinned
// REPLICATE: dist.constraint %arg0 to <#mesh, [{mp}, {}]> pinned

// Rowwise shards an embedding's vocabulary; each name of a tied weight styles its own use.
// RUN: echo '{"mesh": {"mp": 2}, "mp_config": {"parallelize_plan": {"embed": "rowwise", "head": "rowwise"}}}' \
// RUN:   | %{apply} | FileCheck %s --check-prefix=TIED
// TIED:      "embed.weight", {{[^#]*}}#dist.sharding<#mesh, [{mp}, {}]>
// TIED:      %[[TABLE:.+]] = dist.constraint %arg0 to <#mesh, [{mp}, {}]> pinned
// TIED-NEXT: nn.embedding %[[TABLE]]
// TIED:      %[[HEAD:.+]] = dist.constraint %arg0 to <#mesh, [{}, {mp}]> pinned
// TIED-NEXT: nn.matmul "bk,nk->bn" %{{.+}}, %[[HEAD]]

// Colwise shards an embedding's features, and the rows that it looks up are gathered.
// RUN: echo '{"mesh": {"mp": 2}, "mp_config": {"parallelize_plan": {"embed": "colwise"}}}' \
// RUN:   | %{apply} | FileCheck %s --check-prefix=LOOKUP
// LOOKUP:      dist.constraint %arg0 to <#mesh, [{}, {mp}]> pinned
// LOOKUP-NEXT: %[[ROWS:.+]] = nn.embedding
// LOOKUP-NEXT: dist.constraint %[[ROWS]] to <#mesh, [{?}, {}]>

// A style changes nothing when mp is 1.
// RUN: echo '{"mesh": {"mp": 1}, "mp_config": {"parallelize_plan": {"block.*": "colwise"}}}' \
// RUN:   | %{apply} | FileCheck %s --check-prefix=ONE --implicit-check-not=dist.constraint
// ONE: func.func @main

// RUN: echo '{"mesh": {"mp": 2}, "mp_config": {"parallelize_plan": {"blok.linear": "colwise"}}}' \
// RUN:   | not %{apply} 2>&1 | FileCheck %s --check-prefix=UNMATCHED
// UNMATCHED:      error: "blok.linear" matches no module or parameter
// UNMATCHED-NEXT: note: did you mean "block.linear"?

// RUN: echo '{"mesh": {"mp": 2}, "mp_config": {"parallelize_plan": {"norm": "colwise"}}}' \
// RUN:   | not %{apply} 2>&1 | FileCheck %s --check-prefix=UNSUITABLE
// UNSUITABLE: error: "norm" is colwise, but "norm" is not a linear layer or an embedding

// RUN: echo '{"mesh": {"mp": 2}, "mp_config": {"parallelize_plan": {"block.*": "colwise", "block.conv1d": "rowwise"}}}' \
// RUN:   | not %{apply} 2>&1 | FileCheck %s --check-prefix=CONFLICT
// CONFLICT: error: "block.*" makes "block.conv1d.weight" colwise, and "block.conv1d" makes it rowwise

func.func @main(
    %table: tensor<16x4xf32> {dist.name = "embed.weight", dist.aliases = ["head.weight"], dist.role = "parameter"},
    %linear: tensor<6x4xf32> {dist.name = "block.linear.weight", dist.role = "parameter"},
    %bias: tensor<6xf32> {dist.name = "block.linear.bias", dist.role = "parameter"},
    %conv1d: tensor<6x10xf32> {dist.name = "block.conv1d.weight", dist.role = "parameter"},
    %turned: tensor<4x10xf32> {dist.name = "block.turned.weight", dist.role = "parameter"},
    %gain: tensor<4xf32> {dist.name = "norm.weight", dist.role = "parameter"},
    %ids: tensor<8xi64>) -> tensor<8x16xf32> {
  %0 = nn.embedding %table[%ids] {nn.module = "embed"} : (tensor<16x4xf32>, tensor<8xi64>) -> tensor<8x4xf32>
  %1 = nn.matmul "bk,nk->bn" %0, %linear {nn.module = "block.linear"} : (tensor<8x4xf32>, tensor<6x4xf32>) -> tensor<8x6xf32>
  %2 = nn.broadcast %bias to [1] {nn.module = "block.linear"} : tensor<6xf32> -> tensor<8x6xf32>
  %3 = nn.add %1, %2 {nn.module = "block.linear"} : tensor<8x6xf32>
  %4 = nn.matmul "bk,kn->bn" %3, %conv1d {nn.module = "block.conv1d"} : (tensor<8x6xf32>, tensor<6x10xf32>) -> tensor<8x10xf32>
  %5 = nn.transpose %turned by [1, 0] {nn.module = "block.turned"} : tensor<4x10xf32> -> tensor<10x4xf32>
  %6 = nn.matmul "bk,kn->bn" %4, %5 {nn.module = "block.turned"} : (tensor<8x10xf32>, tensor<10x4xf32>) -> tensor<8x4xf32>
  %7 = nn.broadcast %gain to [1] {nn.module = "norm"} : tensor<4xf32> -> tensor<8x4xf32>
  %8 = nn.mul %6, %7 {nn.module = "norm"} : tensor<8x4xf32>
  %9 = nn.matmul "bk,nk->bn" %8, %table {nn.module = "head"} : (tensor<8x4xf32>, tensor<16x4xf32>) -> tensor<8x16xf32>
  return %9 : tensor<8x16xf32>
}
