"""64 bytes of numbers that a compiled loop treats as one, in the processor's vector registers.

numba vectorises only long, plain loops. The runs of neighbours in a pair count are short, so there the lanes
are chosen by hand. Operators act on each lane, and a plain number stands for itself in every lane. LLVM makes
the right instructions for any processor.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.extending import models, overload, register_model

BYTES = 64
SINGLES = BYTES // 4  # the lanes of single precision

# Callers leave out the first argument of each, which numba supplies.
intrinsic: Callable[[Any], Callable[..., Any]] = extending.intrinsic


class _Lanes(types.Type):
    def __init__(self, dtype: Any, count: int = 0) -> None:
        self.dtype, self.count = dtype, count or 8 * BYTES // dtype.bitwidth
        super().__init__(f"mpihod.Lanes({dtype}, {self.count})")

    @property
    def vector(self) -> Any:
        of_floats = {types.float32: ir.FloatType(), types.float64: ir.DoubleType()}
        element = of_floats.get(self.dtype) or ir.IntType(getattr(self.dtype, "bitwidth", 1))
        return ir.VectorType(element, self.count)

    def filled(self, context: Any, builder: Any, value: Any, kind: Any) -> Any:
        """These lanes, from themselves or from one number."""
        if kind == self:
            return value
        number, index = context.cast(builder, value, kind, self.dtype), ir.IntType(32)
        first = builder.insert_element(self.vector(ir.Undefined), number, index(0))
        return builder.shuffle_vector(first, first, ir.VectorType(index, self.count)([0] * self.count))

    def call(self, builder: Any, name: str, value: Any, *flags: str) -> Any:
        """One of LLVM's own functions."""
        name = f"llvm.{name}.v{self.count}f{self.dtype.bitwidth}"
        function = builder.module.declare_intrinsic(name, fnty=ir.FunctionType(self.vector, [self.vector]))
        return builder.call(function, [value], fastmath=flags)


register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.vector))


def _address(context: Any, builder: Any, kind: Any, array: Any, row: Any) -> Any:
    start = context.make_array(kind)(context, builder, array).data
    return builder.gep(builder.bitcast(start, _Lanes(kind.dtype).vector.as_pointer()), [row])


@intrinsic
def load(_: Any, rows: Any, row: Any) -> Any:
    """A row of a contiguous array of shape (row, lane)."""

    def code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, rows, *values), align=4)

    return _Lanes(rows.dtype)(rows, types.intp), code


@intrinsic
def store(_: Any, rows: Any, row: Any, lanes: Any) -> Any:
    def code(context: Any, builder: Any, _: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, rows, *values[:2]), align=4)

    return types.void(rows, types.intp, _Lanes(rows.dtype)), code


@intrinsic
def repeated(_: Any, number: Any) -> Any:
    """One number in every lane."""
    lanes = _Lanes(number)
    return lanes(number), lambda context, builder, _, given: lanes.filled(context, builder, given[0], number)


@intrinsic
def where(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    def code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.select(values[0], values[1], chosen.filled(context, builder, values[2], otherwise))

    return chosen(mask, chosen, otherwise), code


@intrinsic
def as_bits(_: Any, mask: Any) -> Any:
    """An integer, with the first lane's truth in its lowest bit."""

    def code(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(mask.count)), ir.IntType(64))

    return types.int64(mask), code


@intrinsic
def viewed(_: Any, lanes: Any, to: Any) -> Any:
    """The same bits, as numbers of another type."""
    result = _Lanes(to.dtype)
    return result(lanes, to), lambda _, builder, __, values: builder.bitcast(values[0], result.vector)


@intrinsic
def converted(_: Any, lanes: Any, to: Any) -> Any:
    """From integers to floats, or back towards zero. A float must be in the integers' range."""
    result, name = _Lanes(to.dtype), "sitofp" if isinstance(to.dtype, types.Float) else "fptosi"
    return result(lanes, to), lambda _, builder, __, values: getattr(builder, name)(values[0], result.vector)


def _function(function: Callable[[Any], Any], name: str, *flags: str) -> None:
    @intrinsic
    def applied(_: Any, lanes: Any) -> Any:
        return lanes(lanes), lambda _, builder, __, values: lanes.call(builder, name, *values, *flags)

    overload(function)(lambda x: (lambda x: applied(x)) if isinstance(x, _Lanes) else None)


# So that 1 / √x is a refined estimate, good to the last bit but one.
_NEARLY = "afn", "arcp", "contract", "ninf"
_function(abs, "fabs")
_function(np.sqrt, "sqrt", *_NEARLY)


def _operator(operation: Callable[[Any, Any], Any], of_floats: str, of_integers: str, *flags: str) -> None:
    @intrinsic
    def applied(_: Any, first: Any, second: Any) -> Any:
        lanes = first if isinstance(first, _Lanes) else second
        is_test, is_float = of_floats in ("<", ">"), isinstance(lanes.dtype, types.Float)

        def code(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
            both = (lanes.filled(context, builder, *pair) for pair in zip(values, kinds.args, strict=True))
            if is_test:
                return (builder.fcmp_ordered if is_float else builder.icmp_signed)(of_floats, *both)
            if is_float:
                return getattr(builder, of_floats)(*both, flags=flags)
            return getattr(builder, of_integers)(*both)

        return (_Lanes(types.boolean, lanes.count) if is_test else lanes)(first, second), code

    overload(operation)(
        lambda a, b: (lambda a, b: applied(a, b)) if isinstance(a, _Lanes) or isinstance(b, _Lanes) else None
    )


_operator(operator.add, "fadd", "add", "contract")
_operator(operator.sub, "fsub", "sub", "contract")
_operator(operator.mul, "fmul", "mul", "contract")
_operator(operator.truediv, "fdiv", "", *_NEARLY)
_operator(operator.lt, "<", "<")
_operator(operator.gt, ">", ">")
_operator(operator.and_, "", "and_")
_operator(operator.or_, "", "or_")
_operator(operator.rshift, "", "lshr")
