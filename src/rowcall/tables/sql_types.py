"""Compiling SQL for one table, with the casts that its writer meant.

Every column of a CSV file is text, yet `qty > 5` is about numbers. So text that meets a number is read as
numbers: exactly, in a type chosen from all of the table's values, and with an error at any other text.
"""

from collections.abc import Iterator
from typing import cast

import polars as pl
from sqlglot import exp

from rowcall.errors import SettingError
from rowcall.tables.header import find_name, no_such
from rowcall.tables.places import cause_of
from rowcall.tables.sql_parse import Node, parse, references, sql
from rowcall.tables.table import Table, empty
from rowcall.tables.texts import is_text

_NUMBER = r"^[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?$"
_INSTANT = r"^\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?(?:Z|[-+]\d\d(?::?\d\d)?)?)?)?$"
_ORDER = (exp.GT, exp.GTE, exp.LT, exp.LTE)
_EQUALITY = (exp.EQ, exp.NEQ, exp.NullSafeEQ, exp.NullSafeNEQ)
_ARITHMETIC = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Mod, exp.Neg)
_ON_NUMBERS = {"abs", "ceil", "ceiling", "floor", "round", "sqrt", "pow", "power", "exp", "ln", "log", "mod"}
_ON_TEXT = {
    "length",
    "lower",
    "upper",
    "left",
    "right",
    "replace",
    "starts_with",
    "ends_with",
    "lpad",
    "rpad",
}
_ON_ALIKE = {"greatest", "least", "nullif"}


class Compiled:
    """One expression. `columns` are those it reads, and `plain` is the column if it is nothing more."""

    def __init__(self, text: str, table: Table, *, condition: bool = False) -> None:
        self._text = text
        self._table = table
        self.columns: list[str] = []
        root = exp.Paren(this=parse(text).unalias())
        for node, parts in references(root):
            node.replace(self._resolve(parts))
        self.plain = self.columns[0] if isinstance(root.this, exp.Column) else None
        self._nothing = self._inputs(empty(table.schema))
        for node in reversed(list(root.bfs())):
            if (better := self._rewrite(node)) is not None:
                node.replace(better)
        self._sql = sql(self._boolean(root) if condition else root)
        dtype = self._run(self._sql, self._nothing).dtype
        if condition and dtype not in (pl.Boolean, pl.Null):
            raise SettingError(f"`{text}` is not a condition: it must be true or false, as `qty > 0` is")

    def __call__(self, frame: pl.DataFrame) -> pl.Series:
        return self._run(self._sql, self._inputs(frame))

    def _inputs(self, frame: pl.DataFrame) -> pl.DataFrame:
        columns = {f"c{index}": frame.get_column(name) for index, name in enumerate(self.columns)}
        return pl.DataFrame(columns or {"none": pl.Series(dtype=pl.Null).clear(frame.height)})

    def _run(self, source: str, inputs: pl.DataFrame) -> pl.Series:
        try:
            return inputs.with_columns(value=pl.sql_expr(source)).get_column("value")
        except pl.exceptions.PolarsError as error:
            cause = cause_of(error)
            for index, name in enumerate(self.columns):
                cause = cause.replace(f"'c{index}'", repr(name)).replace(f"`c{index}`", repr(name))
            raise SettingError(f"`{self._text}` cannot be computed: {cause}") from None

    def _values(self, node: Node) -> Iterator[pl.Series]:
        source = sql(node)
        return (self._run(source, self._inputs(frame)) for frame in self._table.frames())

    def _dtype(self, node: Node) -> pl.DataType:
        return self._run(sql(node), self._nothing).dtype

    def _resolve(self, parts: list[str]) -> Node:
        """`a.b` is the column of that name, or else the field `b` of the column `a`."""
        names = self._table.schema.names()
        for length in range(len(parts), 0, -1):
            name = find_name(".".join(parts[:length]), names)
            if name is not None and (length == len(parts) or self._table.schema[name] == pl.Struct):
                if name not in self.columns:
                    self.columns.append(name)
                node: Node = exp.column(f"c{self.columns.index(name)}")
                for field in parts[length:]:
                    node = exp.Dot(this=node, expression=exp.to_identifier(field, quoted=True))
                return node
        # A table with no rows may lack the columns that a reply would have brought.
        if any(frame.height for frame in self._table.frames()):
            raise SettingError(f"`{self._text}`: {no_such('column', '.'.join(parts), names)}")
        return exp.cast(exp.Null(), "TEXT")

    def _rewrite(self, node: Node) -> Node | None:
        """The node with the casts that it needs. Its children have theirs already."""
        name = node.name.lower() if isinstance(node, exp.Anonymous) else ""
        if isinstance(node, exp.Between):
            low = self._compare(exp.GTE, node.this.copy(), node.args["low"])
            return exp.paren(exp.and_(low, self._compare(exp.LTE, node.this, node.args["high"])))
        if isinstance(node, _ORDER + _EQUALITY):
            return self._compare(type(node), node.this, node.expression)
        if isinstance(node, exp.In):
            subject, *options = self._alike([node.this, *node.expressions])
            return exp.paren(exp.In(this=subject, expressions=options))
        if isinstance(node, exp.Case) and node.this:
            for branch in node.args["ifs"]:
                branch.set("this", self._compare(exp.EQ, node.this.copy(), branch.this))
            node.set("this", None)
        elif isinstance(node, _ARITHMETIC):
            return self._arithmetic(node)
        elif isinstance(node, exp.And | exp.Or | exp.Not | exp.If):
            for key in ("this", "expression"):
                if node.args.get(key):
                    node.set(key, self._boolean(node.args[key]))
        elif isinstance(node, exp.Is) and isinstance(node.expression, exp.Boolean):
            node.set("this", self._boolean(node.this))
        elif isinstance(node, exp.Like | exp.ILike | exp.Substring):
            node.set("this", exp.cast(node.this, "TEXT"))
        elif type(node) is exp.Cast and node.to.is_type("DATE", "TIMESTAMP", "DATETIME"):
            node.set("this", self._instant(node.this, self._dtype(node.this)))
        elif isinstance(node, exp.Extract) and is_text(self._dtype(node.expression)):
            node.set("expression", self._instant(node.expression, pl.String()))
        elif name == "strftime" and is_text(self._dtype(node.expressions[0])):
            node.set("expressions", [self._instant(node.expressions[0], pl.String()), *node.expressions[1:]])
        elif name in _ON_NUMBERS:
            node.set("expressions", [self._number(argument) for argument in node.expressions])
        elif name in _ON_ALIKE:
            node.set("expressions", self._alike(node.expressions))
        elif name in _ON_TEXT:
            node.set("expressions", [exp.cast(node.expressions[0], "TEXT"), *node.expressions[1:]])
        elif name:
            try:
                self._dtype(node)
            except SettingError:
                # A column of nothing but nulls is text, whatever its values would have been.
                if not node.expressions or any(
                    values.count() for values in self._values(node.expressions[0])
                ):
                    raise
                return exp.cast(exp.Null(), "TEXT")
        return None

    def _compare(self, kind: type[Node], left: Node, right: Node) -> Node:
        left, right = self._alike([left, right])
        plain = exp.paren(kind(this=left.copy(), expression=right.copy()))
        if kind not in _ORDER or not (is_text(self._dtype(left)) and is_text(self._dtype(right))):
            return plain

        def tried(kind: type[Node], dtype: str) -> Node:
            this, other = (
                exp.TryCast(this=_trimmed(each), to=exp.DataType.build(dtype)) for each in (left, right)
            )
            return kind(this=this, expression=other)

        # Two texts that are both numbers are ordered as numbers: 9 comes before 10.
        close = _call("COALESCE", tried(kind, "DECIMAL(38, 8)"), tried(kind, "DOUBLE"))
        return (
            exp.case()
            .when(tried(exp.NEQ, "DOUBLE"), tried(kind, "DOUBLE"))
            .when(tried(exp.EQ, "DOUBLE"), close)
            .else_(plain)
        )

    def _alike(self, nodes: list[Node]) -> list[Node]:
        """Text takes the type of what it is compared with."""
        dtypes = [self._dtype(node) for node in nodes]
        if not any(map(is_text, dtypes)):
            return nodes
        if any(dtype.is_numeric() for dtype in dtypes):
            return [self._number(node) for node in nodes]
        if pl.Boolean in dtypes:
            return [self._boolean(node) for node in nodes]
        if any(isinstance(dtype, pl.Date | pl.Datetime) for dtype in dtypes):
            return [self._instant(node, dtype) for node, dtype in zip(nodes, dtypes, strict=True)]
        return nodes

    def _instant(self, node: Node, dtype: pl.DataType) -> Node:
        """Text must be ISO 8601, since polars would guess at 01/02/2024. With an offset, it becomes UTC."""
        if not is_text(dtype):
            return exp.cast(node, "TIMESTAMP")
        for values in self._values(_trimmed(node)):
            self._refuse_others(values, values.str.contains(_INSTANT), "a date such as 2024-01-31")
        text = f"REPLACE({sql(_trimmed(node))}, ' ', 'T')"
        zoned = f"REGEXP_LIKE({text}, 'T.*[-+Z]')"
        whole = f"{text} || CASE LENGTH({text}) WHEN 10 THEN 'T00:00:00' WHEN 16 THEN ':00' ELSE '' END"
        return exp.var(
            f"COALESCE(CAST(STRPTIME(CASE WHEN {zoned} THEN {text} END, '%FT%T%.f%#z') AS TIMESTAMP), "
            f"STRPTIME(CASE WHEN NOT {zoned} THEN {whole} END, '%FT%T%.f'))"
        )

    def _arithmetic(self, node: Node) -> Node | None:
        keys = [key for key in ("this", "expression") if node.args.get(key)]
        if not node.find(exp.Column, exp.Null) or node.find(exp.Interval):
            return None
        operands = [self._number(node.args[key]) for key in keys]
        dtypes = [self._dtype(operand) for operand in operands]
        if isinstance(node, exp.Div) and all(dtype.is_numeric() for dtype in dtypes):
            operands = [exp.cast(operand, "DOUBLE") for operand in operands]
        for key, operand in zip(keys, operands, strict=True):
            node.set(key, operand)
        if isinstance(node, exp.Add | exp.Sub | exp.Mul) and all(dtype.is_integer() for dtype in dtypes):
            # polars lets integers wrap around, but refuses a decimal that overflows.
            node.set("this", exp.cast(node.this, "DECIMAL(38, 0)"))
            fits = all(
                each.cast(pl.Int64, strict=False).count() == each.count() for each in self._values(node)
            )
            return exp.cast(node, "BIGINT") if fits else None
        return None

    def _number(self, node: Node) -> Node:
        if not is_text(self._dtype(node)):
            return node
        whole = scale = 0
        exponents = False
        node = _trimmed(node)
        for values in self._values(node):
            self._refuse_others(values, values.str.contains(_NUMBER), "a number")
            digits = values.str.strip_chars_start("+-").str.split_exact(".", 1).struct.unnest()
            before, after = (cast(int, part.str.len_bytes().max() or 0) for part in digits)
            whole, scale = max(whole, before), max(scale, after)
            exponents = exponents or values.str.contains("[eE]").any()
        if exponents or whole + scale > 38:
            return exp.cast(node, "DOUBLE")
        return exp.cast(node, f"DECIMAL(38, {scale})" if scale or whole > 18 else "BIGINT")

    def _boolean(self, node: Node) -> Node:
        if not is_text(self._dtype(node)):
            return node
        node = _call("LOWER", _trimmed(node))
        for values in self._values(node):
            self._refuse_others(
                values, values.is_in(["true", "false", "yes", "no", "1", "0"]), "true or false"
            )
        return exp.paren(node.isin("true", "yes", "1"))

    def _refuse_others(self, values: pl.Series, good: pl.Series, kind: str) -> None:
        if not good.all():
            value = values.filter(~good)[0][:60]
            raise SettingError(
                f"`{self._text}` needs {kind}, and met {value!r}. Compare with text in 'single quotes', "
                "or make such values null with NULLIF or TRY_CAST"
            )


def _call(name: str, *arguments: Node) -> Node:
    return exp.Anonymous(this=name, expressions=list(arguments))


def _trimmed(node: Node) -> Node:
    return _call("NULLIF", _call("TRIM", exp.cast(node, "TEXT")), exp.Literal.string(""))
