"""Arithmetic on names, as in "0.76 * log_m1 + 2.3". The text is parsed, and never run as code."""

import ast
import re
import sys
import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from mpihod.core.arrays import FloatArray
from mpihod.core.errors import InputError, nearest_name

MAX_CHARACTERS = 300
GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi "
    "chi psi omega"
)
_GRAMMAR = "A formula holds only numbers, names, + - * / ** and round brackets."
_OPERATORS: dict[type[ast.AST], np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.UAdd: np.positive,
    ast.USub: np.negative,
}
_REFUSED: dict[type[ast.AST], str] = {ast.Call: "a call", ast.Attribute: "an attribute"}


class _Name(NamedTuple):
    name: str
    offset: int  # in the text


@dataclass(frozen=True)
class Formula:
    text: str
    where: str  # the job's key, for messages
    steps: tuple[_Name | float | np.ufunc, ...]  # in postfix order

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(step.name for step in self.steps if isinstance(step, _Name)))

    @property
    def is_one_name(self) -> bool:
        return len(self.steps) == len(self.names) == 1

    def __call__(self, values: Mapping[str, ArrayLike]) -> FloatArray:
        """In float64. Where the arithmetic has no result, as in 1 / 0, the value is inf or NaN."""
        stack: list[FloatArray] = []
        with np.errstate(all="ignore"):
            for step in self.steps:
                if isinstance(step, np.ufunc):
                    stack[-step.nin :] = [step(*stack[-step.nin :])]
                    continue
                if isinstance(step, _Name) and step.name not in values:
                    self.check_names(values)
                stack.append(np.asarray(values[step.name] if isinstance(step, _Name) else step, float))
        return stack[0]

    def check_names(self, known: Collection[str]) -> None:
        for name in (name for name in self.names if name not in known):
            raise self.fault_at(name, f"{name!r} is unknown. {nearest_name(name, known)}")

    def renamed(self, names: Mapping[str, str]) -> Self:
        steps = (
            step._replace(name=names[step.name]) if isinstance(step, _Name) else step for step in self.steps
        )
        return replace(self, steps=tuple(steps))

    def with_values(self, values: Mapping[str, float]) -> Self:
        """With numbers in place of these names."""
        steps = (values.get(step.name, step) if isinstance(step, _Name) else step for step in self.steps)
        return replace(self, steps=tuple(steps))

    def fault_at(self, name: str, cause: str) -> InputError:
        offset = next(step.offset for step in self.steps if isinstance(step, _Name) and step.name == name)
        return _fault(self.text, self.where, offset, cause)


def parse_formula(text: str, where: str) -> Formula:
    """`where` names the job's key that holds the text."""
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{where}: a formula may have {MAX_CHARACTERS} characters, not {len(text)}.")
    if stray := re.search(r"[^\w\s.,+\-*/()]", text):
        advice = "Write a power as **." if stray[0] == "^" else _GRAMMAR
        raise _fault(text, where, stray.start(), f"{stray[0]!r} is not allowed. {advice}")
    source = re.sub(r"\s", " ", text).lstrip()
    indent, encoded = len(text) - len(source), source.encode()
    try:
        with warnings.catch_warnings(action="ignore"):  # Python's advice on its own syntax
            tree = ast.parse(source, mode="eval").body
    except SyntaxError as error:
        offset = indent + min((error.offset or len(source) + 1) - 1, len(source))
        raise _fault(text, where, offset, f"this is not arithmetic. {_GRAMMAR}") from None

    def steps_of(node: ast.expr) -> list[_Name | float | np.ufunc]:
        offset = indent + len(encoded[: node.col_offset].decode())
        match node:
            case ast.Name():  # as typed, for the parser turns µ into μ
                return [_Name(encoded[node.col_offset : node.end_col_offset].decode(), offset)]
            case ast.Constant(value=int() | float() as value) if not isinstance(value, bool):
                if value > sys.float_info.max:
                    raise _fault(text, where, offset, "this number is too large.")
                return [float(value)]
            case ast.UnaryOp() if type(node.op) in _OPERATORS:
                return [*steps_of(node.operand), _OPERATORS[type(node.op)]]
            case ast.BinOp() if type(node.op) in _OPERATORS:
                return [*steps_of(node.left), *steps_of(node.right), _OPERATORS[type(node.op)]]
        raise _fault(text, where, offset, f"{_REFUSED.get(type(node), 'this')} is not allowed. {_GRAMMAR}")

    return Formula(text, where, tuple(steps_of(tree)))


def evaluation_order(formulas: Mapping[str, Formula]) -> list[str]:
    """The names that these formulas define, each after those that it uses."""
    try:
        order = list(
            TopologicalSorter({name: formula.names for name, formula in formulas.items()}).static_order()
        )
    except CycleError as error:
        cycle = error.args[1][::-1]
        cause = f"the formulas go in a circle, {' → '.join(cycle)}. Replace one of them."
        raise formulas[cycle[0]].fault_at(cycle[1], cause) from None
    return [name for name in order if name in formulas]


def _fault(text: str, where: str, offset: int, cause: str) -> InputError:
    return InputError(f"{where}: in {text!r}, at character {offset + 1}: {cause}")


def names_in_formulas(priors: Mapping[str, object]) -> set[str]:
    texts = {key: text for key, text in priors.items() if isinstance(text, str)}
    return {name for key, text in texts.items() for name in parse_formula(text, f"priors.{key}").names}


def symbol_of_name(name: str) -> str:
    """In LaTeX. A word is a subscript of p, and so is a letter alone, which a model may have taken."""
    words = re.findall("[A-Za-z]+|[0-9]+", name)
    is_log = words[0] == "log" and len(words) > 1
    special = {letter: rf"\{letter}" for letter in GREEK.split()} | {"star": r"\star"}
    head, *rest = words[is_log:]
    if head == "mstar":
        head, rest = "M", ["star", *rest]
    elif not rest or (len(head) > 1 and head not in GREEK.split()):
        head, rest = "p", [head, *rest]
    elif head == "m" and is_log:
        head = "M"
    subscript = ",".join(special.get(word, rf"\mathrm{{{word}}}") for word in rest)
    return r"\log " * is_log + f"{special.get(head, head)}_{{{subscript}}}"
