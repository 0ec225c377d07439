"""The names of the scalars that the compiler adds to a program."""

SEED = "random.seed"
STEP = "optimizer.step"
GRADIENT_NORM = "optimizer.gradient_norm"
LOSS_SCALE = "optimizer.loss_scale"
STEADY_STEPS = "optimizer.steady_steps"
SKIPPED_STEPS = "optimizer.skipped_steps"
