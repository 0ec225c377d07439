// RUN: dist-opt %s --split-input-file --verify-diagnostics | dist-opt --split-input-file | FileCheck %s

// An optimizer and a plan print with every default filled in, and parse again.
// CHECK: #plan = #dist.plan<{mesh = {{.*}}dp = 2{{.*}}precision = "bf16"
// CHECK: dist.schedule = #dist.schedule<{{\[\[}}{kind = "F", chunk = 0, micro_batch = 0}]]>
// CHECK-SAME: nn.optimizer = #nn.optimizer<{type = "adam", groups = [{lr = 0.5, weight_decay = 0.0, maximize = false, betas = [0.9, 0.999], eps = 1.0e-08, amsgrad = false, params = ["a\22b"]}]}>
module attributes {
  dist.plan = #dist.plan<{mesh = {dp = 2}, precision = "bf16"}>,
  dist.schedule = #dist.schedule<[[{kind = "F", chunk = 0, micro_batch = 0}]]>,
  nn.optimizer = #nn.optimizer<{type = "adam", groups = [{params = ["a\"b"], lr = 0.5}]}>} {
}

// -----

// Model files of the first release hold the schedule and the optimizer as strings.
// CHECK: dist.schedule = "gpipe", nn.optimizer = "{{.*}}sgd
module attributes {dist.schedule = "gpipe", nn.optimizer = "{\"type\": \"sgd\"}"} {}

// -----

// expected-error @below {{optimizer has the unknown key "rate"}}
module attributes {nn.optimizer = #nn.optimizer<{type = "sgd", rate = 0.1}>} {}

// -----

// expected-error @below {{is the unknown optimizer "lion"}}
module attributes {nn.optimizer = "{\"type\": \"lion\"}"} {}

// -----

// expected-error @below {{the key type is there twice}}
module attributes {nn.optimizer = #nn.optimizer<{type = "sgd", type = "adam"}>} {}

// -----

// expected-error @below {{expected a number, a string, true or false}}
module attributes {nn.optimizer = #nn.optimizer<{type = f32}>} {}

// -----

// expected-error @below {{is "2f2b", which is not a schedule}}
module attributes {dist.schedule = #dist.schedule<"2f2b">} {}

// -----

// expected-error @below {{mesh has the unknown key "tp"}}
module attributes {dist.plan = #dist.plan<{mesh = {tp = 2}}>} {}
