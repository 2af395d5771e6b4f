"""The syntax of conditions and computed columns. sqlglot parses, and polars knows the functions."""

from contextlib import suppress
from functools import lru_cache
from typing import Any, ClassVar

import polars as pl
from sqlglot import TokenType, exp
from sqlglot.dialects.dialect import Dialect
from sqlglot.errors import ParseError, SqlglotError
from sqlglot.generator import Generator
from sqlglot.parser import Parser
from sqlglot.tokens import Tokenizer

from rowcall.errors import SettingError
from rowcall.tables.places import cause_of

Node = Any
_WHOLE_TABLE = "works on many rows at once, and each row is computed alone here"


class _Tokenizer(Tokenizer):
    IDENTIFIERS: ClassVar[list[str | tuple[str, str]]] = ['"', "`"]
    # Fields of replies are often called `end`, `from`, `values` or `order`.
    KEYWORDS: ClassVar[dict[str, TokenType]] = {
        word: token
        for word, token in Tokenizer.KEYWORDS.items()
        if word not in ("VALUES", "LIMIT", "OFFSET", "TABLE", "LOCK", "GRANT", "CREATE", "DROP", "UPDATE")
    }


def _date(arguments: list[Node]) -> Node:
    if len(arguments) == 1:
        return exp.cast(arguments[0], "DATE")
    return exp.Anonymous(this="DATE", expressions=arguments)


class _Parser(Parser):
    """Leaves function calls as they were written."""

    FUNCTIONS: ClassVar[dict[str, Any]] = {"DATE": _date}
    FUNCTION_PARSERS: ClassVar[dict[str, Any]] = {
        name: Parser.FUNCTION_PARSERS[name]
        for name in ("CAST", "TRY_CAST", "EXTRACT", "POSITION", "SUBSTRING", "TRIM")
    }
    NO_PAREN_FUNCTION_PARSERS: ClassVar[dict[str, Any]] = {"CASE": Parser.NO_PAREN_FUNCTION_PARSERS["CASE"]}


class _Generator(Generator):
    def strposition_sql(self, node: Node) -> str:
        return self.func("STRPOS", node.this, node.args["substr"])


def sql(node: Node) -> str:
    return _Generator().generate(node)


def parse(text: str) -> Node:
    """A tree that the caller may change."""
    return _parse(text).copy()


@lru_cache(maxsize=256)
def _parse(text: str) -> Node:
    try:
        dialect = Dialect()
        trees = _Parser(dialect=dialect).parse(_Tokenizer(dialect=dialect).tokenize(text), text)
        if len(trees) != 1 or not isinstance(trees[0], exp.Condition | exp.Alias | exp.Paren | exp.Subquery):
            raise SettingError(f"`{text}` is not one SQL expression")
        for node in trees[0].walk():
            _check(node, text)
    except ParseError as error:
        near = error.errors[0].get("highlight") if error.errors else None
        raise SettingError(
            f"`{text}` is not valid SQL{f' near `{near}`' if near else ''}. "
            "Text goes in 'single quotes', and a column name with spaces in \"double quotes\""
        ) from None
    except SqlglotError:
        raise SettingError(f"`{text}` is not valid SQL: a quote is not closed") from None
    except RecursionError:
        raise SettingError("the SQL is nested too deeply") from None
    return trees[0]


def _check(node: Node, text: str) -> None:
    if isinstance(node, exp.Window | exp.Query | exp.Distinct):
        raise SettingError(f"`{sql(node)}` {_WHOLE_TABLE}")
    if isinstance(node, exp.EQ | exp.NEQ) and isinstance(node.expression, exp.Null):
        raise SettingError(f"`{text}`: nothing equals NULL in SQL. Write IS NULL or IS NOT NULL")
    if isinstance(node, exp.Alias) and (
        node.parent or not any(word == "as" for word in text.lower().split())
    ):
        raise SettingError(f'`{text}` is not valid SQL. A column name with spaces goes in "double quotes"')
    if isinstance(node, exp.Anonymous):
        call = node.copy()
        for argument in call.expressions:
            if argument.find(exp.Column):
                argument.replace(exp.column("x"))
        try:
            probe = pl.sql_expr(sql(call))
        except pl.exceptions.PolarsError as error:
            if node.name.lower() in ("lag", "lead", "rank", "dense_rank", "row_number"):
                raise SettingError(f"`{sql(node)}` {_WHOLE_TABLE}") from None
            raise SettingError(f"`{sql(node)}`: {cause_of(error)}") from None
        separable = '"Agg"' not in probe.meta.serialize(format="json")
        with suppress(pl.exceptions.ColumnNotFoundError):  # for some functions polars needs types to tell
            separable = separable and (probe.meta.is_row_separable() or not call.find(exp.Column, exp.Star))
        if not separable:
            raise SettingError(f"`{sql(node)}` {_WHOLE_TABLE}")


def references(tree: Node) -> list[tuple[Node, list[str]]]:
    """Each mention of a column, with the parts of its dotted name."""
    found = []
    for node in tree.find_all(exp.Column):
        parts = [part.name for part in node.parts]
        while isinstance(node.parent, exp.Dot) and isinstance(node.parent.expression, exp.Identifier):
            node = node.parent
            parts.append(node.expression.name)
        found.append((node, parts))
    return found
