"""Arithmetic in a `!ref`: HyperPyYAML's operators and a unary minus, on bounded numbers."""

import ast
import operator
import re
from collections.abc import Callable
from typing import Any

from motet.core.config import limits
from motet.core.config.nodes import REFERENCE, Node

ARITHMETIC = re.compile(r"(<[^<>]*>|\d_\d|[\d\s.eE+\-*/%()])*")
OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
}


def calculate(node: Node, values: dict[str, Any]) -> int | float | None:
    """The number that the node's text gives with these `values` in it, or None if it is text."""
    if not ARITHMETIC.fullmatch(node.value):
        return None
    texts = {name: re.sub(r"^-.*", r"(\g<0>)", str(value)) for name, value in values.items()}
    expression = REFERENCE.sub(lambda match: texts[match[1]], node.value)
    if sum(map(expression.count, "+-*/%")) > limits.OPERATORS:
        if not ARITHMETIC.fullmatch(expression):
            return None
        raise limits.LimitError.at(node, "the calculation", limits.OPERATORS, "operators")
    try:
        tree = ast.parse(expression, mode="eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    try:
        result = _evaluate(tree.body, node)
    except TypeError:
        return None
    except ArithmeticError as error:
        raise node.error(f"can't calculate {node.value}: {error}.") from None
    return result if isinstance(result, int | float) else None


def _evaluate(tree: ast.expr, node: Node) -> Any:
    """Raises `TypeError` for anything but arithmetic on numbers."""
    match tree:
        case ast.Constant(int() | float() as number):
            result = number
        case ast.UnaryOp(ast.USub(), operand):
            result = 0 - _evaluate(operand, node)
        case ast.BinOp(left, op, right) if type(op) in OPERATORS:
            a, b = _evaluate(left, node), _evaluate(right, node)
            if isinstance(op, ast.Pow) and isinstance(a, int) and isinstance(b, int) and a:
                limits.check_bits(node, (a.bit_length() - 1) * b)
            result = OPERATORS[type(op)](a, b)
        case _:
            raise TypeError
    if isinstance(result, int):
        limits.check_bits(node, result.bit_length())
    return result
