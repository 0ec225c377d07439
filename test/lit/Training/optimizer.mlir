// DEFINE: %{train} = dist-opt %s --dist-apply-plan=plan=/dev/stdin --nn-autodiff

// SGD's settings become arguments, and updates take the gradients' place.
// RUN: echo '{"mesh": {}, "optimizer": {"type": "sgd", "lr": 0.5}}' | %{train} \
// RUN:   | dist-opt --nn-optimizer \
// RUN:   | FileCheck %s --check-prefix=SGD --implicit-check-not=gradient. \
// RUN:       --implicit-check-not=optimizer.state --implicit-check-not=nn.optimizer
// SGD:      dist.name = "optimizer.step", dist.role = "state"
// SGD-SAME: {mean = 5.000000e-01 : f64}, dist.name = "optimizer.groups.0.lr", dist.role = "setting"
// SGD-SAME: tensor<4xf32> {dist.updates = 0 : i64}, tensor<4xf32> {dist.updates = 1 : i64}
// SGD:      %[[A:.+]] = nn.sub %arg0, %{{.+}} {dist.place = #dist.place<after>}
// SGD:      %[[B:.+]] = nn.sub %arg1, %{{.+}} {dist.place = #dist.place<after>}
// SGD:      return {{.*}}%[[A]], %[[B]] :

// RUN: echo '{"mesh": {}, "optimizer": {"type": "sgd", "momentum": 0.9}}' | %{train} \
// RUN:   --nn-optimizer=keep-gradients | FileCheck %s --check-prefix=MOMENTUM
// MOMENTUM:      "optimizer.state.a.weight.momentum_buffer", dist.role = "state"
// MOMENTUM-SAME: "gradient.a.weight"

// Adam has two moments for each parameter, stored like it.
// RUN: echo '{"mesh": {}, "optimizer": {"type": "adam"}}' | %{train} --nn-optimizer \
// RUN:   | FileCheck %s --check-prefix=ADAM
// ADAM:      "optimizer.state.a.weight.exp_avg", dist.role = "state", dist.sharding
// ADAM-SAME: "optimizer.state.a.weight.exp_avg_sq"
// ADAM-SAME: "optimizer.state.b.weight.exp_avg"
// ADAM-SAME: "optimizer.state.b.weight.exp_avg_sq"

// A parameter that is in no group is not updated.
// RUN: echo '{"mesh": {}, "optimizer": {"type": "sgd", "groups": [{"params": ["b"]}]}}' \
// RUN:   | %{train} --nn-optimizer | FileCheck %s --check-prefix=GROUP --implicit-check-not="updates = 0"
// GROUP: dist.updates = 1 : i64

// Without an optimizer in the plan, the program stays a forward pass.
// RUN: echo '{"mesh": {}}' | %{train}=only-with-optimizer --nn-optimizer \
// RUN:   | FileCheck %s --check-prefix=FORWARD
// FORWARD:      nn.mul
// FORWARD-NEXT: nn.reduce
// FORWARD-NEXT: return

// RUN: echo '{"mesh": {}, "optimizer": {"type": "sgd", "groups": [{"params": ["a.weigth"]}]}}' \
// RUN:   | not %{train} --nn-optimizer 2>&1 | FileCheck %s --check-prefix=UNMATCHED
// UNMATCHED:      error: the optimizer's "a.weigth" matches no parameter
// UNMATCHED-NEXT: note: did you mean "a.weight"?

// RUN: echo '{"mesh": {}, "optimizer": {"type": "sgd", "groups": [{"params": ["a"]}, {"params": ["*.weight"]}]}}' \
// RUN:   | not %{train} --nn-optimizer 2>&1 | FileCheck %s --check-prefix=TWICE
// TWICE: error: the parameter "a.weight" is in two of the optimizer's groups

// RUN: echo '{"mesh": {}, "optimizer": {"type": "sgd"}}' \
// RUN:   | not dist-opt %s --dist-apply-plan=plan=/dev/stdin --nn-optimizer 2>&1 \
// RUN:   | FileCheck %s --check-prefix=EARLY
// EARLY: error: the program has no gradients; run nn-autodiff first

func.func @main(%a: tensor<4xf32> {dist.name = "a.weight", dist.role = "parameter"},
                %b: tensor<4xf32> {dist.name = "b.weight", dist.role = "parameter"}) -> tensor<f32> {
  %0 = nn.mul %a, %b : tensor<4xf32>
  %1 = nn.reduce sum %0 over [0] : tensor<4xf32> -> tensor<f32>
  return %1 : tensor<f32>
}
