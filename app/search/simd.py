"""Vector operations for kernels, as numba intrinsics over LLVM's generic vector types.

A vector may have any number of lanes. LLVM splits it over the registers that the CPU has, so the same code runs
on AVX2, on older x86 and on Arm. No operation is reordered or fused, so every CPU computes the same bits.

`+`, `-`, `*`, `&` and `|` work lane by lane, and the right operand of a binary operation may be a scalar. An
`offset` counts elements from the start of a C-contiguous array of any shape, and is not bounds-checked.

Each function here is a code generator. The lambda above it has the parameters that a kernel passes.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from app.search.simd_codegen import (
    HAS_AVX2,
    INT8,
    INT16,
    INT32,
    VectorType,
    call_llvm_intrinsic,
    call_pmaddubsw,
    coerce_to_vector,
    define_intrinsic,
    get_element_address,
    make_prefix_mask,
    multiply_add_pairs,
    select_by_comparison,
    shuffle,
    splat,
)

type Vector = Any  # exists only inside kernels
type Pointer = Any
type _BinaryGenerator = Callable[[Any, VectorType, Any, Any], Any]


@define_intrinsic(lambda array, offset: types.CPointer(array.dtype))
def get_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Return a pointer to an element. Indexing it skips numba's test for a negative index."""
    return get_element_address(context, builder, signature, args, context.get_data_type(signature.args[0].dtype))


@define_intrinsic(lambda array, offset, lane_count: VectorType(array.dtype, lane_count.literal_value))
def load(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Load consecutive elements."""
    llvm_type = context.get_value_type(signature.return_type)
    return builder.load(get_element_address(context, builder, signature, args, llvm_type), align=1, typ=llvm_type)


@define_intrinsic(lambda array, offset, count, lane_count: VectorType(array.dtype, lane_count.literal_value))
def masked_load(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Load the first `count` lanes. The others are 0, and their memory is not accessed."""
    llvm_type = context.get_value_type(signature.return_type)
    mask = make_prefix_mask(context, builder, args[2], signature.args[2], llvm_type.count)
    address = get_element_address(context, builder, signature, args, llvm_type)
    return call_llvm_intrinsic(builder, "masked.load", llvm_type, address, INT32(1), mask, ir.Constant(llvm_type, None))


@define_intrinsic(
    lambda array, offset, pair_count, lane_count: VectorType(
        array.dtype, pair_count.literal_value * lane_count.literal_value
    )
)
def broadcast_pairs(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Load one or two pairs of adjacent int16 elements, and repeat each pair over `lane_count` lanes."""
    pair_count = signature.args[2].literal_value
    repeat_count = signature.args[3].literal_value // 2
    address = get_element_address(context, builder, signature, args, INT32)
    pairs = [builder.load(builder.gep(address, [INT32(index)]), align=1, typ=INT32) for index in range(pair_count)]
    lanes = ir.Constant(ir.VectorType(INT32, pair_count * repeat_count), list(range(pair_count * repeat_count)))
    first = splat(builder, pairs[0], repeat_count)
    last = splat(builder, pairs[-1], repeat_count)
    return builder.bitcast(builder.shuffle_vector(first, last, lanes), context.get_value_type(signature.return_type))


@define_intrinsic(lambda array, offset, vector: types.void)
def store(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Store all lanes in consecutive elements."""
    builder.store(args[2], get_element_address(context, builder, signature, args, args[2].type), align=1)
    return context.get_dummy_value()


@define_intrinsic(lambda array, offset: types.void)
def prefetch(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Start to load an element's cache line, for reading, into every level of the data cache."""
    operands = [get_element_address(context, builder, signature, args, INT8), INT32(0), INT32(3), INT32(1)]
    function_type = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
    builder.call(cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0"), operands)
    return context.get_dummy_value()


@define_intrinsic(lambda scalar, lane_count: VectorType(types.unliteral(scalar), lane_count.literal_value))
def broadcast(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Return a vector with `scalar` in every lane."""
    return splat(builder, args[0], signature.return_type.lane_count)


@define_intrinsic(lambda vector: VectorType(types.float64, vector.lane_count))
def convert_to_float64(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Convert float32 lanes."""
    return builder.fpext(args[0], context.get_value_type(signature.return_type))


@define_intrinsic(lambda vector: VectorType(types.int16, vector.lane_count))
def convert_to_int16(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Convert float lanes that hold integers in the range of int16."""
    return builder.fptosi(args[0], context.get_value_type(signature.return_type))


@define_intrinsic(lambda vector: VectorType(types.int16, vector.lane_count // 2))
def convert_to_byte_pairs(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Convert float lanes that hold integers from -128 to 255 to bytes, two in each int16 lane."""
    lane_count = signature.args[0].lane_count
    integers = builder.fptosi(args[0], ir.VectorType(INT32, lane_count))
    low_bytes = builder.trunc(integers, ir.VectorType(INT8, lane_count))
    return builder.bitcast(low_bytes, context.get_value_type(signature.return_type))


@define_intrinsic(lambda vector: vector)
def round_to_nearest(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Round float lanes to integer values."""
    return call_llvm_intrinsic(builder, "rint", args[0].type, args[0])


@define_intrinsic(lambda vector: VectorType(types.int32, vector.lane_count))
def bitcast_to_int(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Reinterpret float32 lanes as int32, which preserves the order of non-negative values."""
    return builder.bitcast(args[0], context.get_value_type(signature.return_type))


@define_intrinsic(lambda vector: vector)
def absolute(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Return the absolute values of float lanes."""
    return call_llvm_intrinsic(builder, "fabs", args[0].type, args[0])


@define_intrinsic(lambda vector, if_nan, otherwise: vector)
def where_nan(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Select `if_nan` in the lanes where `vector` is NaN, and `otherwise` in the others."""
    if_nan = coerce_to_vector(context, builder, args[1], signature.args[1], signature.return_type)
    otherwise = coerce_to_vector(context, builder, args[2], signature.args[2], signature.return_type)
    return builder.select(builder.fcmp_unordered("uno", args[0], args[0]), if_nan, otherwise)


@define_intrinsic(lambda vector, count, fill_value: vector)
def keep_prefix(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Keep the first `count` lanes, and set the others to `fill_value`."""
    mask = make_prefix_mask(context, builder, args[1], signature.args[1], signature.return_type.lane_count)
    fill_values = coerce_to_vector(context, builder, args[2], signature.args[2], signature.return_type)
    return builder.select(mask, args[0], fill_values)


def _make_lanewise_generator(generate: _BinaryGenerator) -> Callable[..., Any]:
    def generate_lanewise(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector_type = signature.args[0]
        right = coerce_to_vector(context, builder, args[1], signature.args[1], vector_type)
        return generate(builder, vector_type, args[0], right)

    return generate_lanewise


def _define_operator(symbol: Callable[..., Any], integer_instruction: str, float_instruction: str = "") -> None:
    def generate(builder: Any, vector_type: VectorType, left: Any, right: Any) -> Any:
        return getattr(builder, float_instruction if vector_type.is_float else integer_instruction)(left, right)

    type_callable(symbol)(lambda _: lambda left, right: left if isinstance(left, VectorType) else None)
    lower_builtin(symbol, VectorType, types.Any)(_make_lanewise_generator(generate))


def _generate_minimum(builder: Any, vector_type: VectorType, left: Any, right: Any) -> Any:
    return select_by_comparison(builder, vector_type, "<", left, right)


def _generate_maximum(builder: Any, vector_type: VectorType, left: Any, right: Any) -> Any:
    return select_by_comparison(builder, vector_type, ">", left, right)


def _define_reduction(combine: _BinaryGenerator) -> Any:
    """Define an intrinsic that combines the two halves of a vector until one lane is left."""

    def generate_reduction(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = args[0]
        while half_count := vector.type.count // 2:
            low = shuffle(builder, vector, range(half_count))
            high = shuffle(builder, vector, range(half_count, 2 * half_count))
            vector = combine(builder, signature.args[0], low, high)
        return builder.extract_element(vector, INT32(0))

    return define_intrinsic(lambda vector: vector.dtype)(generate_reduction)


_define_operator(operator.add, "add", "fadd")
_define_operator(operator.sub, "sub", "fsub")
_define_operator(operator.mul, "mul", "fmul")
_define_operator(operator.and_, "and_")
_define_operator(operator.or_, "or_")
minimum = define_intrinsic(lambda left, right: left)(_make_lanewise_generator(_generate_minimum))
maximum = define_intrinsic(lambda left, right: left)(_make_lanewise_generator(_generate_maximum))
reduce_sum = _define_reduction(lambda builder, _, left, right: builder.fadd(left, right))
reduce_max = _define_reduction(_generate_maximum)
reduce_min_unsigned = _define_reduction(
    lambda builder, _, left, right: builder.select(builder.icmp_unsigned("<", left, right), left, right)
)


@define_intrinsic(lambda left, right: VectorType(types.int32, left.lane_count // 2))
def dot_pairs(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Multiply int16 lanes, and add adjacent products as int32. LLVM selects `pmaddwd` for it on x86."""
    lane_count = signature.args[0].lane_count
    right = coerce_to_vector(context, builder, args[1], signature.args[1], signature.args[0])
    int32_type = ir.VectorType(INT32, lane_count)
    return multiply_add_pairs(builder, builder.sext(args[0], int32_type), builder.sext(right, int32_type))


@define_intrinsic(lambda unsigned_pairs, signed_pairs: unsigned_pairs)
def dot_byte_pairs(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Multiply the two bytes of each of 32 int16 lanes, and add the two products. Their sum must fit int16."""
    unsigned_bytes, signed_bytes = (builder.bitcast(pairs, ir.VectorType(INT8, 64)) for pairs in args)
    if HAS_AVX2:
        return call_pmaddubsw(builder, unsigned_bytes, signed_bytes)
    int16_type = ir.VectorType(INT16, 64)
    return multiply_add_pairs(builder, builder.zext(unsigned_bytes, int16_type), builder.sext(signed_bytes, int16_type))


@define_intrinsic(lambda vector, lane_count: VectorType(vector.dtype, lane_count.literal_value))
def sum_lane_groups(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Split an integer vector into vectors of `lane_count` lanes, and add them."""
    lane_count = signature.return_type.lane_count
    starts = range(0, args[0].type.count, lane_count)
    return reduce(builder.add, [shuffle(builder, args[0], range(start, start + lane_count)) for start in starts])


@define_intrinsic(lambda vector: types.int64)
def sign_mask(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Return a bit for each integer lane, set where the lane is negative."""
    is_negative = builder.icmp_signed("<", args[0], ir.Constant(args[0].type, None))
    return builder.zext(builder.bitcast(is_negative, ir.IntType(signature.args[0].lane_count)), ir.IntType(64))


@define_intrinsic(lambda vector: types.boolean)
def all_negative(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Return whether every integer lane is negative."""
    half_count = args[0].type.count // 2
    low = shuffle(builder, args[0], range(half_count))
    high = shuffle(builder, args[0], range(half_count, 2 * half_count))
    is_negative = builder.icmp_signed("<", builder.and_(low, high), ir.Constant(low.type, None))
    mask = builder.bitcast(is_negative, ir.IntType(half_count))
    return builder.icmp_signed("==", mask, mask.type(-1))


@define_intrinsic(lambda mask: mask)
def count_trailing_zeros(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Return the index of the lowest set bit of a non-zero integer."""
    return builder.cttz(args[0], ir.IntType(1)(1))


@define_intrinsic(lambda mask: mask)
def popcount(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Return the number of set bits of an integer."""
    return builder.ctpop(args[0])
