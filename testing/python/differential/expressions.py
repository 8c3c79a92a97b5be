"""Generates seeded, well-typed SQL expressions."""

import random
import re

LITERALS = {
    "integer": ["0", "1", "2", "3", "7", "(-1)", "(-5)", "10", "60", "365"],
    "numeric": ["0.0", "0.1", "0.5", "1.005", "2.5", "(-1.5)", "3.14159", "100.0", "1e3"],
    "double": ["0::float8", "0.5::float8", "2.5::float8", "(-3.5)::float8", "1234.125::float8"],
    "text": ["''", "'a'", "'sales.load'", "' Zürich '", "'a_b%c'", "'AB cd'"],
    "boolean": ["true", "false"],
    "date": ["DATE '2024-02-29'", "DATE '2026-01-31'", "DATE '2026-03-29'", "DATE '1999-12-31'"],
    "time": ["TIME '00:00'", "TIME '02:30:15.5'", "TIME '23:59:59'"],
    "timestamp": [
        "TIMESTAMP '2026-03-29 02:30'",
        "TIMESTAMP '2026-10-25 02:30:00'",
        "TIMESTAMP '2024-02-29 23:59:59.5'",
    ],
    "timestamptz": [
        "TIMESTAMPTZ '2026-03-08 07:30Z'",
        "TIMESTAMPTZ '2026-11-01 01:30-05'",
        "TIMESTAMPTZ '2025-12-31 23:59:59.999999+00'",
    ],
    "interval": [
        "INTERVAL '0'",
        "INTERVAL '1 day'",
        "INTERVAL '24 hours'",
        "INTERVAL '36 hours'",
        "INTERVAL '1 month'",
        "INTERVAL '-90 minutes'",
        "INTERVAL '1 year 2 days 03:04:05.5'",
        "INTERVAL '1.5 weeks'",
    ],
}
SQL_TYPES = {"integer": "int", "double": "float8"}
CONSTANTS = {
    "zone": ["'UTC'", "'Europe/Berlin'", "'America/New_York'", "'Asia/Kolkata'"],
    "unit": ["'second'", "'hour'", "'day'", "'month'", "'quarter'", "'year'"],
    "field": ["year", "month", "day", "hour", "minute", "second", "epoch"],
    "calendar": ["dow", "isodow", "doy", "week", "isoyear", "quarter"],
    "format": ["'YYYY-MM-DD HH24:MI:SS.MS'", "'Dy, FMDD Mon YY'", "'IYYY-IW Q HH12 am'"],
    "comparison": ["=", "<>", "<", ">=", "IS DISTINCT FROM"],
    "digits": ["0", "1", "2"],
}
# `{name}` is a placeholder for an expression of type `name`, or for a value from `CONSTANTS[name]`.
TEMPLATES = {
    "integer": [
        "{integer} + {integer}",
        "{integer} - {integer}",
        "{integer} * {integer}",
        "{integer} / {integer}",
        "{integer} % {integer}",
        "abs({integer})",
        "{numeric}::int",
        "{double}::int",
        "{boolean}::int",
        "length({text})",
        "strpos({text}, {text})",
        "{date} - {date}",
    ],
    "numeric": [
        "{numeric} + {integer}",
        "{numeric} - {numeric}",
        "{numeric} * {numeric}",
        "round({integer} / {numeric}, 4)",
        "round({numeric} / {numeric}, 6)",
        "round({numeric})",
        "round({numeric}, {digits})",
        "trunc({numeric}, {digits})",
        "floor({numeric})",
        "ceil({numeric})",
        "{integer}::numeric",
        "{double}::numeric",
        "extract({field} FROM {timestamptz})",
        "extract({calendar} FROM {timestamp})",
        "extract({field} FROM {interval})",
    ],
    "double": [
        "{double} + {numeric}",
        "{double} * {integer}",
        "{double} / {double}",
        "round({double})",
        "floor({double})",
        "sqrt({double})",
        "{numeric}::float8",
    ],
    "text": [
        "{text} || {text}",
        "{text} || {integer}",
        "concat({text}, {boolean}, {date})",
        "upper({text})",
        "initcap({text})",
        "trim({text})",
        "left({text}, {integer})",
        "right({text}, {integer})",
        "substr({text}, {integer}, {integer})",
        "lpad({text}, {digits}, {text})",
        "replace({text}, {text}, {text})",
        "split_part({text}, {text}, {integer})",
        "to_char({timestamptz}, {format})",
        "{interval}::text",
        "{timestamptz}::text",
        "{time}::text",
    ],
    "boolean": [
        "{boolean} AND {boolean}",
        "{boolean} OR {boolean}",
        "NOT {boolean}",
        "{text} LIKE {text}",
        "{numeric} {comparison} {integer}",
        "{numeric} {comparison} {double}",
        "{text} {comparison} {text}",
        "{interval} {comparison} {interval}",
        "{date} {comparison} {timestamptz}",
        "{timestamp} {comparison} {timestamptz}",
        "{interval} BETWEEN {interval} AND {interval}",
        "{integer} NOT IN ({integer}, {integer})",
    ],
    "date": ["{date} + {integer}", "{date} - {integer}", "{timestamptz}::date", "{timestamp}::date"],
    "time": ["{time} + {interval}", "{timestamp}::time"],
    "timestamp": [
        "{date} + {interval}",
        "{date} + {time}",
        "{timestamp} - {interval}",
        "{timestamptz} AT TIME ZONE {zone}",
        "date_trunc({unit}, {timestamp})",
    ],
    "timestamptz": [
        "{timestamptz} + {interval}",
        "{timestamp} AT TIME ZONE {zone}",
        "date_trunc({unit}, {timestamptz})",
        "date_trunc({unit}, {timestamptz}, {zone})",
        "{date}::timestamptz",
    ],
    "interval": [
        "{interval} + {interval}",
        "{interval} - {interval}",
        "-{interval}",
        "{interval} * {integer}",
        "{interval} / {double}",
        "{timestamptz} - {timestamptz}",
        "{time} - {time}",
        "age({timestamp}, {timestamp})",
        "justify_interval({interval})",
    ],
}
# `{same}` is a placeholder for an expression of the result type.
GENERIC_TEMPLATES = [
    "coalesce({same}, {same})",
    "nullif({same}, {same})",
    "greatest({same}, {same})",
    "CASE WHEN {boolean} THEN {same} ELSE {same} END",
]
NULL_PROBABILITY = 0.05
GENERIC_PROBABILITY = 0.15
MAX_DEPTH = 3


def generate_expression(generator: random.Random, type_name: str, depth: int) -> str:
    if type_name in CONSTANTS:
        return generator.choice(CONSTANTS[type_name])
    if generator.random() < NULL_PROBABILITY:
        return f"NULL::{SQL_TYPES.get(type_name, type_name)}"
    if depth <= 0:
        return generator.choice(LITERALS[type_name])

    def generate_operand(match: re.Match[str]) -> str:
        operand_type = type_name if match[1] == "same" else match[1]
        return generate_expression(generator, operand_type, generator.randrange(depth))

    templates = GENERIC_TEMPLATES if generator.random() < GENERIC_PROBABILITY else TEMPLATES[type_name]
    return "(" + re.sub(r"\{(\w+)\}", generate_operand, generator.choice(templates)) + ")"


def generate_queries(seed: int, query_count: int) -> list[str]:
    generator = random.Random(seed)
    type_names = generator.choices(list(TEMPLATES), [len(templates) for templates in TEMPLATES.values()], k=query_count)
    return [f"SELECT {generate_expression(generator, name, MAX_DEPTH)} AS value" for name in type_names]
