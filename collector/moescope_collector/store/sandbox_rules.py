"""What raw SQL may say.

The rules read a statement as ClickHouse's parser printed it back, and that same text is what runs. It is one
statement with no comments and one way to quote, so every name in it is in plain sight. EXPLAIN AST would not
do: it leaves out the function of an APPLY, and hides the arguments of a parameterised view.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

from moescope_collector.errors import SqlRefusedError


def _names(text: str) -> frozenset[str]:
    return frozenset(text.lower().split())


# Of system.functions. Any other, such as Dictionary, AI, Introspection or a future one, is refused.
CATEGORIES = frozenset(
    {
        *("Aggregate", "Arithmetic", "Arrays", "Bit", "Bitmap", "Comparison", "Conditional"),
        *("Dates and Times", "Distance", "Encoding", "Hash", "IP Address", "JSON", "Logical", "Map"),
        *("Mathematical", "Null", "Random Number", "Rounding", "String", "String Replacement"),
        *("String Search", "String Splitting", "Time Series", "Tuple", "Type Conversion", "URL", "UUID"),
        "Window Functions",
    }
)
OTHER_FUNCTIONS = _names(
    """_CAST bar byteSize caseWithExpression countDigits currentDatabase currentUser
    defaultValueOfArgumentType digits finalizeAggregation formatReadableDecimalSize formatReadableQuantity
    formatReadableSize formatReadableTimeDelta getSubcolumn identity ignore initializeAggregation isConstant
    materialize neighbor parseReadableSize parseTimeDelta revision rowNumberInAllBlocks runningAccumulate
    runningDifference sleep sleepEachRow throwIf toColumnTypeName toTypeName transform
    uptime variantElement variantType version visibleWidth"""
)
FORMAT_FUNCTIONS = _names("formatRow formatRowNoNewline")  # conversions, but they take any output format
TABLE_FUNCTIONS = _names("generate_series generateSeries numbers numbers_mt view viewExplain zeros zeros_mt")
SYSTEM_TABLES = _names(
    """columns data_type_families databases formats functions numbers numbers_mt one parts parts_columns
    table_functions tables time_zones zeros"""
)
# By the start of the name. Template, Protobuf, CapnProto and AvroConfluent, say, look for a schema.
FORMATS = re.compile(
    r"(arrow|bson|csv|customseparated|json|lineasstring|markdown|msgpack|native|ndjson|npy|null|orc|parquet"
    r"|pretty|prometheus|raw|rowbinary|sqlinsert|tabseparated|tskv|tsv|values|vertical|xml)\w*|avro|md",
    re.IGNORECASE | re.ASCII,
)
STATEMENTS = re.compile(
    r"(EXPLAIN (AST |SYNTAX |QUERY TREE |PLAN |PIPELINE |ESTIMATE |ANALYZE )?(\w+ = \w+,? )*)?"
    r"\(*(SELECT|WITH) |DESCRIBE TABLE |EXISTS (TABLE|VIEW) "
    r"|SHOW (CREATE (TABLE|VIEW)|(FULL )?(TABLES|COLUMNS)|DATABASES|FUNCTIONS|INDEXES)\b"
)
TOKEN = re.compile(
    r"(?P<token>'(?:[^'\\]|\\.)*'|`(?:[^`\\]|\\.)*`|\w+"  # a string, a quoted name or a word
    r"|(?!--|/\*|//)[-+*/%=<>!.,:^()\[\]])| |(?P<odd>.)",  # a sign that starts no comment
    re.ASCII | re.DOTALL,
)


@dataclass(frozen=True)
class Forbidden:
    """In lower case, every function that this ClickHouse has and the lists above do not allow."""

    functions: frozenset[str]
    table_functions: frozenset[str]

    @classmethod
    def among(cls, functions: Iterable[tuple[str, str, str]]) -> Self:
        """From each one's name, the name that it is an alias of, and its category."""
        rows = [(name.lower(), alias_to.lower(), category) for name, alias_to, category in functions]
        allowed = {name for name, _, category in rows if category in CATEGORIES}
        allowed = (allowed | OTHER_FUNCTIONS) - FORMAT_FUNCTIONS
        scalars = {name for name, target, kind in rows if kind != "Table" and (target or name) not in allowed}
        tables = {name for name, _, kind in rows if kind == "Table"}
        return cls(frozenset(scalars - allowed), frozenset(tables - TABLE_FUNCTIONS))


def checked(
    text: str, output_format: str, other_databases: Iterable[str], forbidden: Forbidden
) -> tuple[str, str]:
    """The text to run, and its format. A FORMAT clause of its own wins."""
    if not STATEMENTS.match(text):
        raise SqlRefusedError(
            "SQL is read-only: give one SELECT, DESCRIBE, EXISTS, EXPLAIN of a SELECT, or SHOW of "
            "TABLES, COLUMNS, INDEXES, CREATE TABLE, DATABASES or FUNCTIONS."
        )
    tokens = list(_tokens(text))
    if tokens[-2:-1] == ["FORMAT"]:
        text, output_format = text.removesuffix(f" FORMAT {tokens[-1]}"), tokens[-1].strip("`")
        del tokens[-2:]
    if not FORMATS.fullmatch(output_format):
        raise SqlRefusedError(
            f"{output_format} is not an output format that SQL may use. Try JSONEachRow, CSV or Parquet."
        )
    databases = {name.lower() for name in other_databases}
    for refusal in (*_clauses(tokens), *_functions(tokens, forbidden), *_tables(tokens, databases)):
        raise SqlRefusedError(f"SQL may not use {refusal}.")
    return text, output_format


def _tokens(text: str) -> Iterator[str]:
    for match in TOKEN.finditer(text):
        if match["odd"]:  # ClickHouse might split what follows otherwise than we do
            raise SqlRefusedError(f"SQL may not use {match['odd']!r} outside quotes.")
        if match["token"]:
            yield match["token"]


def _name(token: str) -> str:
    return token.strip("`").lower()


def _clauses(tokens: list[str]) -> Iterator[str]:
    for first, second in pairwise(token.upper() for token in tokens):
        if first == "INTO":
            yield f"INTO {second}"
        elif second == "SETTINGS":
            yield "a SETTINGS clause"
        elif (first, second) == ("PARALLEL", "WITH"):
            yield "several statements in one"
    # ClickHouse pastes the parts of a SHOW into a SELECT of its own making.
    if tokens[0] == "SHOW" and any("'" in token[1:-1] or token[1:-1].endswith("\\") for token in tokens):
        yield "a quote inside a name or pattern of SHOW"


def _functions(tokens: list[str], forbidden: Forbidden) -> Iterator[str]:
    for index, token in enumerate(tokens):
        name, following = _name(token), tokens[index + 1 : index + 4]
        if name in forbidden.functions:  # anywhere, since `APPLY file` and `arrayMap(file, a)` call it too
            yield f"the function {token.strip('`')}"
        elif (
            name in forbidden.table_functions and following[:1] == ["("] and not _is_template(following, name)
        ):
            yield f"the table function {token.strip('`')}"


def _is_template(call: list[str], name: str) -> bool:
    """`format('{}', x)` is no table function, whose first argument is a format's name and has no braces."""
    return name == "format" and call[2:] == [","] and call[1][0] == "'" and "{" in call[1]


def _tables(tokens: list[str], other_databases: set[str]) -> Iterator[str]:
    """Embedded ClickHouse takes a table of its `default` database for the name of a file."""
    prefixes = tuple(f"{database}." for database in other_databases)  # all in one pair of backquotes
    for index, token in enumerate(tokens):
        name, following = _name(token), tokens[index + 1 : index + 3]
        is_database = following[:1] == ["."] or (tokens[0], tokens[index - 1]) == ("SHOW", "FROM")
        if name == "system":
            if following[:1] == ["."] and _name(following[-1]) not in SYSTEM_TABLES:
                yield f"the table system.{following[-1]}"
        elif (is_database and name in other_databases) or name.startswith(prefixes):
            yield f"the database {token}"
        elif token[0] == "`" and "\\" in name and following[:1] in (["."], ["("]):
            yield f"escapes in the name {token}"
