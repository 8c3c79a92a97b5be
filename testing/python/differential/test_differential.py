"""Compares query results from Stagger and PostgreSQL over the same rows. Invoked by the Rust test that starts Stagger."""

import json
import math
import os
import pathlib
import re
import shutil
import subprocess
import tempfile
import time
import unittest
import urllib.error
import urllib.request
from datetime import UTC, date, datetime, timedelta
from datetime import time as time_of_day
from decimal import Decimal

import psycopg
from expressions import generate_queries
from psycopg.types.json import Jsonb
from psycopg.types.string import TextLoader

TABLES = ["jobs", "launches", "runs", "tasks", "attempts", "pools", "alerts", "audit"]
VIEWS = ["launch_rate", "spikes", "pool_load"]
MIN_QUERY_COUNT = 300
MIN_SUCCESS_RATE = 0.97
STARTUP_TIMEOUT_SECONDS = 60
COPY_OPTIONS = [
    "",
    "(HEADER, DELIMITER ';', NULL 'NULL')",
    "CSV HEADER",
    "(FORMAT csv, DELIMITER ';', NULL 'NULL', QUOTE '|', ESCAPE '\\')",
    "(FORMAT binary)",
    "WITH BINARY",
]
PARAMETERIZED_QUERIES = [
    ("SELECT count(*) FROM jobs WHERE schedule = ANY (%s)", ["30 2 * * *", 'a,"b', ""]),
    ("SELECT count(*) FROM runs WHERE job <> ALL (%s)", ["adhoc", None]),
    ("SELECT count(*) FROM runs WHERE job = ANY (%s)", []),
    ("SELECT count(*) FROM attempts WHERE exit_code = ANY (%s)", [1, 3]),
    ("SELECT count(*) FROM runs WHERE scheduled_at::date = ANY (%s)", [date(2026, 3, 28), None]),
    ("SELECT * FROM unnest(%s::text[]) x", ["a", 'b,"c']),
    ("SELECT count(*) FROM runs WHERE job = coalesce(%s, job)", None),
    ("SELECT count(*) FROM runs WHERE job <> %s", "{a,b}"),
    ("SELECT count(*) FROM runs WHERE scheduled_at > %s", "2026-03-28 01:00"),
    ("SELECT count(*) FROM runs WHERE scheduled_at::time < %s", time_of_day(3)),
    ("SELECT count(*) FROM runs WHERE params::jsonb @> %s", Jsonb({"region": "us"})),
    ("SELECT count(*) FROM attempts WHERE cpu_seconds < %s", Decimal("0.05")),
    ("SELECT job FROM jobs ORDER BY job LIMIT %s", 2),
    ("SELECT %s AS x UNION ALL SELECT 0.5 ORDER BY x", 2),
    ("SELECT CASE WHEN %s THEN 1 ELSE 0.5 END", False),
    *(("SELECT %s", value) for value in [True, -7, 2**40, 0.25, datetime(2026, 1, 2, tzinfo=UTC), timedelta(hours=1)]),
    *(("SELECT %s", Decimal(text)) for text in ["0", "-0.00005", "1E+5", "12345678901234567890.125"]),
]
# Stagger rejects these queries, because DataFusion's result would differ from PostgreSQL's.
UNSUPPORTED_QUERIES = [
    "SELECT CASE WHEN exit_code = 0 THEN 1 ELSE '2' END FROM attempts",
    "SELECT 1 UNION SELECT '2'",
    "SELECT lag(attempt, 1, 0.5) OVER (ORDER BY attempt) FROM attempts",
    "SELECT job FROM jobs j WHERE EXISTS (SELECT 1 FROM runs r WHERE r.job = j.job OFFSET 1)",
    "SELECT job FROM jobs j WHERE EXISTS (SELECT count(*) FROM runs r WHERE r.job = j.job)",
    "SELECT * FROM runs NATURAL JOIN pools",
    "SELECT to_hex(-1)",
    "SELECT x / 3 FROM (SELECT 1 AS x UNION ALL SELECT 0.5) AS numbers",
    r"SELECT substring('took 123 s' FROM '.*?(\d+)')",
    "SELECT ARRAY[1, 2]::text",
    "SELECT encode('a', 'base64')",
    "SELECT regexp_replace('ab', 'a|ab', '')",
    "SELECT state FROM runs EXCEPT ALL SELECT state FROM tasks",
]


def start_postgres():
    """Starts a server that listens only on a socket in a temporary directory, and returns its connection string."""
    bin_directory = pathlib.Path(os.environ["POSTGRES"]).resolve().parent
    directory = unittest.enterModuleContext(tempfile.TemporaryDirectory())
    # PostgreSQL cannot run as root.
    options = {"cwd": directory, "user": "nobody" if os.geteuid() == 0 else None}
    if options["user"]:
        shutil.chown(directory, options["user"])
    initdb = [bin_directory / "initdb", "--no-sync", "--username=analyst", "--locale=C.UTF-8", "data"]
    subprocess.run(initdb, check=True, capture_output=True, **options)
    settings = ["--listen_addresses=", "--timezone=UTC", "--fsync=off", "--log_min_messages=panic"]
    server = subprocess.Popen([bin_directory / "postgres", "-D", "data", "-k", directory, *settings], **options)
    unittest.addModuleCleanup(server.wait)
    unittest.addModuleCleanup(server.terminate)
    return f"host={directory} user=analyst dbname=postgres"


def open_connection(connection_string):
    deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
    while True:
        try:
            connection = psycopg.connect(connection_string, autocommit=True, prepare_threshold=None)
            break
        except psycopg.OperationalError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)
    # A `timedelta` cannot distinguish a month from 30 days, and Stagger returns JSON as text.
    for type_name in ("interval", "json", "jsonb"):
        connection.adapters.register_loader(type_name, TextLoader)
    return unittest.enterModuleContext(connection)


def setUpModule():
    global stagger, postgres
    stagger, postgres = open_connection(os.environ["DATABASE"]), open_connection(start_postgres())
    for table in TABLES + VIEWS:
        rows = stagger.execute(f"SELECT * FROM {table}")
        columns = ", ".join(f'"{column.name}" {column.type_display}' for column in rows.description)
        postgres.execute(f"CREATE TABLE {table} ({columns})")
        with postgres.cursor().copy(f"COPY {table} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)


def is_number(value):
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)


def is_equal(actual, expected):
    if isinstance(actual, list | tuple) and isinstance(expected, list | tuple):
        return len(actual) == len(expected) and all(map(is_equal, actual, expected))
    if is_number(actual) and is_number(expected):
        # A floating-point sum depends on the summation order, and a quotient has 16 decimal places.
        is_exact = isinstance(expected, int)
        return actual == expected or (not is_exact and math.isclose(actual, expected, rel_tol=1e-12, abs_tol=1e-12))
    return type(actual) is type(expected) and actual == expected


def get_sort_key(row):
    # Adding zero removes the sign of a negative zero.
    return [f"{float(value) + 0:.9e}" if is_number(value) else str(value) for value in row]


def fetch_result(connection, query):
    """Returns the column names and the rows, or the error."""
    try:
        cursor = connection.execute(query)
    except psycopg.Error as error:
        assert not connection.broken, f"{query}: {error}"
        return error
    rows = cursor.fetchall()
    is_ordered = re.search(r" ORDER BY [^()]*$", query)
    return [column.name for column in cursor.description], rows if is_ordered else sorted(rows, key=get_sort_key)


def run_copy_to_stdout(connection, statement):
    """Returns the bytes and the reported row count."""
    with connection.cursor() as cursor:
        with cursor.copy(statement) as copy:
            data = b"".join(copy)
        return data, cursor.rowcount


def count_api_rows(query):
    request = urllib.request.Request(
        os.environ["STAGGER_URL"] + "/api/v1/sql",
        json.dumps({"query": query}).encode(),
        {"Authorization": "Bearer " + os.environ["STAGGER_TOKEN"]},
    )
    try:
        with urllib.request.urlopen(request) as response:
            return len(json.load(response))
    except urllib.error.HTTPError as error:
        error.close()
        return None


class DifferentialTest(unittest.TestCase):
    def compare_queries(self, queries):
        """Fails if Stagger returns a different result, or if its success rate is below `MIN_SUCCESS_RATE`."""
        differences, errors, valid_count = [], [], 0
        for query in queries:
            actual, expected = fetch_result(stagger, query), fetch_result(postgres, query)
            self.assertNotIsInstance(expected, psycopg.errors.SyntaxError, query)
            valid_count += not isinstance(expected, psycopg.Error)
            if isinstance(actual, psycopg.Error):
                if not isinstance(expected, psycopg.Error):
                    errors.append(f"{query}\n    {str(actual)[:300]}")
            elif not is_equal(actual, expected):
                differences.append(f"{query}\n    {describe_difference(actual, expected)}")
        print(f"{valid_count - len(errors)} of {valid_count} valid queries succeeded", *errors, sep="\n")
        if differences:
            self.fail("\n".join(differences))
        self.assertGreaterEqual(valid_count, MIN_QUERY_COUNT)
        self.assertLessEqual(len(errors), valid_count * (1 - MIN_SUCCESS_RATE), "\n".join(errors))

    def test_matches_postgres_on_analyst_queries(self):
        self.compare_queries(read_queries())

    def test_matches_postgres_on_generated_expressions(self):
        seed, query_count = int(os.environ.get("SEED", "1")), int(os.environ.get("EXPRESSION_COUNT", "1000"))
        self.compare_queries(generate_queries(seed, query_count))

    def test_rejects_unsupported_queries(self):
        for query in UNSUPPORTED_QUERIES:
            self.assertNotIsInstance(fetch_result(postgres, query), psycopg.Error, query)
            self.assertIsInstance(fetch_result(stagger, query), psycopg.Error, query)

    def test_binds_text_and_binary_parameters(self):
        for query, value in PARAMETERIZED_QUERIES:
            for placeholder in ("%t", "%s" if isinstance(value, str) else "%b"):
                with self.subTest(query=query, value=value, placeholder=placeholder):
                    arguments = {
                        "query": query.replace("%s", placeholder),
                        "params": [value],
                        "binary": placeholder == "%b",
                    }
                    actual, expected = (
                        connection.execute(**arguments).fetchall() for connection in (stagger, postgres)
                    )
                    self.assertTrue(is_equal(actual, expected), (actual, expected))

    def test_returns_same_sqlstate_as_postgres(self):
        for query in [
            "SELEC 1",
            "SELECT x FROM jobs",
            "SELECT 1 FROM x",
            "SELECT x(1)",
            "SELECT tasks / 0 FROM jobs",
            "SELECT job, count(*) FROM runs",
            "SELECT job::int FROM jobs",
            "SELECT 1 FROM jobs WHERE row_number() OVER () = 1",
        ]:
            self.assertEqual(fetch_result(stagger, query).sqlstate, fetch_result(postgres, query).sqlstate, query)

    def test_copy_returns_same_bytes_as_postgres(self):
        edge_case_values = r"""'', '\.', NULL::text, 'NULL', e'a\tb\\\n\r\b', 'x,"y";', 5::float8, 1e20::float8, -1.50, 0.0, 10000.0, 0.00001, true"""
        queries = [
            "SELECT * FROM attempts ORDER BY launch, try, task, item, attempt",
            f"SELECT {edge_case_values}, DATE '2026-01-02', INTERVAL '36 hours', ARRAY['a b', NULL], 1::int",
            r"SELECT '\.'",
            "SELECT job FROM jobs WHERE false",
        ]
        for options in COPY_OPTIONS:
            for query in queries:
                statement = f"COPY ({query}) TO STDOUT {options}"
                self.assertEqual(
                    run_copy_to_stdout(stagger, statement), run_copy_to_stdout(postgres, statement), statement
                )

    def test_returns_same_row_count_over_http_and_postgres_protocol(self):
        for query in read_queries():
            result = fetch_result(stagger, query)
            self.assertEqual(
                count_api_rows(query), None if isinstance(result, psycopg.Error) else len(result[1]), query
            )


def read_queries():
    lines = pathlib.Path(__file__).with_name("queries.sql").read_text().splitlines()
    return [line for line in lines if line and not line.startswith("--")]


def describe_difference(actual, expected):
    if not isinstance(expected, psycopg.Error):
        (actual_names, actual_rows), (expected_names, expected_rows) = actual, expected
        pairs = [(actual_names, expected_names), (len(actual_rows), len(expected_rows))]
        pairs += zip(actual_rows, expected_rows, strict=False)
        actual, expected = next(pair for pair in pairs if not is_equal(*pair))
    return f"actual: {actual!s:.300}, expected: {expected!s:.300}"


if __name__ == "__main__":
    unittest.main()
