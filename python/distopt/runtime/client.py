"""A client owns the ranks, and its executables run on buffers."""

import contextlib
import json
import weakref
from collections.abc import Collection, Iterable, Mapping, Sequence
from ctypes import Array, byref, c_char_p, c_int, c_void_p
from dataclasses import dataclass
from typing import Any, NamedTuple

from distopt.runtime import dlpack
from distopt.runtime.buffer import Buffer
from distopt.runtime.errors import Error
from distopt.runtime.handle import Handle, Turns
from distopt.runtime.job import Job
from distopt.runtime.native import (
    CompileOptions,
    Options,
    RunArguments,
    check,
    encode,
    load_library,
)


class Sources(NamedTuple):
    """IR and a plan's JSON, each with its name for messages."""

    program: str
    program_name: str
    plan: str | None
    plan_name: str


@dataclass(frozen=True)
class Launch:
    """Where and how programs run."""

    backend: str
    arch: str | None
    timeout: float
    cuda_graph: bool

    def __post_init__(self) -> None:
        if isinstance(self.timeout, bool) or not isinstance(self.timeout, int | float):
            raise Error(f"timeout must be a number of seconds, not {self.timeout!r}")
        for name, kind in (("backend", str), ("arch", str | None)):
            if not isinstance(value := getattr(self, name), kind):
                raise Error(f"{name} must be a text, not {value!r}")

    def options(self) -> Options:
        return Options(
            timeout=self.timeout, watches_signals=True, captures_step=bool(self.cuda_graph)
        )


# Tensors' names, each with a shape.
Shapes = Iterable[tuple[str, Sequence[int]]]


def _as_texts(shapes: Shapes) -> "Array[c_char_p]":
    texts = [encode(f"{name}:{'x'.join(map(str, shape))}") for name, shape in shapes if shape]
    return (c_char_p * len(texts))(*texts)


class Bundle:
    """A compiled program that is on no rank yet. What is started from it may outlive it."""

    def __init__(self, handle: c_void_p) -> None:
        self.handle = handle
        self.ranks = int(load_library().distoptBundleNumRanks(handle))
        weakref.finalize(self, load_library().distoptBundleDestroy, handle)

    @classmethod
    def compile(cls, sources: Sources, launch: Launch, job: Job, shapes: Shapes = ()) -> "Bundle":
        listed = _as_texts(shapes)
        options = CompileOptions(
            shapes=listed,
            num_shapes=len(listed),
            target=encode(launch.backend),
            arch=encode(launch.arch or ""),
            shows_progress=job.process == 0,
            watches_signals=True,
        )
        library, handle = load_library(), c_void_p()
        texts = (None if text is None else encode(text) for text in sources)
        check(library, library.distoptCompile(*texts, byref(options), byref(handle)))
        return cls(handle)

    def bind(self, shapes: Shapes) -> "Bundle":
        """Gives the named sizes their values. It is an error if it is not for these shapes."""
        library, bound, listed = load_library(), c_void_p(), _as_texts(shapes)
        check(library, library.distoptBundleBind(self.handle, listed, len(listed), byref(bound)))
        return Bundle(bound)


class Client(Handle):
    """The ranks' threads, devices and communicators. They end with the last thing on them."""

    owner = "client"

    def __init__(self, ranks: int, launch: Launch, job: Job) -> None:
        library, handle = load_library(), c_void_p()
        where = (encode(launch.backend), job.handle, ranks, byref(launch.options()))
        check(library, library.distoptClientCreate(*where, byref(handle)))
        super().__init__(Turns(job), handle, library.distoptClientDestroy)
        self._launch, self._job = launch, job

    def compile(self, sources: Sources) -> "Executable":
        bundle = Bundle.compile(sources, self._launch, self._job)
        handle = self._create(self._library.distoptExecutableLoad, bundle.handle)
        return Executable(self._turns, handle)


class Executable(Handle):
    """A program that is loaded on a client. `Client.compile` makes one."""

    owner = "executable"

    def __init__(self, turns: Turns, handle: c_void_p) -> None:
        super().__init__(turns, handle, load_library().distoptExecutableDestroy)
        listed = json.loads(self._query(self._library.distoptExecutableTensors))
        self.tensors: dict[str, dict[str, Any]] = {each["name"]: each for each in listed}

    def buffer(self, name: str, values: object = None) -> Buffer:
        """Shards any DLPack producer's tensor for an argument, or draws its initial values."""
        with contextlib.nullcontext() if values is None else dlpack.borrow(values) as tensor:
            handle = self._create(self._library.distoptBufferCreate, encode(name), tensor)
        return Buffer(self._turns, handle)

    def run(
        self, arguments: Mapping[str, Buffer], donate: Collection[str] = ()
    ) -> dict[str, Buffer]:
        """Runs a step, and returns its results and the weights and state that it has updated.

        The arguments that `donate` names are updated in place, and cannot be used afterwards.
        """
        if unknown := set(donate) - arguments.keys():
            raise Error(f'"{min(unknown)}" is donated, but is not an argument')
        written = [k for k, x in self.tensors.items() if x["written"] or x["role"] == "result"]
        count, outputs = len(arguments), (c_void_p * len(written))()
        with self._using(), contextlib.ExitStack() as turns:
            handles = [turns.enter_context(each._using()) for each in arguments.values()]
            call = RunArguments(
                names=(c_char_p * count)(*map(encode, arguments)),
                buffers=(c_void_p * count)(*handles),
                count=count,
                donated=(c_int * count)(*(name in donate for name in arguments)),
                output_names=(c_char_p * len(written))(*map(encode, written)),
                outputs=outputs,
                num_outputs=len(written),
            )
            self._call(self._library.distoptExecutableRun, byref(call))
        return {name: Buffer(self._turns, c_void_p(outputs[i])) for i, name in enumerate(written)}
