"""numba pipelines that optimize each kernel once, together with the helpers that are linked into it.

By default numba also optimizes each helper and generates machine code for it, although only its IR is used. With
deeply nested helpers that is about a quarter of the compile time.
"""

from typing import Any

import llvmlite.binding as llvm
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _KernelLibrary(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout  # the module passes include the function passes

    def _optimize_final_module(self) -> None:
        # numba passes an array as seven or more scalars. LLVM removes the unused ones only from internal functions.
        for function in self._final_module.functions:
            if function.linkage == llvm.Linkage.linkonce_odr and function.name.startswith("_ZN"):
                function.linkage = llvm.Linkage.internal
        super()._optimize_final_module()


class _HelperLibrary(_KernelLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        # numba stores a pointer in each function's environment variable, so those alone must exist in the engine.
        names = [variable.name for variable in self._final_module.global_variables if "NumbaEnv" in variable.name]
        module = llvm.parse_assembly("\n".join(f'@"{name}" = common global ptr null' for name in names))
        self._codegen._add_module(module)
        self._codegen._engine.finalize_object()
        self._finalized = True


class KernelCompiler(Compiler):  # type: ignore[misc]
    """The `pipeline_class` of a function that Python calls."""

    library_class = _KernelLibrary

    def compile_extra(self, function: Any) -> Any:
        self.state.library = self.library_class(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class HelperCompiler(KernelCompiler):
    """The `pipeline_class` of a function that only compiled functions call. It gets no machine code of its own."""

    library_class = _HelperLibrary
