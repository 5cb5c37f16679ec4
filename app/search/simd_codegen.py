"""The numba type of a vector, and the LLVM IR building blocks of the operations in `simd`."""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, register_model

_CPU_FEATURES: str = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
HAS_AVX2 = "+avx2" in _CPU_FEATURES
HAS_AVX512 = "+avx512bw" in _CPU_FEATURES
INT8 = ir.IntType(8)
INT16 = ir.IntType(16)
INT32 = ir.IntType(32)


class VectorType(types.Type):  # type: ignore[misc]
    """The numba type of `lane_count` values of the numba type `dtype`."""

    def __init__(self, dtype: Any, lane_count: int) -> None:
        self.dtype = dtype
        self.lane_count = lane_count
        self.is_float = isinstance(dtype, types.Float)
        super().__init__(f"Vector({dtype}, {lane_count})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector_type: VectorType) -> None:
        element_type = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element_type, vector_type.lane_count))


def define_intrinsic(get_return_type: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator that turns a code generator into an intrinsic.

    Args:
        get_return_type: Maps the numba types of one to four arguments to the numba type of the result.
    """

    def decorate(generate: Callable[..., Any]) -> Any:
        def resolve(*argument_types: Any) -> Any:
            return get_return_type(*argument_types)(*argument_types), generate

        # numba reads the argument count from the Python signature, which therefore cannot be variadic.
        typing_functions = [
            lambda context, first: resolve(first),
            lambda context, first, second: resolve(first, second),
            lambda context, first, second, third: resolve(first, second, third),
            lambda context, first, second, third, fourth: resolve(first, second, third, fourth),
        ]
        typing_function = typing_functions[get_return_type.__code__.co_argcount - 1]
        typing_function.__name__ = typing_function.__qualname__ = generate.__name__
        return intrinsic(prefer_literal=True)(typing_function)

    return decorate


def call_llvm_intrinsic(builder: Any, name: str, return_type: Any, *operands: Any) -> Any:
    """Call an LLVM intrinsic that is overloaded on the vector type `return_type`."""
    full_name = f"llvm.{name}.v{return_type.count}{return_type.element.intrinsic_name}"
    function_type = ir.FunctionType(return_type, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, full_name), operands)


def shuffle(builder: Any, vector: Any, lanes: Sequence[int]) -> Any:
    """Return a vector of the given lanes of `vector`."""
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(INT32, len(lanes)), list(lanes)))


def splat(builder: Any, scalar: Any, lane_count: int) -> Any:
    """Return a vector with `scalar` in every lane."""
    undefined = ir.Constant(ir.VectorType(scalar.type, lane_count), ir.Undefined)
    return shuffle(builder, builder.insert_element(undefined, scalar, INT32(0)), [0] * lane_count)


def coerce_to_vector(context: Any, builder: Any, value: Any, value_type: Any, vector_type: VectorType) -> Any:
    """Return a vector unchanged, and a scalar cast and broadcast to `vector_type`."""
    if isinstance(value_type, VectorType):
        return value
    return splat(builder, context.cast(builder, value, value_type, vector_type.dtype), vector_type.lane_count)


def get_element_address(context: Any, builder: Any, signature: Any, args: Any, pointee_type: Any) -> Any:
    """Return the address of element `args[1]` of the array `args[0]`, as a pointer to `pointee_type`."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    offset = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [offset]), pointee_type.as_pointer())


def make_prefix_mask(context: Any, builder: Any, count: Any, count_type: Any, lane_count: int) -> Any:
    """Return a mask that is set in the first `count` lanes."""
    lanes = ir.Constant(ir.VectorType(INT32, lane_count), list(range(lane_count)))
    counts = coerce_to_vector(context, builder, count, count_type, VectorType(types.int32, lane_count))
    return builder.icmp_signed("<", lanes, counts)


def select_by_comparison(builder: Any, vector_type: VectorType, comparison: str, left: Any, right: Any) -> Any:
    """Return `left` in the lanes where `left <comparison> right` holds, and `right` in the others."""
    compare = builder.fcmp_ordered if vector_type.is_float else builder.icmp_signed
    return builder.select(compare(comparison, left, right), left, right)


def multiply_add_pairs(builder: Any, left: Any, right: Any) -> Any:
    """Multiply two integer vectors, and add adjacent products, which halves the lane count."""
    products = builder.mul(left, right)
    lane_count = products.type.count
    even_products = shuffle(builder, products, range(0, lane_count, 2))
    odd_products = shuffle(builder, products, range(1, lane_count, 2))
    return builder.add(even_products, odd_products)


def call_pmaddubsw(builder: Any, unsigned_bytes: Any, signed_bytes: Any) -> Any:
    """Apply the AVX2 instruction to vectors of 64 bytes. LLVM does not select it for the generic form."""
    function_type = ir.FunctionType(ir.VectorType(INT16, 16), [ir.VectorType(INT8, 32)] * 2)
    function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.x86.avx2.pmadd.ub.sw")
    halves = [
        builder.call(function, [shuffle(builder, unsigned_bytes, lanes), shuffle(builder, signed_bytes, lanes)])
        for lanes in (range(32), range(32, 64))
    ]
    return builder.shuffle_vector(*halves, ir.Constant(ir.VectorType(INT32, 32), list(range(32))))
