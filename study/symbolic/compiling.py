"""Compile the source of a generated loop, and call it from a kernel by its address.

The kernels that call the loops are thus compiled once for all models, and a new model compiles only its own few lines.
"""

import hashlib
from functools import cache
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.ccallback import CFunc
from numba.extending import intrinsic

from study.jit.cache import KernelCache
from study.jit.linking import KernelCompiler
from study.symbolic.operations import NAMESPACE

_SIGNATURE = ((types.CPointer(types.float64), types.int64), types.void)
_OPTIONS = {"fastmath": {"contract"}, "error_model": "numpy"}


@cache
def compiled(source: str) -> CFunc:
    """The function `loop(w, size)` that `study.symbolic.program` wrote. Its source keys its entry in the disk cache."""
    scope: dict[str, Any] = NAMESPACE | {"__name__": __name__}
    exec(compile(source, __file__, "exec"), scope)
    loop = scope["loop"]
    loop.__qualname__ = f"loop_{hashlib.sha256(source.encode()).hexdigest()[:32]}"
    function = CFunc(loop, _SIGNATURE, {}, dict(_OPTIONS), KernelCompiler)
    function._cache = KernelCache(loop)
    function.compile()
    return function


@intrinsic
def call(context: Any, address: Any, work: Any, size: Any) -> Any:
    """In a kernel: run the compiled loop at `address` over the first `size` places of each slot of the array `work`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(work)(context, builder, arguments[1]).data
        kind = ir.FunctionType(ir.VoidType(), [data.type, ir.IntType(64)])
        builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), [data, arguments[2]])
        return context.get_dummy_value()

    return types.void(types.int64, work, types.int64), emit
