"""Puts the CUDA doubles, and AddressSanitizer, into the tools that a test runs."""

import pytest

from commands import DOUBLES

ASAN = DOUBLES.with_name("libclang_rt.asan.so")
# The doubles' fibers outlive their threads, and LLVM and NVRTC keep memory until the end.
ASAN_OPTIONS = "detect_leaks=0:detect_stack_use_after_return=0:malloc_context_size=0"

needs_asan = pytest.mark.skipif(
    not (DOUBLES.exists() and ASAN.exists()), reason="built without CUDA or AddressSanitizer"
)


def preload(monkeypatch, *, gpus=8, sanitized=False):
    monkeypatch.setenv("DISTOPT_DOUBLE_DEVICES", str(gpus))
    monkeypatch.setenv("LD_PRELOAD", f"{ASAN}:{DOUBLES}" if sanitized else str(DOUBLES))
    monkeypatch.setenv("ASAN_OPTIONS", ASAN_OPTIONS)
