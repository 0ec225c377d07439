// RUN: dist-opt %s --import-stablehlo --canonicalize --split-input-file --verify-diagnostics | FileCheck %s

// From 1 to 8 by 3 is three runs. What the body passes through or captures is
// not carried, and a splat moves in.
// CHECK-LABEL: func.func @main(
// CHECK-SAME:  %[[X:.*]]: tensor<4xf32>, %[[W:.*]]: tensor<4xf32>)
// CHECK:       %[[LOOP:.*]]:2 = nn.for 3{{ ?}}(%{{.*}}, %[[X]], %[[W]])
// CHECK:         nn.constant dense<3>
// CHECK:         nn.yield
// CHECK:       return %[[LOOP]]#1, %[[W]]
func.func @main(%x: tensor<4xf32>, %w: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %first = "stablehlo.constant"() <{value = dense<1> : tensor<i32>}> : () -> tensor<i32>
  %step = "stablehlo.constant"() <{value = dense<3> : tensor<i32>}> : () -> tensor<i32>
  %limit = "stablehlo.constant"() <{value = dense<8> : tensor<i32>}> : () -> tensor<i32>
  %0:3 = "stablehlo.while"(%w, %first, %x) ({
  ^bb0(%same: tensor<4xf32>, %i: tensor<i32>, %y: tensor<4xf32>):
    %more = "stablehlo.compare"(%i, %limit) <{comparison_direction = #stablehlo<comparison_direction LT>}> : (tensor<i32>, tensor<i32>) -> tensor<i1>
    "stablehlo.return"(%more) : (tensor<i1>) -> ()
  }, {
  ^bb0(%same: tensor<4xf32>, %i: tensor<i32>, %y: tensor<4xf32>):
    %next = "stablehlo.add"(%i, %step) : (tensor<i32>, tensor<i32>) -> tensor<i32>
    %product = "stablehlo.multiply"(%y, %same) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
    "stablehlo.return"(%same, %next, %product) : (tensor<4xf32>, tensor<i32>, tensor<4xf32>) -> ()
  }) : (tensor<4xf32>, tensor<i32>, tensor<4xf32>) -> (tensor<4xf32>, tensor<i32>, tensor<4xf32>)
  return %0#2, %0#0 : tensor<4xf32>, tensor<4xf32>
}

// -----

// Any other test runs before the loop and at the end of its body.
// CHECK-LABEL: func.func @main({{.*}}: tensor<f32>
// CHECK-NEXT:  %[[FIRST:.*]] = nn.convert
// CHECK-NEXT:  nn.while{{ ?}}(%[[FIRST]],
// CHECK:         %[[NEXT:.*]] = nn.sin
// CHECK-NEXT:    %[[AGAIN:.*]] = nn.convert %[[NEXT]]
// CHECK-NEXT:    nn.yield %[[AGAIN]], %[[NEXT]]
func.func @main(%x: tensor<f32>) -> tensor<f32> {
  %0 = "stablehlo.while"(%x) ({
  ^bb0(%y: tensor<f32>):
    %more = "stablehlo.convert"(%y) : (tensor<f32>) -> tensor<i1>
    "stablehlo.return"(%more) : (tensor<i1>) -> ()
  }, {
  ^bb0(%y: tensor<f32>):
    %next = "stablehlo.sine"(%y) : (tensor<f32>) -> tensor<f32>
    "stablehlo.return"(%next) : (tensor<f32>) -> ()
  }) : (tensor<f32>) -> tensor<f32>
  return %0 : tensor<f32>
}

// -----

// Both branches take what either captures.
// CHECK-LABEL: func.func @main(
// CHECK-SAME:  %[[P:.*]]: tensor<i1>, %[[A:.*]]: tensor<2xf32>, %[[B:.*]]: tensor<2xf32>)
// CHECK-NEXT:  nn.if %[[P]]{{ ?}}(%[[A]], %[[B]])
// CHECK:         nn.neg
// CHECK:       else
func.func @main(%p: tensor<i1>, %a: tensor<2xf32>, %b: tensor<2xf32>) -> tensor<2xf32> {
  %0 = "stablehlo.if"(%p) ({
    %1 = "stablehlo.negate"(%a) : (tensor<2xf32>) -> tensor<2xf32>
    "stablehlo.return"(%1) : (tensor<2xf32>) -> ()
  }, {
    "stablehlo.return"(%b) : (tensor<2xf32>) -> ()
  }) : (tensor<i1>) -> tensor<2xf32>
  return %0 : tensor<2xf32>
}

// -----

func.func @main(%p: tensor<i1>) {
  // expected-error @below {{'stablehlo.case' op needs a tensor<i32> as its index}}
  "stablehlo.case"(%p) ({
    "stablehlo.return"() : () -> ()
  }) : (tensor<i1>) -> ()
  return
}

// -----

func.func @main(%p: tensor<i1>) {
  // expected-error @below {{'stablehlo.if' op has too few regions}}
  "stablehlo.if"(%p) ({
    "stablehlo.return"() : () -> ()
  }) : (tensor<i1>) -> ()
  return
}

// -----

func.func @main(%i: tensor<i32>) {
  // expected-error @below {{has a region that returns the wrong types}}
  "stablehlo.case"(%i) ({
    "stablehlo.return"(%i) : (tensor<i32>) -> ()
  }) : (tensor<i32>) -> ()
  return
}

// -----

func.func @main(%p: tensor<i1>) {
  // expected-error @below {{has a region whose arguments do not fit its operands}}
  %0 = "stablehlo.while"(%p) ({
    "stablehlo.return"(%p) : (tensor<i1>) -> ()
  }, {
    "stablehlo.return"(%p) : (tensor<i1>) -> ()
  }) : (tensor<i1>) -> tensor<i1>
  return
}

// -----

func.func @main(%i: tensor<i32>) {
  // expected-error @below {{needs regions of one block that ends in a return}}
  "stablehlo.case"(%i) ({}) : (tensor<i32>) -> ()
  return
}

// -----

func.func @main(%i: tensor<i32>) {
  "stablehlo.case"(%i) ({
    // expected-error @below {{uses a value before it is defined}}
    %0 = "stablehlo.convert"(%0) : (tensor<i32>) -> tensor<i32>
    "stablehlo.return"() : () -> ()
  }) : (tensor<i32>) -> ()
  return
}
