"""Decorators that compile kernels with numba, and the disk cache of their machine code."""

import hashlib
import os
import pickle
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, cast

import llvmlite.binding as llvm
import numba
from numba.core.caching import CompileResultCacheImpl, FunctionCache, UserWideCacheLocator
from numba.core.serialize import dumps

from app.core.jit_linking import HelperCompiler, KernelCompiler

_SEARCH_DIRECTORY = Path(__file__).parents[1] / "search"
_HASH_LENGTH = 16  # hexadecimal digits
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_FASTMATH_FLAGS = {"reassoc", "contract", "nsz", "arcp", "nnan", "ninf"}


def jit_kernel[Function: Callable[..., Any]](function: Function, *, fastmath: bool = False) -> Function:
    """Compile a function that Python calls. It releases the GIL, and its machine code is cached on disk.

    It may call compiled functions of its own package directory and of `app.search`. The cache does not detect
    a change to any other.
    """
    options = {"_nrt": True, "no_cfunc_wrapper": True, "fastmath": _FASTMATH_FLAGS if fastmath else False}
    dispatcher = numba.njit(function, nogil=True, error_model="numpy", pipeline_class=KernelCompiler, **options)
    dispatcher._cache = _KernelCache(function)
    return cast(Function, dispatcher)


def jit_fastmath_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a kernel whose float operations may be reordered and fused. Its values must all be finite."""
    return jit_kernel(function, fastmath=True)


def jit_single_signature[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a kernel whose argument types never change, so that calls skip numba's slow typing of nested tuples.

    The types of the first call are assumed for all later calls, and are not checked.
    """
    dispatcher: Any = jit_kernel(function)
    entry_point = None

    def call_kernel(*arguments: object) -> object:
        nonlocal entry_point
        entry_point = entry_point or dispatcher.compile(tuple(map(numba.typeof, arguments)))
        return entry_point(*arguments)

    return cast(Function, call_kernel)


def jit_helper[Function: Callable[..., Any]](function: Function, *, forceinline: bool = False) -> Function:
    """Compile a function that only kernels call. It cannot allocate, so it does no reference counting."""
    options = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "pipeline_class": HelperCompiler}
    dispatcher = numba.njit(function, error_model="numpy", forceinline=forceinline, **options)
    get_call_template = dispatcher.get_call_template

    def get_non_literal_call_template(argument_types: tuple[Any, ...], keyword_types: dict[str, Any]) -> Any:
        return get_call_template(tuple(map(_remove_literals, argument_types)), keyword_types)

    dispatcher.get_call_template = get_non_literal_call_template
    return cast(Function, dispatcher)


def jit_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a helper that is always inlined, because passing tuples of arrays can cost more than its body."""
    return jit_helper(function, forceinline=True)


def has_cached_kernels() -> bool:
    """Return whether the disk cache has machine code for this version of the search kernels."""
    return any(_get_cache_directory(_SEARCH_DIRECTORY).glob("*.nbc"))


@cache
def get_source_hash(package_directory: Path = _SEARCH_DIRECTORY) -> str:
    """Return a hash of the modules in `package_directory` (not its subpackages), `app.search` and the JIT.

    By default it changes whenever the machine code of the search, or the layout of an index, can change.
    """
    paths = [
        *sorted(Path(__file__).parent.glob("jit*.py")),
        *sorted(_SEARCH_DIRECTORY.glob("*.py")),
        *sorted(package_directory.glob("*.py")),
    ]
    return _hash_bytes(b"".join(path.read_bytes() for path in paths))


def _hash_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_HASH_LENGTH]


def _remove_literals(numba_type: Any) -> Any:
    """numba would compile a helper again for each constant argument, although LLVM folds constants anyway."""
    if isinstance(numba_type, numba.types.Tuple):
        return numba.types.Tuple([_remove_literals(member) for member in numba_type])
    return numba.types.unliteral(numba_type)


def _get_cache_directory(package_directory: Path) -> Path:
    # numba checks only a kernel's own file, and would keep stale code after a change to an inlined helper.
    default_root = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "knn-service").expanduser()
    cpu_name = numba.config.CPU_NAME or llvm.get_host_cpu_name()
    name = f"{get_source_hash(package_directory)}-{cpu_name}-py{sys.version_info.minor}-numba{numba.__version__}"
    return Path(numba.config.CACHE_DIR or default_root) / name


class _CacheLocator(UserWideCacheLocator):  # type: ignore[misc]
    """Unlike numba's locators, accepts a read-only directory, as in an image with precompiled kernels."""

    def get_cache_path(self) -> str:
        return str(_get_cache_directory(Path(self._py_file).parent))

    @classmethod
    def from_function(cls, function: Callable[..., Any], source_path: str) -> _CacheLocator:
        return cls(function, source_path)


class _ChecksummedFiles:
    """One file per signature of a kernel. A file that is missing or fails its checksum is a cache miss.

    numba's own format has no checksum, and its shared index file is rewritten by concurrent processes.
    """

    def __init__(self, directory: Path, kernel_name: str) -> None:
        self._directory = directory
        self._kernel_name = kernel_name

    def load(self, key: object) -> object:
        content = self._get_path(key).read_bytes()
        payload = content[_CHECKSUM_BYTES:]
        is_valid = hashlib.sha256(payload).digest() == content[:_CHECKSUM_BYTES]
        return pickle.loads(payload) if is_valid else None

    def save(self, key: object, compile_result: object) -> None:
        payload = dumps(compile_result)
        temporary_path = self._directory / f"{uuid.uuid4().hex}.tmp"
        try:
            temporary_path.write_bytes(hashlib.sha256(payload).digest() + payload)
            temporary_path.replace(self._get_path(key))
        finally:
            temporary_path.unlink(missing_ok=True)

    def _get_path(self, key: object) -> Path:
        return self._directory / f"{self._kernel_name}.{_hash_bytes(repr(key).encode())}.nbc"


class _KernelCache(FunctionCache):  # type: ignore[misc]
    """A cache whose I/O errors only cause recompilation."""

    class _impl_class(CompileResultCacheImpl):  # type: ignore[misc]
        _locator_classes = (_CacheLocator,)

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _ChecksummedFiles(Path(self.cache_path), self._impl.filename_base)

    def load_overload(self, signature: object, context: object) -> object:
        with suppress(OSError):
            return super().load_overload(signature, context)
        return None

    def save_overload(self, signature: object, compile_result: object) -> None:
        with suppress(OSError):
            super().save_overload(signature, compile_result)
