"""Work out the settings that a config file computes, in Python, Ruby or ERB, without running it.

Only plain expressions are followed: literals, arithmetic, conversions, names that were assigned
earlier, and environment variables with their fallbacks. Any other has the value `UNKNOWN`, as has a
setting that is made under a condition.
"""

import ast
import operator
import re
import warnings
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

from lameduck.model.shell.expansion import UNKNOWN

ReadVariable = Callable[[str], str | None]
"""A function that returns an environment variable's value, `UNKNOWN`, or None if it is not set."""

_Value = str | float | None

_ARITHMETIC: dict[type[ast.operator], Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "int": int,
    "float": float,
    "str": str,
    "min": min,
    "max": max,
    "Integer": int,
    "Float": float,
}
_READS_A_VARIABLE = ("os.getenv", "getenv", "os.environ.get", "environ.get")
_SETS_VARIABLES = r"load_dotenv|environ\.(?:setdefault|update)|environ\[[^]\n]{0,200}+\] *=[^=]"
_LARGEST = 1e15
_LONGEST_RUBY_LINE = 500
_OPENS_A_BRANCH = r"(?:if|unless|case)\b"


class _Evaluator:
    """Evaluates plain Python expressions, and Ruby's once they are respelled as Python."""

    def __init__(self, variable: ReadVariable, *, is_ruby: bool) -> None:
        self._variable, self._is_ruby = variable, is_ruby
        self._names: dict[str, _Value] = {"nil": None} if is_ruby else {}

    def text_of(self, node: ast.expr | None, assigned_to: str = "") -> str:
        """Return an expression's value as text, and keep it under the name `assigned_to`."""
        try:
            value = self._names[assigned_to] = self._value(node)
        except (ValueError, TypeError, LookupError, ArithmeticError):
            self._names.pop(assigned_to, None)
            return UNKNOWN
        return "" if value is None else str(value)

    def _value(self, node: ast.expr | None) -> _Value:
        match node:
            case ast.Constant(value=str() | int() | float() | None as value):
                return value
            case ast.Name(id=name):
                return self._names[name]
            case ast.BinOp(left=left, op=op, right=right):
                return self._arithmetic(self._value(left), type(op), self._value(right))
            case ast.BoolOp(op=ast.Or(), values=[*firsts, last]):
                given = (each for each in map(self._value, firsts) if each is not None)
                found = next((each for each in given if each or self._is_ruby), None)
                return self._value(last) if found is None else found
            case ast.Subscript(value=holder, slice=key):
                if ast.unparse(holder) == "ENV":
                    return self._read(key, ast.Constant(None))
                if ast.unparse(holder) in ("os.environ", "environ"):
                    return self._read(key)
            case ast.Attribute(value=inner, attr="to_i" | "to_f" as method):
                return (int if method == "to_i" else float)(self._value(inner) or 0)
            case ast.Call(func=function, args=[first, *rest], keywords=keywords):
                rest = [*rest, *(each.value for each in keywords)]
                return self._call(ast.unparse(function), first, rest)
        raise ValueError

    def _arithmetic(self, left: _Value, op: type[ast.operator], right: _Value) -> float:
        if not (isinstance(left, int | float) and isinstance(right, int | float)):
            raise TypeError
        is_whole = self._is_ruby and op is ast.Div and isinstance(left + right, int)
        result = _ARITHMETIC[ast.FloorDiv if is_whole else op](left, right)
        if abs(result) > _LARGEST:
            raise OverflowError
        return result

    def _call(self, name: str, first: ast.expr, rest: list[ast.expr]) -> _Value:
        if name in _READS_A_VARIABLE:
            return self._read(first, rest[0] if rest else ast.Constant(None))
        if name == "ENV.fetch":
            return self._read(first, *rest)
        result: _Value = _FUNCTIONS[name](*map(self._value, (first, *rest)))
        return result

    def _read(self, name: ast.expr, fallback: ast.expr | None = None) -> _Value:
        value = self._variable(str(self._value(name)))
        if value == UNKNOWN:
            raise ValueError
        return self._value(fallback) if value is None else value


def python_settings(text: str, variable: ReadVariable) -> Iterator[tuple[str, str]]:
    """Yield the name and value of each assignment in a Python module, outside its functions.

    `app.conf.task_time_limit = 60` yields `("task_time_limit", "60")`. `variable` looks up an
    environment variable by name, and a value that cannot be worked out is `$(unknown)`. Raise
    `SyntaxError` if the text is not Python.
    """
    sets_variables = re.search(_SETS_VARIABLES, text)
    evaluator = _Evaluator((lambda _: UNKNOWN) if sets_variables else variable, is_ruby=False)
    for target, value in _assignments(text):
        yield target.rpartition(".")[2], evaluator.text_of(value, target)


@lru_cache(maxsize=256)
def _assignments(text: str) -> list[tuple[str, ast.expr | None]]:
    """Return each assignment's target and expression, which is None if it cannot be followed."""
    with warnings.catch_warnings(action="ignore"):
        module = ast.parse(text)
    found: list[tuple[str, ast.expr | None]] = []
    for node in module.body:
        if isinstance(node, ast.AnnAssign) and not node.value:
            continue
        value: ast.expr | None = None
        if isinstance(node, ast.AugAssign):
            value = ast.BinOp(node.target, node.op, node.value)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            value = node.value
        if isinstance(node, ast.Assign) and any(isinstance(t, ast.Tuple) for t in node.targets):
            value = None
        found += ((target, value) for target in _targets_in(node))
    return found


def _targets_in(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Store):
        yield ast.unparse(node)
    elif isinstance(node, ast.ImportFrom):
        yield from (each.asname or each.name for each in node.names)
    elif not isinstance(
        node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.comprehension
    ):
        for child in ast.iter_child_nodes(node):
            yield from _targets_in(child)


def ruby_settings(text: str, variable: ReadVariable) -> Iterator[tuple[str, str]]:
    """Yield the name and first argument of each call in a Ruby file, as in `timeout 30`.

    `variable` looks up an environment variable by name. A value that cannot be worked out, or that
    is inside a conditional, is `$(unknown)`.
    """
    evaluator, is_in_branch = _Evaluator(variable, is_ruby=True), False
    for line in text.splitlines():
        if re.match(r"(?!els|when\b)\w", line):
            is_in_branch = bool(re.match(_OPENS_A_BRANCH, line))
        for statement in re.sub(r"(?:^|\s)#.*", "", line[:_LONGEST_RUBY_LINE]).split(";"):
            if found := re.fullmatch(r"(\w+)(?:\s*(=)|\s|(?=\())\s*(.+)", statement.strip()):
                name, assigns, code = found.groups()
                node = None if is_in_branch else _ruby_expression(code)
                value = evaluator.text_of(node, name if assigns else "")
                if not assigns:
                    yield name, value


def with_erb_filled_in(text: str, variable: ReadVariable) -> str:
    """Return YAML with each ERB tag `<%= ... %>` replaced by its value, and other tags removed.

    `variable` looks up an environment variable by name. A value becomes `$(unknown)` if it cannot
    be worked out, is inside a conditional, or is more than a plain word or number.
    """
    evaluator, depth, lines = _Evaluator(variable, is_ruby=True), 0, []

    def value(tag: re.Match[str]) -> str:
        found = evaluator.text_of(_ruby_expression(tag[2])) if tag[1] else ""
        return found if re.fullmatch(r"[\w.-]*", found) else UNKNOWN

    for line in text.splitlines():
        depth += len(re.findall(rf"<%-?\s*{_OPENS_A_BRANCH}", line))
        filled = re.sub(rf"<%(=?)((?:(?!<%).){{0,{_LONGEST_RUBY_LINE}}}?)-?%>", value, line)
        lines.append(re.sub(r": +\S.*", f": {UNKNOWN}", filled) if depth else filled)
        depth = max(0, depth - len(re.findall(r"<%-?\s*end\b", line)))
    return "\n".join(lines)


@lru_cache(maxsize=1024)
def _ruby_expression(code: str) -> ast.expr | None:
    """Parse the first of some Ruby arguments as Python, or return None if that cannot be done."""
    code = re.sub(r"\)\s*\{([^{}]*)\}", r", \1)", code.strip()).replace("||", " or ")
    code = re.sub(r"^:(\w+)$|^(true|false)$", r"'\1\2'", code)
    try:
        with warnings.catch_warnings(action="ignore"):
            node = ast.parse(code, mode="eval").body
    except (SyntaxError, ValueError):
        return None
    if "#{" in code:
        return None
    return node.elts[0] if isinstance(node, ast.Tuple) and node.elts else node
