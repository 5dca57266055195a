"""Let each kernel call its own copies of the kernels that it uses.

numba copies a callee into its caller and optimises it again, which may reorder a sum. Under one name, a process would
use whichever copy it loaded first, so a run's last bits would depend on what was in the cache.
"""

from typing import Any

from llvmlite.binding import Linkage
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _Library(JITCodeLibrary):
    def _finalize_final_module(self) -> None:
        copies = [each for each in self._final_module.functions if each.linkage == Linkage.linkonce_odr]
        for function in copies:
            function.linkage = Linkage.internal
        super()._finalize_final_module()
        for function in copies:
            function.linkage = Linkage.linkonce_odr  # so that a caller of this kernel takes each of them once


class KernelCompiler(Compiler):
    def __init__(self, typing_context: Any, target_context: Any, _: None, *rest: Any) -> None:
        library = _Library(target_context.codegen(), "kernel")
        library.enable_object_caching()
        super().__init__(typing_context, target_context, library, *rest)
