"""A float32 matrix product for compiled loops, whose sums stay in vector registers.

BLAS needs several times as long on the small matrices of Winograd's algorithm, and numba does not block loops for
registers by itself. LLVM maps the vectors onto whatever the CPU has.
"""

from itertools import product as pairs
from typing import Any

from llvmlite import ir
from numba import config, njit, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

from ldct_bench.core.scan import Image

# The features by which numba's cache tells CPUs apart, so that loops of two block sizes never meet.
_FEATURES = get_host_cpu_features() if vars(config)["CPU_FEATURES"] is None else vars(config)["CPU_FEATURES"]
ROWS, LANES = (8, 16) if "+avx512f" in _FEATURES else (4, 8)
"""Up to three vectors in each of so many rows are summed at once, which takes three quarters of the registers."""


def _block_of(vectors: int) -> Any:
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

            def lanes(operand: int, row: Any, group: int) -> Any:
                return builder.bitcast(address(operand, row, whole(group)), vector.as_pointer())

            sums = {place: cgutils.alloca_once(builder, vector) for place in pairs(range(ROWS), range(vectors))}
            for total in sums.values():
                builder.store(vector(None), total)
            with builder.if_then(values[7]):
                for (row, group), total in sums.items():
                    builder.store(builder.load(lanes(0, whole(row), group), align=4), total)
            with cgutils.for_range(builder, values[6]) as loop:
                rights = [builder.load(lanes(4, loop.index, group), align=4) for group in range(vectors)]
                for row in range(ROWS):
                    left = builder.insert_element(
                        vector(None), builder.load(address(2, whole(row), loop.index)), whole(0)
                    )
                    left = builder.shuffle_vector(left, left, ir.VectorType(ir.IntType(32), LANES)(None))
                    for group, right in enumerate(rights):
                        term, total = builder.fmul(left, right, flags=["contract"]), sums[row, group]
                        builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
            for (row, group), total in sums.items():
                builder.store(builder.load(total), lanes(0, whole(row), group), align=4)

        three = types.UniTuple(types.intp, 3)
        return types.void(out, three, a, three, b, three, types.intp, types.boolean), generate

    return block


_one_wide, _two_wide, _three_wide = map(_block_of, (1, 2, 3))


@njit(nogil=True, cache=True)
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
    """Compute out = a·b, or out += a·b, on matrices that lie within flat arrays. No bounds are checked.

    Args:
        shape: Rows, inner length and columns. Rows are rounded up to `ROWS`, and columns to `LANES`.
        at: The first element's place, and the step between rows.
        a_at: The same, and the step between columns.
        b_at: The same, and the step between groups of `LANES` columns.
    """
    rows, depth, columns = shape
    group, groups = 0, -(-columns // LANES)
    while group < groups:
        vectors = 2 if groups - group == 4 else min(3, groups - group)  # one alone has too few sums under way
        right = (b_at[0] + group * b_at[2], b_at[1], b_at[2])
        for row in range(0, rows, ROWS):
            left = (a_at[0] + row * a_at[1], a_at[1], a_at[2])
            target = (at[0] + row * at[1] + group * LANES, at[1], LANES)
            if vectors == 3:
                _three_wide(out, target, a, left, b, right, depth, add)
            elif vectors == 2:
                _two_wide(out, target, a, left, b, right, depth, add)
            else:
                _one_wide(out, target, a, left, b, right, depth, add)
        group += vectors
