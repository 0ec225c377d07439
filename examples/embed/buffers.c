/* Squares four numbers twice, on two ranks, and leaves the first result on the
 * ranks in between. */

#include "distopt-c/client.h"

#include <stdio.h>
#include <stdlib.h>

static const char *const kProgram =
    "func.func @main(%x: tensor<4xf32> {dist.name = \"x\"})"
    "    -> (tensor<4xf32> {dist.name = \"y\"}) {"
    "  %0 = nn.mul %x, %x : tensor<4xf32>"
    "  return %0 : tensor<4xf32>"
    "}";

static const char *const kPlan = "{\"mesh\": {\"dp\": 2}}";

static void check(DistOptError *error) {
  if (!error)
    return;
  fprintf(stderr, "%s\n", distoptErrorMessage(error));
  distoptErrorDestroy(error);
  exit(1);
}

/* Consumes `x`. */
static DistOptBuffer *square(DistOptExecutable *executable, DistOptBuffer *x) {
  const char *input = "x", *output = "y";
  DistOptBuffer *y = NULL;
  DistOptRunArguments run = {.names = &input, .buffers = &x, .count = 1};
  run.outputNames = &output;
  run.outputs = &y;
  run.numOutputs = 1;
  check(distoptExecutableRun(executable, &run));
  distoptBufferDestroy(x);
  return y;
}

int main(void) {
  DistOptBundle *bundle = NULL;
  DistOptClient *client = NULL;
  DistOptExecutable *executable = NULL;
  check(distoptCompile(kProgram, "square", kPlan, "plan", NULL, &bundle));
  check(distoptClientCreate("cpu", NULL, 2, NULL, &client));
  check(distoptExecutableLoad(client, bundle, &executable));
  distoptBundleDestroy(bundle);

  float values[] = {1, 2, 3, 4};
  int64_t size = 4;
  DLTensor tensor = {values, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &size, NULL, 0};
  DistOptBuffer *x = NULL;
  DLManagedTensor *result = NULL;
  check(distoptBufferCreate(executable, "x", &tensor, &x));
  x = square(executable, square(executable, x));
  check(distoptBufferGather(x, &result));

  const float *powers = result->dl_tensor.data;
  printf("%g %g %g %g\n", powers[0], powers[1], powers[2], powers[3]);
  result->deleter(result);
  distoptBufferDestroy(x);
  distoptExecutableDestroy(executable);
  distoptClientDestroy(client);
  return 0;
}
