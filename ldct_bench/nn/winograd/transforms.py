"""The matrices of Winograd's algorithm, compiled into sums of vectors of channels.

A matrix's zeros cost nothing, and the points p and −p share their even and odd terms. That halves the arithmetic.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ldct_bench.core.scan import Image

PLANS = ((8, 3), (8, 5), (6, 3))
"""A tile's side and the kernel's. Smaller tiles waste less on small images."""
LARGEST_SIDE = max(side for side, _ in PLANS)
POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)  # and infinity
FEWEST_CHANNELS = 8
OUTSIDE = -1
"""The place of a pixel beyond the image. It is read as zero, and never written."""

_VECTOR = ir.VectorType(ir.FloatType(), FEWEST_CHANNELS)


def _powers(side: int, count: int) -> Image:
    return np.vstack([np.vander(POINTS[: side - 1], count, increasing=True), np.eye(count)[-1]])


def _weighted_sum(builder: Any, weights: Image, vectors: Sequence[Any]) -> Any:
    total = None
    for at in sorted(np.flatnonzero(weights).tolist(), key=lambda at: weights[at] != 1):
        term = builder.fmul(vectors[at], _VECTOR([float(weights[at])] * FEWEST_CHANNELS), flags=["contract"])
        total = term if total is None else builder.fadd(total, term, flags=["contract"])
    return total


def _times(builder: Any, matrix: Image, operands: Sequence[Any], *, to_points: bool) -> list[Any]:
    """Emit matrix·operands. The points are the matrix's rows if `to_points`, and otherwise its columns."""
    by_point, vectors = (matrix if to_points else matrix.T).copy(), list(operands)
    opposite = range(1, len(by_point) - 1, 2)
    for at in opposite:
        plus, minus = by_point[at : at + 2]
        by_point[at : at + 2] = (plus + minus) / 2, (plus - minus) / 2
    if to_points:
        vectors = [_weighted_sum(builder, row, vectors) for row in by_point]
    for at in opposite:
        vectors[at : at + 2] = builder.fadd(*vectors[at : at + 2]), builder.fsub(*vectors[at : at + 2])
    return vectors if to_points else [_weighted_sum(builder, row, vectors) for row in by_point.T]


def _transform(matrix_of: Callable[[int, int], Image], *, to_points: bool) -> Any:
    """Compile `transform(plan, channels, out, at, places, source, at, places)`, which is M·source·Mᵀ in each channel.

    `out` and `source` are flat. A square's element n, row by row, has its channels from `at + places[n]` on.
    """

    @intrinsic
    def transform(_: Any, plan: Any, channels: Any, out: Any, a: Any, b: Any, source: Any, c: Any, d: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
            whole = context.get_value_type(types.intp)
            data = {n: context.make_array(signature.args[n])(context, builder, values[n]).data for n in (2, 4, 5, 7)}
            half, zeros, spare = (cgutils.alloca_once(builder, _VECTOR, size) for size in (LARGEST_SIDE**2, 1, 1))
            builder.store(_VECTOR(None), zeros)
            width = whole(FEWEST_CHANNELS)
            last, count = builder.sub(values[1], width), builder.sdiv(builder.add(values[1], whole(7)), width)

            def element(row: Any, side: int, column: Any) -> Any:
                return builder.add(builder.mul(row, whole(side)), column)

            def address(operand: int, number: Any, channel: Any, outside: Any) -> Any:
                place = builder.load(builder.gep(data[operand + 2], [number]))
                pointer = builder.gep(builder.gep(data[operand], [builder.add(values[operand + 1], channel)]), [place])
                is_outside = builder.icmp_signed("==", place, whole(OUTSIDE))
                return builder.select(is_outside, outside, builder.bitcast(pointer, _VECTOR.as_pointer()))

            def emit(matrix: Image, channel: Any) -> None:
                rows, columns = matrix.shape
                with cgutils.for_range(builder, whole(columns)) as loop:
                    places = (element(whole(row), columns, loop.index) for row in range(columns))
                    vectors = [builder.load(address(5, place, channel, zeros), align=4) for place in places]
                    for row, value in enumerate(_times(builder, matrix, vectors, to_points=to_points)):
                        builder.store(value, builder.gep(half, [element(whole(row), columns, loop.index)]))
                with cgutils.for_range(builder, whole(rows)) as loop:
                    places = (element(loop.index, columns, whole(column)) for column in range(columns))
                    vectors = [builder.load(builder.gep(half, [place])) for place in places]
                    for column, value in enumerate(_times(builder, matrix, vectors, to_points=to_points)):
                        target = address(2, element(loop.index, rows, whole(column)), channel, spare)
                        builder.store(value, target, align=4)

            for number, sides in enumerate(PLANS):
                is_chosen = builder.icmp_signed("==", values[0], whole(number))
                with builder.if_then(is_chosen), cgutils.for_range(builder, count) as groups:
                    first = builder.mul(groups.index, width)  # the last vector overlaps the one before it
                    channel = builder.select(builder.icmp_signed("<", first, last), first, last)
                    emit(matrix_of(*sides).round(12).astype(np.float32), channel)

        return types.void(types.intp, types.intp, out, types.intp, b, source, types.intp, d), generate

    return transform


pixels_to_points = _transform(lambda side, _: np.linalg.inv(_powers(side, side)).T, to_points=True)  # Bᵀ
taps_to_points = _transform(_powers, to_points=True)  # G
points_to_outputs = _transform(lambda side, taps: _powers(side, side + 1 - taps).T, to_points=False)  # Aᵀ
errors_to_points = _transform(lambda side, taps: _powers(side, side + 1 - taps), to_points=True)  # A
points_to_taps = _transform(lambda side, taps: _powers(side, taps).T, to_points=False)  # Gᵀ
