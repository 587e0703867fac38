"""Explicit SIMD for the kernels.

Rows are short, so an auto-vectorized loop spends longer on its runtime checks and remainder than on the row. Buffers
that are padded to whole registers need neither. There are three value types:

    vector   one register of an array's dtype: `get_width(array)` consecutive elements of a row
    block    one vector from each of eight rows
    f64x8    one float64 for each of eight rows or samples, for any dtype of the data

One source therefore supports float32 and float64, and both register sizes. Operators broadcast as in numpy, and
element-wise functions also accept scalars, so one formula applies to one sample or to eight.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import llvmlite.binding
import numba
from llvmlite import ir

from cutoff.lvq.kernels.jit import compile_inline, extension, types
from cutoff.lvq.kernels.views import emit_address

BLOCK_ROWS = 8
type Simd = Any  # In annotations: a float, a vector, a block or an f64x8.

_INDEX = ir.IntType(32)
_ELEMENTS = {types.float32: ir.FloatType(), types.float64: ir.DoubleType(), types.boolean: ir.IntType(1)}


def _targets_avx512() -> bool:
    settings: Any = numba.config
    if settings.CPU_FEATURES is not None:
        return "+avx512f" in settings.CPU_FEATURES
    return bool(settings.ENABLE_AVX) and "+avx512f" in llvmlite.binding.get_host_cpu_features().flatten()


# A block must leave some registers free. With 16-byte registers, as on Arm, a vector takes two of the 32.
REGISTER_BYTES = 64 if _targets_avx512() else 32


@compile_inline
def fits_two_blocks() -> bool:
    return REGISTER_BYTES == 64  # AVX-512 also has twice as many registers.


class _SimdType(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any, count: int) -> None:
        self.element = element
        self.count = count
        self.llvm = ir.VectorType(_ELEMENTS[element], count)
        super().__init__(f"Simd({element}, {count})")


extension.register_model(_SimdType)(lambda manager, simd: extension.models.PrimitiveModel(manager, simd, simd.llvm))
_F64X8 = _SimdType(types.float64, BLOCK_ROWS)


def _get_vector_type(array: Any, rows: int = 1) -> _SimdType:
    return _SimdType(array.dtype, rows * REGISTER_BYTES * 8 // array.dtype.bitwidth)


def _get_common_type(*operand_types: Any) -> Any:
    """Return the type that the operands broadcast to."""
    simd_types = [value_type for value_type in operand_types if isinstance(value_type, _SimdType)]
    return max(simd_types, key=lambda value_type: value_type.count, default=types.float64)


def _emit_shuffle(builder: Any, value: Any, indices: Iterable[int], second: Any = None) -> Any:
    mask = list(indices)
    return builder.shuffle_vector(value, second or value, ir.Constant(ir.VectorType(_INDEX, len(mask)), mask))


def _emit_cast(builder: Any, value: Any, element: Any = _ELEMENTS[types.float64]) -> Any:
    """Cast a scalar or SIMD value to the floating-point type `element`."""
    is_vector = isinstance(value.type, ir.VectorType)
    source = value.type.element if is_vector else value.type
    if source == element:
        return value
    cast = builder.fpext if source == ir.FloatType() else builder.fptrunc
    return cast(value, ir.VectorType(element, value.type.count) if is_vector else element)


def _emit_broadcast(builder: Any, value: Any, value_type: Any) -> Any:
    if not isinstance(value_type, _SimdType):
        return value
    if not isinstance(value.type, ir.VectorType):
        scalar = _emit_cast(builder, value, value_type.llvm.element)
        value = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, 1), None), scalar, _INDEX(0))
    return _emit_shuffle(builder, value, (i % value.type.count for i in range(value_type.count)))


def _emit_load(builder: Any, array: Any, offset: Any, value_type: _SimdType) -> Any:
    return builder.load(builder.bitcast(emit_address(builder, array, offset), value_type.llvm.as_pointer()), align=4)


def _emit_store(builder: Any, array: Any, offset: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(emit_address(builder, array, offset), value.type.as_pointer()), align=4)


def _emit_row_offsets(builder: Any, first: Any, stride: Any) -> list[Any]:
    return [builder.add(first, builder.mul(stride, stride.type(row))) for row in range(BLOCK_ROWS)]


def _emit_block_offsets(builder: Any, matrix: Any, i: Any, k: Any) -> list[Any]:
    stride = builder.extract_value(matrix, [1, 1])  # shape[1]
    return _emit_row_offsets(builder, builder.add(builder.mul(i, stride), k), stride)


def _emit_concat(builder: Any, rows: list[Any]) -> Any:
    while len(rows) > 1:
        pairs = zip(rows[::2], rows[1::2], strict=True)
        rows = [_emit_shuffle(builder, first, range(2 * first.type.count), second) for first, second in pairs]
    return rows[0]


def _emit_sum(builder: Any, value: Any, count: int, adjacent: bool = False) -> Any:
    """Add the two halves, or adjacent pairs, until `count` elements remain."""
    while value.type.count > count:
        size = value.type.count
        halves = (range(0, size, 2), range(1, size, 2)) if adjacent else (range(size // 2), range(size // 2, size))
        value = builder.fadd(*(_emit_shuffle(builder, value, half) for half in halves))
    return value


def _define_operator(operation: Any, emit_instruction: Callable[..., Any], is_comparison: bool = False) -> None:
    def infer_type(a: Any, b: Any) -> Any:
        common_type = _get_common_type(a, b)
        if common_type == types.float64 or not all(isinstance(operand, _SimdType | types.Float) for operand in (a, b)):
            return None
        return _SimdType(types.boolean, common_type.count) if is_comparison else common_type

    def generate_code(_context: Any, builder: Any, signature: Any, values: Any) -> Any:
        common_type = _get_common_type(*signature.args)
        return emit_instruction(builder, *(_emit_broadcast(builder, value, common_type) for value in values))

    extension.type_callable(operation)(lambda _typing: infer_type)
    for operands in (_SimdType, _SimdType), (_SimdType, types.Float), (types.Float, _SimdType):
        extension.lower_builtin(operation, *operands)(generate_code)


_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.iadd, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)
_define_operator(operator.truediv, ir.IRBuilder.fdiv)
_define_operator(operator.lt, lambda builder, a, b: builder.fcmp_ordered("<", a, b), is_comparison=True)
_define_operator(operator.eq, lambda builder, a, b: builder.fcmp_ordered("==", a, b), is_comparison=True)


def _define_intrinsic(infer_signature: Callable[..., Any]) -> Callable[[Any], Any]:
    """Return a decorator that makes `emitter(builder, signature, *arguments)` callable as `emitter(*arguments)`.

    `infer_signature` maps the types of the arguments in a kernel to `return_type(*parameter_types)`.
    """

    def register_emitter(emitter: Any) -> Any:
        extension.type_callable(emitter)(lambda _typing: infer_signature)
        register_lowering = extension.lower_builtin(emitter, types.VarArg(types.Any))
        register_lowering(lambda _context, builder, signature, values: emitter(builder, signature, *values))
        return emitter

    return register_emitter


@_define_intrinsic(lambda array: types.intp(array))
def get_width(_builder: Any, signature: Any, _array: Any) -> Any:
    """Return the number of the array's elements in one vector."""
    return ir.IntType(types.intp.bitwidth)(_get_vector_type(signature.args[0]).count)


@_define_intrinsic(lambda array: _get_vector_type(array)(array))
def make_zero_vector(_builder: Any, signature: Any, _array: Any) -> Any:
    return signature.return_type.llvm(None)


@_define_intrinsic(lambda array: _get_vector_type(array, BLOCK_ROWS)(array))
def make_zero_block(_builder: Any, signature: Any, _array: Any) -> Any:
    return signature.return_type.llvm(None)


@_define_intrinsic(lambda scalar: _F64X8(types.float64))
def broadcast_f64x8(builder: Any, _signature: Any, scalar: Any) -> Any:
    return _emit_broadcast(builder, scalar, _F64X8)


@_define_intrinsic(lambda row, k: _get_vector_type(row)(row, types.intp))
def load_vector(builder: Any, signature: Any, row: Any, k: Any) -> Any:
    """Load the vector that starts at row[k]."""
    return _emit_load(builder, row, k, signature.return_type)


@_define_intrinsic(lambda row, k: _F64X8(row, types.intp))
def load_f64x8(builder: Any, signature: Any, row: Any, k: Any) -> Any:
    """Load row[k : k + 8] as float64."""
    return _emit_cast(builder, _emit_load(builder, row, k, _SimdType(signature.args[0].dtype, BLOCK_ROWS)))


@_define_intrinsic(lambda row, k, value: types.void(row, types.intp, value))
def store_vector(builder: Any, signature: Any, row: Any, k: Any, value: Any) -> None:
    """Store a vector or an f64x8 at row[k]."""
    _emit_store(builder, row, k, _emit_cast(builder, value, _ELEMENTS[signature.args[0].dtype]))


@compile_inline
def add_to_vector(row: Any, k: int, value: Simd) -> None:
    store_vector(row, k, load_vector(row, k) + value)


@_define_intrinsic(lambda matrix, i, k: _get_vector_type(matrix, BLOCK_ROWS)(matrix, types.intp, types.intp))
def load_block(builder: Any, signature: Any, matrix: Any, i: Any, k: Any) -> Any:
    """Load the block that starts at matrix[i, k]."""
    vector_type = _get_vector_type(signature.args[0])
    offsets = _emit_block_offsets(builder, matrix, i, k)
    return _emit_concat(builder, [_emit_load(builder, matrix, offset, vector_type) for offset in offsets])


@_define_intrinsic(lambda matrix, i, k, block: types.void(matrix, types.intp, types.intp, block))
def store_block(builder: Any, _signature: Any, matrix: Any, i: Any, k: Any, block: Any) -> None:
    width = block.type.count // BLOCK_ROWS
    for row, offset in enumerate(_emit_block_offsets(builder, matrix, i, k)):
        _emit_store(builder, matrix, offset, _emit_shuffle(builder, block, range(row * width, (row + 1) * width)))


@_define_intrinsic(lambda array, first, stride: _get_vector_type(array, BLOCK_ROWS)(array, types.intp, types.intp))
def load_column(builder: Any, signature: Any, array: Any, first: Any, stride: Any) -> Any:
    """Return the block whose row i is a broadcast of array.flat[first + i * stride]."""
    vector_type = _get_vector_type(signature.args[0])
    offsets = _emit_row_offsets(builder, first, stride)
    scalars = [builder.load(emit_address(builder, array, offset)) for offset in offsets]
    return _emit_concat(builder, [_emit_broadcast(builder, scalar, vector_type) for scalar in scalars])


@_define_intrinsic(lambda block: _F64X8(block))
def sum_rows(builder: Any, _signature: Any, block: Any) -> Any:
    return _emit_cast(builder, _emit_sum(builder, block, BLOCK_ROWS, adjacent=True))


@_define_intrinsic(lambda block: _SimdType(block.element, block.count // BLOCK_ROWS)(block))
def sum_columns(builder: Any, signature: Any, block: Any) -> Any:
    return _emit_sum(builder, block, signature.return_type.count)


@_define_intrinsic(lambda value: types.float64(value))
def reduce_sum(builder: Any, _signature: Any, value: Any) -> Any:
    return _emit_cast(builder, builder.extract_element(_emit_sum(builder, value, 1), _INDEX(0)))


def _infer_select_signature(mask: Any, a: Any, b: Any) -> Any:
    operand_types = [operand if isinstance(operand, _SimdType) else types.float64 for operand in (a, b)]
    return_type = _get_common_type(*operand_types)
    if isinstance(mask, _SimdType) and return_type == types.float64:
        return_type = _F64X8
    return return_type(mask, *operand_types)


@_define_intrinsic(_infer_select_signature)
def select_where(builder: Any, signature: Any, mask: Any, a: Any, b: Any) -> Any:
    return builder.select(mask, *(_emit_broadcast(builder, value, signature.return_type) for value in (a, b)))


def _define_elementwise(name: str) -> Any:
    @_define_intrinsic(lambda value: value(value))
    def emit_call(builder: Any, signature: Any, value: Any) -> Any:
        dtype = signature.return_type
        suffix = f"v{dtype.count}f{dtype.element.bitwidth}" if isinstance(dtype, _SimdType) else f"f{dtype.bitwidth}"
        function_type = ir.FunctionType(value.type, [value.type])
        return builder.call(builder.module.declare_intrinsic(f"llvm.{name}.{suffix}", fnty=function_type), [value])

    return emit_call


# These are named as in numpy.
absolute = _define_elementwise("fabs")
floor = _define_elementwise("floor")
log = _define_elementwise("log")
sqrt = _define_elementwise("sqrt")


@_define_intrinsic(lambda exponent: exponent(exponent))
def compute_exp2(builder: Any, signature: Any, exponent: Any) -> Any:
    """Return 2**exponent for an integer-valued float64 or f64x8."""
    integer = ir.IntType(64)
    shift = ir.VectorType(integer, BLOCK_ROWS)([52] * BLOCK_ROWS) if signature.return_type == _F64X8 else integer(52)
    # Adding 2^52 leaves the biased exponent in the lowest bits, and the shift moves it to the exponent field.
    biased = builder.fadd(exponent, _emit_broadcast(builder, ir.DoubleType()(2.0**52 + 1023), signature.return_type))
    return builder.bitcast(builder.shl(builder.bitcast(biased, shift.type), shift), exponent.type)
