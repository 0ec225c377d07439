"""Compiles a lowered JAX function, and calls it on the ranks."""

import contextlib
import threading
import warnings
import weakref
from typing import Any, Self

import jax
import numpy as np

from distopt.importer.stablehlo import to_generic_form
from distopt.runtime.client import Bundle, Launch, Sources
from distopt.runtime.errors import Error
from distopt.runtime.plan import Plan, PlanSource
from distopt.runtime.report import Report
from distopt.runtime.session import Session
from distopt.torch.ranks.jobs import current_job

# The shape of each argument.
_Shapes = tuple[tuple[int, ...], ...]
# A program that is loaded for some shapes holds its own copy of the arguments.
_MOST_LOADED = 2


def compile(
    lowered: jax.stages.Lowered | jax.export.Exported,
    *,
    backend: str = "cpu",
    plan: PlanSource = None,
    timeout: float = 600,
    cuda_graph: bool = False,
    arch: str | None = None,
    **plan_keys: Any,
) -> "Compiled":
    """Compiles `jax.jit(f).lower(...)`. Without a plan, the function's own shardings decide.

    It also takes what `jax.export.export` returns, whose shapes may be symbolic. One compilation
    then serves arguments of all those shapes. The keywords are those of `distopt.parallelize`.
    """
    if not isinstance(lowered, jax.stages.Lowered | jax.export.Exported):
        raise Error(f"expected what jax.jit(f).lower(...) returns, not a {type(lowered).__name__}")
    return Compiled(lowered, Plan(plan, plan_keys), Launch(backend, arch, timeout, cuda_graph))


class Compiled:
    """Takes and gives what the function does, in global arrays. `compile` makes one."""

    def __init__(self, function: Any, plan: Plan, launch: Launch) -> None:
        self._exported = function if isinstance(function, jax.export.Exported) else None
        self._in_tree, self._out_tree = function.in_tree, function.out_tree
        # JAX leaves out the arguments that the function does not use.
        if self._exported:
            name = function.fun_name
            text = to_generic_form(bytes(function.mlir_module_serialized), name)
            arguments, results = self._in_tree.unflatten(function.in_avals), function.out_avals
            self._used = list(function.module_kept_var_idx)
        else:
            module = function.compiler_ir().operation
            name = module.attributes["sym_name"].value
            text = module.get_asm(print_generic_op_form=True, enable_debug_info=True)
            arguments, results = function.in_avals, function.out_info
            self._used = sorted(function._lowering.compile_args["kept_var_idx"])
        self._arguments = jax.tree.leaves_with_path(arguments)
        self._results = jax.tree.leaves(results)
        settings = None if plan.is_empty else plan.to_json(None, {})
        self._launch, self._job = launch, current_job(launch.backend)
        self._sources = Sources(text, name, settings, plan.name)
        # A program for each list of shapes, from the least recently used on.
        self._sessions: dict[_Shapes, Session] = {}
        self._written: dict[str, weakref.ref[jax.Array]] = {}
        self._lock, self._is_closed = threading.Lock(), False
        shapes = tuple(each.shape for _, each in self._arguments)
        self._bundle: Bundle | None = None
        if not any(jax.export.is_symbolic_dim(size) for shape in shapes for size in shape):
            self._load(shapes, Bundle.compile(self._sources, launch, self._job))
            return
        try:
            self._bundle = Bundle.compile(self._sources, launch, self._job)
        except Error as failure:
            if "as a number" not in str(failure):
                raise
            warnings.warn(f"distopt compiles once for each shape, since {failure}", stacklevel=3)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        leaves, tree = jax.tree.flatten((args, kwargs))
        if tree != self._in_tree:
            raise Error(f"the arguments have the structure {tree}, not {self._in_tree}")
        with self._lock:
            shapes = self._choose_program(leaves, args, kwargs)
            for number, index in enumerate(self._used):
                path, declared = self._arguments[index]
                expected = declared.update(shape=shapes[index])
                self._write(f"arg{number}", leaves[index], path, expected)
            self._session.step()
            results = [self._read(f"result{i}", each) for i, each in enumerate(self._results)]
        return self._out_tree.unflatten(results)

    @property
    def report(self) -> Report:
        """What a call costs; after a call, also what was measured. It is of the latest shapes."""
        return Report(self._session.create_report())

    def close(self) -> None:
        """Stops the ranks and frees their memory."""
        self._is_closed = True
        for session in self._sessions.values():
            session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def _session(self) -> Session:
        if not self._sessions:
            raise Error("the function's shapes are symbolic, so it has no report before a call")
        return next(reversed(self._sessions.values()))

    def _choose_program(self, leaves: list[Any], args: Any, kwargs: Any) -> _Shapes:
        """Makes the program for the arguments the latest one, and returns its shapes."""
        if self._is_closed:
            raise Error("the function is closed")
        latest = next(reversed(self._sessions), None)
        shapes = tuple(map(np.shape, leaves))
        if latest is not None and (shapes == latest or not self._exported):
            return latest
        assert self._exported
        self._written.clear()
        if shapes in self._sessions:
            self._sessions[shapes] = self._sessions.pop(shapes)
            return shapes
        try:
            # The function's constraints on its symbols are JAX's to check.
            jax.eval_shape(self._exported.call, *args, **kwargs)
        except (ValueError, TypeError) as cause:
            raise Error(f"the function is not for these arguments: {cause}") from cause
        named = [
            (f"arg{number}", shapes[index])
            for number, index in enumerate(self._used)
            if not _is_key(self._arguments[index][1])
        ]
        bundle = None
        if self._bundle:
            # Shapes that break one of the bundle's conditions get a compilation of their own.
            with contextlib.suppress(Error):
                bundle = self._bundle.bind(named)
        self._load(shapes, bundle or Bundle.compile(self._sources, self._launch, self._job, named))
        return shapes

    def _load(self, shapes: _Shapes, bundle: Bundle) -> None:
        other = self._session if self._sessions else None
        self._sessions[shapes] = Session(bundle, self._launch, self._job, other, "replaces")
        self._session.owner = "function"
        for oldest in list(self._sessions)[:-_MOST_LOADED]:
            self._sessions.pop(oldest).close()

    def _write(self, name: str, value: Any, path: tuple[Any, ...], expected: Any) -> None:
        # JAX's arrays never change. Several processes, though, must all make the same calls.
        last = self._written.pop(name, None)
        if not (last and last() is value and self._session.rank is None):
            what = f"{'kwargs' if path[0].idx else 'args'}{jax.tree_util.keystr(path[1:])}"
            self._session.write(name, _exportable(what, value, expected))
        if isinstance(value, jax.Array):
            self._written[name] = weakref.ref(value)

    def _read(self, name: str, expected: Any) -> jax.Array:
        with self._session.buffer(name) as buffer:
            imported = jax.dlpack.from_dlpack(buffer)
        # An imported array is committed to one CPU, which would bar it from JAX's own meshes.
        result: jax.Array = jax.device_put(np.asarray(imported))
        if _is_key(expected):
            result = jax.random.wrap_key_data(result, impl=expected.dtype._impl)
        return result


def _is_key(described: Any) -> bool:
    return bool(jax.numpy.issubdtype(described.dtype, jax.dtypes.prng_key))


def _exportable(what: str, value: Any, expected: Any) -> object:
    if isinstance(value, jax.core.Tracer):
        raise Error(f"{what} is being traced; apply jit, grad and vmap before compiling")
    try:
        given = jax.typeof(value)
    except TypeError as cause:
        raise Error(f"{what} must be an array, not a {type(value).__name__}") from cause
    if (given.shape, given.dtype) != (expected.shape, expected.dtype):
        raise Error(
            f"{what} is {given.dtype}{list(given.shape)}, but the function was compiled for "
            f"{expected.dtype}{list(expected.shape)}"
        )
    if _is_key(given):
        return np.asarray(jax.random.key_data(value))
    # NumPy joins an array that JAX has sharded, but cannot export bfloat16.
    array = np.asarray(value, dtype=given.dtype)
    if array.dtype == jax.numpy.bfloat16:
        return jax.device_put(array, jax.local_devices(backend="cpu")[0])
    return array
