"""Puts the CUDA mocks, and AddressSanitizer, into the tools that a test runs."""

import pytest

from commands import MOCKS

ASAN = MOCKS.with_name("libclang_rt.asan.so")
# The mocks' fibers outlive their threads, and LLVM and NVRTC keep memory until the end.
# NVRTC gives a thread its own signal stack, which the sanitizer must not free when the thread ends.
ASAN_OPTIONS = (
    "detect_leaks=0:detect_stack_use_after_return=0:malloc_context_size=0:use_sigaltstack=0"
)

needs_asan = pytest.mark.skipif(
    not (MOCKS.exists() and ASAN.exists()), reason="built without CUDA or AddressSanitizer"
)


def preload(monkeypatch, *, gpus=8, sanitized=False):
    monkeypatch.setenv("DISTOPT_MOCK_DEVICES", str(gpus))
    monkeypatch.setenv("LD_PRELOAD", f"{ASAN}:{MOCKS}" if sanitized else str(MOCKS))
    monkeypatch.setenv("ASAN_OPTIONS", ASAN_OPTIONS)
