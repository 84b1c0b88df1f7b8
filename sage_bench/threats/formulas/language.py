"""The text of a constraint, parsed into a tree. Nothing in it is ever executed."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Iterator
from itertools import count, islice, pairwise
from typing import Any, NamedTuple

from sage_bench.errors import InputError, nearest_choice

MAX_LENGTH = 2_000
MAX_DEPTH = 50
MAX_NODES = 5_000
TOO_MANY = f"it has more than the limit of {MAX_NODES:,} operations."

FUNCTIONS = dict.fromkeys(["abs", "ceil", "floor", "log", "old", "round", "sqrt"], 1)
FUNCTIONS |= {"min": 2, "max": 2}
ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}
CONDITIONS = {"<", "<=", "==", "is", "not", "and", "or"}
WORDS = {"and", "or", "not", "in", "if", "else"}
NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
TOKEN = re.compile(
    rf"""(?P<number>{NUMBER})|(?P<word>[^\W\d][\w.]*)(?P<call>\s*\()?|`(?P<column>[^`]+)`"""
    r"""|(?P<text>"[^"]*"|'[^']*')|(?P<sign>[=!<>]=|\*\*|[-+*/<>(),])|(?P<other>\S)"""
)


class Node(NamedTuple):
    """An operation and its operands. Those of `number`, `text`, `column` and `is` are plain."""

    op: str
    args: tuple[Any, ...]

    @classmethod
    def of(cls, op: str, *args: Any) -> Node:
        return cls(op, args)

    def walk(self, into_old: bool = True) -> Iterator[Node]:
        yield self
        for arg in self.args if into_old or self.op != "old" else ():
            if isinstance(arg, Node):
                yield from arg.walk(into_old)

    def columns(self, into_old: bool = True) -> list[str]:
        named = (node.args[0] for node in self.walk(into_old) if node.op in ("column", "is"))
        return list(dict.fromkeys(named))


def parse(text: str, condition: bool) -> Node:
    """The tree of a condition, or else of a formula for a number."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"it is longer than the limit of {MAX_LENGTH:,} characters.")
    parser = _Parser()
    if condition and (within := re.search(rf"\swithin\s+({NUMBER})\s*(%?)\s*$", text)):
        text, parser.slack = text[: within.start()], (_number(within[1]), bool(within[2]))
    try:
        *premises, last = (
            parser.typed(ast.parse(part.strip(), mode="eval").body, condition, 0)
            for part in TOKEN.sub(parser.token, " ".join(text.splitlines())).split("=>")
        )
    except (SyntaxError, RecursionError, MemoryError):
        raise InputError(
            "it is not well formed. A column with spaces or signs in its name goes in `backticks`."
        ) from None
    if len(premises) > (1 if condition else 0):
        raise InputError("`implies` joins two conditions, once and outside any bracket.")
    tree = Node.of("or", Node.of("not", *premises), last) if premises else last
    if next(islice(tree.walk(), MAX_NODES, None), None):
        raise InputError(TOO_MANY)
    return tree


def _number(text: str) -> Node:
    if not math.isfinite(value := float(text)):
        raise InputError(f"the number {text[:30]} is too large.")
    return Node.of("number", value)


class _Parser:
    """Python's parser sees only signs and stand-ins; numbers, names and text are kept from it."""

    def __init__(self) -> None:
        self.leaves: dict[str, Node] = {}
        self.slack: tuple[Node, bool] | None = None
        self.visits = count()
        """The middle of a chained comparison is read twice, so nested ones double the work."""

    def token(self, match: re.Match[str]) -> str:
        word = match["word"]
        if match["other"]:
            hint = " Write == to compare." if match["other"] == "=" else ""
            raise InputError(f"{match['other']!r} has no meaning here.{hint}")
        if match["sign"] or word in WORDS:
            return f" {match[0]} "
        if word == "implies":
            return f"=>{match['call'] or ''}"
        if match["call"]:
            if word not in FUNCTIONS:
                hint = nearest_choice(word, FUNCTIONS)
                raise InputError(f"there is no function {word!r}. {hint}")
            return f" {word}("
        if match["number"]:
            leaf = _number(match["number"])
        elif match["text"]:
            leaf = Node.of("text", match["text"][1:-1])
        else:
            leaf = Node.of("column", word or match["column"])
        self.leaves[name := f"_{len(self.leaves)}"] = leaf
        return f" {name} "

    def typed(self, tree: ast.expr, condition: bool, depth: int) -> Node:
        node = self.node(tree, depth + 1)
        if node.op == "text":
            raise InputError('text can only be compared with a column, as in proto == "tcp".')
        if (node.op in CONDITIONS) != condition:
            wanted, found = ("condition", "number") if condition else ("number", "condition")
            raise InputError(f"it has a {found} where a {wanted} belongs.")
        return node

    def node(self, tree: ast.expr, depth: int) -> Node:
        def numbers(*trees: ast.expr) -> list[Node]:
            return [self.typed(part, False, depth) for part in trees]

        if depth > MAX_DEPTH:
            raise InputError(f"it is nested deeper than the limit of {MAX_DEPTH}.")
        if next(self.visits) > MAX_NODES:
            raise InputError(TOO_MANY)
        match tree:
            case ast.Name(name):
                return self.leaves[name]
            case ast.BinOp(left, op, right) if type(op) in ARITHMETIC:
                return Node.of(ARITHMETIC[type(op)], *numbers(left, right))
            case ast.UnaryOp(ast.USub(), operand):
                return Node.of("-", _number("0"), *numbers(operand))
            case ast.UnaryOp(ast.Not(), operand):
                return Node.of("not", self.typed(operand, True, depth))
            case ast.BoolOp(joint, parts):
                word = "and" if isinstance(joint, ast.And) else "or"
                return Node.of(word, *(self.typed(part, True, depth) for part in parts))
            case ast.IfExp(test, then, otherwise):
                return Node.of("if", self.typed(test, True, depth), *numbers(then, otherwise))
            case ast.Call(ast.Name(name), args, []) if name in FUNCTIONS:
                if len(args) != FUNCTIONS[name]:
                    raise InputError(f"{name} takes {FUNCTIONS[name]}, not {len(args)}, numbers.")
                return Node.of(name, *numbers(*args))
            case ast.Compare(first, ops, rest):
                pairs = zip(ops, pairwise([first, *rest]), strict=True)
                links = [self.compare(op, *pair, depth) for op, pair in pairs]
                return Node.of("and", *links) if len(links) > 1 else links[0]
        raise SyntaxError

    def compare(self, op: ast.cmpop, left: ast.expr, right: ast.expr, depth: int) -> Node:
        if isinstance(op, ast.NotEq | ast.NotIn):
            same = ast.Eq() if isinstance(op, ast.NotEq) else ast.In()
            return Node.of("not", self.compare(same, left, right, depth))
        a = self.typed(left, False, depth)
        if isinstance(op, ast.Eq | ast.In):
            listed = right.elts if isinstance(op, ast.In) and isinstance(right, ast.Tuple) else None
            choices = [self.equal(a, self.node(part, depth + 1)) for part in listed or [right]]
            return Node.of("or", *choices) if len(choices) > 1 else choices[0]
        b = self.typed(right, False, depth)
        sign = "<" if isinstance(op, ast.Lt | ast.Gt) else "<="
        if isinstance(op, ast.Lt | ast.LtE):
            return Node.of(sign, a, self.loosened("+", b))
        return Node.of(sign, self.loosened("-", b), a)

    def equal(self, a: Node, b: Node) -> Node:
        if a.op == "column" and b.op == "text":
            return Node.of("is", *a.args, *b.args)
        if b.op in {"text", *CONDITIONS}:
            raise InputError("== compares two numbers, or a column with text.")
        if not self.slack or b.op == "number":
            return Node.of("==", a, b)
        low, high = self.loosened("-", b), self.loosened("+", b)
        return Node.of("and", Node.of("<=", low, a), Node.of("<=", a, high))

    def loosened(self, sign: str, limit: Node) -> Node:
        """`within` loosens each comparison whose right side is more than a bare number."""
        if not self.slack or limit.op == "number":
            return limit
        slack, relative = self.slack
        if relative:
            slack = Node.of("*", Node.of("number", slack.args[0] / 100), Node.of("abs", limit))
        return Node.of(sign, limit, slack)
