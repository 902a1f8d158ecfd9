"""A float32 matrix product for compiled loops, whose sums stay in vector registers.

BLAS needs several times as long on the 8×8 matrices of Winograd's transforms, and numba does not block loops for
registers by itself. LLVM maps the vectors onto whatever the CPU has.
"""

import os
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

from ldct_bench.core.scan import Image

ROWS, LANES = 4, 16
"""The block of the result that is summed at once."""


def _block_of(rows: int) -> Any:
    @intrinsic
    def block(_: Any, out: Any, at: Any, a: Any, a_at: Any, b: Any, b_at: Any, depth: Any, add: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
            vector, whole = ir.VectorType(ir.FloatType(), LANES), context.get_value_type(types.intp)

            def address(operand: int, *places: Any) -> Any:
                data = context.make_array(signature.args[operand])(context, builder, values[operand]).data
                offset, *strides = cgutils.unpack_tuple(builder, values[operand + 1])
                for place, stride in zip(places, strides, strict=True):
                    offset = builder.add(offset, builder.mul(place, stride))
                return builder.gep(data, [offset])

            def lanes(operand: int, row: Any) -> Any:
                return builder.bitcast(address(operand, row), vector.as_pointer())

            sums = [cgutils.alloca_once(builder, vector) for _ in range(rows)]
            for total in sums:
                builder.store(vector(None), total)
            with builder.if_then(values[7]):
                for row, total in enumerate(sums):
                    builder.store(builder.load(lanes(0, whole(row)), align=4), total)
            with cgutils.for_range(builder, values[6]) as loop:
                right = builder.load(lanes(4, loop.index), align=4)
                for row, total in enumerate(sums):
                    left = builder.insert_element(
                        vector(None), builder.load(address(2, whole(row), loop.index)), whole(0)
                    )
                    left = builder.shuffle_vector(left, left, ir.VectorType(ir.IntType(32), LANES)(None))
                    term = builder.fmul(left, right, flags=["contract"])
                    builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
            for row, total in enumerate(sums):
                builder.store(builder.load(total), lanes(0, whole(row)), align=4)

        two, three = types.UniTuple(types.intp, 2), types.UniTuple(types.intp, 3)
        return types.void(out, two, a, three, b, two, types.intp, types.boolean), generate

    return block


_block, _tall_block = _block_of(ROWS), _block_of(2 * ROWS)
_HAS_AVX512 = "+avx512f" in (os.environ.get("NUMBA_CPU_FEATURES") or get_host_cpu_features())
"""Its registers hold a block twice as tall, and it needs that many sums under way to be kept busy."""


@njit(nogil=True, cache=True, inline="always")
def product(
    shape: tuple[int, int, int],
    out: Image,
    at: tuple[int, int],
    a: Image,
    a_at: tuple[int, int, int],
    b: Image,
    b_at: tuple[int, int, int],
    add: bool,
) -> None:
    """out = a·b, or out += a·b, on matrices that lie within flat arrays. No bounds are checked.

    Args:
        shape: Rows, inner length and columns. Rows are rounded up to `ROWS`, and columns to `LANES`.
        at: The first element's place, and the step between rows.
        a_at: The same, and the step between columns.
        b_at: The same, and the step between groups of `LANES` columns.
    """
    rows, depth, columns = shape
    for group in range(-(-columns // LANES)):
        right = (b_at[0] + group * b_at[2], b_at[1])
        row = 0
        while row < rows:
            left, target = (a_at[0] + row * a_at[1], a_at[1], a_at[2]), (at[0] + row * at[1] + group * LANES, at[1])
            if _HAS_AVX512 and rows - row > ROWS:
                _tall_block(out, target, a, left, b, right, depth, add)
                row += 2 * ROWS
            else:
                _block(out, target, a, left, b, right, depth, add)
                row += ROWS
