"""Trains a stock Qwen3-MoE in distopt and in PyTorch, on two cores."""

import step_time

SYSTEMS = {
    "distopt": ("one", "experts"),
    "torch": ("eager", "loop", "compile", "data", "zero3"),
}

if __name__ == "__main__":
    step_time.main(["qwen3_moe"], ["f32"], SYSTEMS, rounds=3)
