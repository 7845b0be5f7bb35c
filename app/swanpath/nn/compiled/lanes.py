"""Sixteen single-precision numbers as one value, for use inside compiled functions.

LLVM maps them to whatever vector registers the CPU has. Left to find the vectors in plain loops
it compiles for longer, and must be allowed to reorder sums. Here their order is as written.

An array is contiguous float32, and is addressed in runs of 16 whatever its shape. Nothing checks
its bounds. After an edit to this file, delete the cached code of those that import it.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

LANES = 16
# The runs that `combine` and `spread` take: the width of SWAN's vectors.
DEPTH = 12

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_FLOATS, _INTS = ir.VectorType(_FLOAT, LANES), ir.VectorType(_INT, LANES)
# A product and a sum may be one instruction.
_FUSED = ("contract",)


class _Lanes(types.Type):
    pass


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS)  # type: ignore[no-untyped-call]


_lanes = _Lanes("Lanes")
_tile = types.UniTuple(_lanes, LANES)


def _lowered(write: Callable[..., Any]) -> Callable[..., Any]:
    """`write` gets an array as its address, a real number in every lane, and a tile as a list."""

    def generate(context: Any, code: Any, signature: Any, values: Any) -> Any:
        def plain(kind: Any, value: Any) -> Any:
            if isinstance(kind, types.Array):
                assert (kind.dtype, kind.layout) == (types.float32, "C")
                return context.make_array(kind)(context, code, value).data
            if isinstance(kind, types.Float):
                return _everywhere(code, context.cast(code, value, kind, types.float32))
            if isinstance(kind, types.Integer):
                return context.cast(code, value, kind, types.intp)
            return cgutils.unpack_tuple(code, value) if kind == _tile else value

        result = write(code, *map(plain, signature.args, values))
        if isinstance(result, list):
            return context.make_tuple(code, _tile, result)
        return context.get_dummy_value() if result is None else result

    return generate


def _instruction(returns: Any) -> Callable[[Callable[..., Any]], Any]:
    """Makes a function for compiled code out of one that writes its LLVM instructions."""

    def define(write: Callable[..., Any]) -> Any:
        def name() -> None: ...

        type_callable(name)(lambda _: lambda a=None, b=None, c=None, d=None, e=None: returns)
        lower_builtin(name, types.VarArg(types.Any))(_lowered(write))
        return name

    return define


def _operator(symbol: Any, name: str) -> None:
    pairs = [(_lanes, _lanes), (_lanes, types.Float), (types.Float, _lanes)]
    type_callable(symbol)(lambda _: lambda a, b: _lanes if _lanes in (a, b) else None)
    for pair in pairs:
        lower_builtin(symbol, *pair)(
            _lowered(lambda code, a, b: getattr(code, name)(a, b, flags=_FUSED))
        )


_operator(operator.add, "fadd")
_operator(operator.sub, "fsub")
_operator(operator.mul, "fmul")
_operator(operator.truediv, "fdiv")


def _constant(number: float, kind: Any = _FLOATS) -> Any:
    return ir.Constant(kind, [number] * LANES)


def _shuffle(code: Any, first: Any, second: Any, places: list[int]) -> Any:
    return code.shuffle_vector(first, second, ir.Constant(_INTS, places))


def _everywhere(code: Any, number: Any) -> Any:
    first = code.insert_element(_constant(0), number, _INT(0))
    return _shuffle(code, first, first, [0] * LANES)


def _run(code: Any, array: Any, run: Any, further: int = 0) -> Any:
    return code.gep(code.bitcast(array, _FLOATS.as_pointer()), [code.add(run, run.type(further))])


def _multiply_add(code: Any, a: Any, b: Any, c: Any) -> Any:
    return code.fadd(code.fmul(a, b, flags=_FUSED), c, flags=_FUSED)


def _larger(code: Any, a: Any, b: Any) -> Any:
    return code.select(code.fcmp_ordered(">", a, b), a, b)


def _power_of_two(code: Any, x: Any) -> Any:
    """To seven digits. It levels off, since a CPU is slow with tiny numbers."""
    x, most = _larger(code, _constant(-60), x), _constant(60)
    x = code.select(code.fcmp_ordered("<", most, x), most, x)
    # Adding this rounds to a whole number, and leaves that in the lowest bits.
    shift = _constant(1.5 * 2**23)
    shifted = code.fadd(x, shift)
    rest = code.fsub(x, code.fsub(shifted, shift))
    series, *terms = (_constant(math.log(2) ** n / math.factorial(n)) for n in range(6, -1, -1))
    for term in terms:
        series = _multiply_add(code, series, rest, term)
    exponent = code.shl(code.bitcast(shifted, _INTS), _constant(23, _INTS))
    return code.bitcast(code.add(code.bitcast(series, _INTS), exponent), _FLOATS)


def _transposed(code: Any, runs: list[Any]) -> list[Any]:
    """Four perfect shuffles swap the four bits of the row with those of the column."""
    half = LANES // 2
    for _ in range(4):
        runs = [
            _shuffle(code, a, b, [start + n // 2 + n % 2 * LANES for n in range(LANES)])
            for a, b in zip(runs[:half], runs[half:], strict=True)
            for start in (0, half)
        ]
    return runs


def _factors(code: Any, array: Any, first: Any, step: Any) -> list[Any]:
    places = (code.add(first, code.mul(step, step.type(n))) for n in range(DEPTH))
    return [_everywhere(code, code.load(code.gep(array, [place]))) for place in places]


@_instruction(_lanes)
def load(code: Any, array: Any, run: Any) -> Any:
    return code.load(_run(code, array, run), align=4)


@_instruction(types.none)
def store(code: Any, array: Any, run: Any, value: Any) -> None:
    code.store(value, _run(code, array, run), align=4)


@_instruction(types.none)
def add_to(code: Any, array: Any, run: Any, value: Any) -> None:
    place = _run(code, array, run)
    code.store(code.fadd(code.load(place, align=4), value, flags=_FUSED), place, align=4)


@_instruction(_lanes)
def everywhere(code: Any, number: Any) -> Any:
    return number


@_instruction(types.float32)
def total(code: Any, value: Any) -> Any:
    for distance in (8, 4, 2, 1):
        value = code.fadd(value, _shuffle(code, value, value, [n ^ distance for n in range(LANES)]))
    return code.extract_element(value, _INT(0))


larger = _instruction(_lanes)(_larger)


@_instruction(_lanes)
def root(code: Any, value: Any) -> Any:
    kind = ir.FunctionType(_FLOATS, [_FLOATS])
    return code.call(cgutils.get_or_insert_function(code.module, kind, "llvm.sqrt.v16f32"), [value])


@_instruction(_lanes)
def exp(code: Any, x: Any) -> Any:
    return _power_of_two(code, code.fmul(x, _constant(1 / math.log(2))))


@_instruction(_lanes)
def tanh(code: Any, x: Any) -> Any:
    grown = _power_of_two(code, code.fmul(x, _constant(2 / math.log(2))))
    return code.fsub(_constant(1), code.fdiv(_constant(2), code.fadd(grown, _constant(1))))


@_instruction(_tile)
def empty_tile(code: Any) -> Any:
    """A tile is 16 runs that stay in registers."""
    return [_constant(0)] * LANES


@_instruction(_tile)
def load_columns(code: Any, array: Any, first: Any) -> Any:
    """The columns of the 16 runs from that one on."""
    runs = [code.load(_run(code, array, first, n), align=4) for n in range(LANES)]
    return _transposed(code, runs)


@_instruction(types.none)
def store_columns(code: Any, array: Any, first: Any, tile: Any) -> None:
    for n, run in enumerate(_transposed(code, tile)):
        code.store(run, _run(code, array, first, n), align=4)


@_instruction(types.none)
def store_rows(code: Any, array: Any, first: Any, tile: Any) -> None:
    for n, run in enumerate(tile):
        code.store(run, _run(code, array, first, n), align=4)


@_instruction(types.none)
def add_rows(code: Any, array: Any, first: Any, tile: Any) -> None:
    """The tile's first DEPTH runs."""
    for n, run in enumerate(tile[:DEPTH]):
        place = _run(code, array, first, n)
        code.store(code.fadd(code.load(place, align=4), run), place, align=4)


@_instruction(_lanes)
def combine(code: Any, tile: Any, array: Any, first: Any, start: Any) -> Any:
    """start + the sum of tile[n] * array.flat[first + n], for n below DEPTH."""
    for run, factor in zip(tile, _factors(code, array, first, first.type(1)), strict=False):
        start = _multiply_add(code, run, factor, start)
    return start


@_instruction(_tile)
def spread(code: Any, tile: Any, array: Any, first: Any, step: Any, value: Any) -> Any:
    """tile[n] + value * array.flat[first + n * step], for n below DEPTH."""
    pairs = zip(tile, _factors(code, array, first, step), strict=False)
    return [_multiply_add(code, value, factor, run) for run, factor in pairs] + tile[DEPTH:]
