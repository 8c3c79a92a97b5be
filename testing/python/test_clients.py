"""Queries a running server with Python data clients. Invoked by the Rust test that starts the server."""

import json
import os
import pathlib
import threading
import time
import unittest
import urllib.request
from datetime import UTC, datetime, timedelta

import duckdb
import duckdb_extension_postgres_scanner
import pandas as pd
import polars as pl
import psycopg
import pyarrow as pa
import pyarrow.dataset
import sqlalchemy

DATABASE_URL = os.environ["DATABASE"]
HISTORY_DIRECTORY = pathlib.Path(os.environ["HISTORY"])
EXPECTED_JOBS = ["ops.gc", "sales.load"]


class PsycopgTest(unittest.TestCase):
    def setUp(self):
        self.connection = self.enterContext(psycopg.connect(DATABASE_URL))

    def fetch_row(self, *arguments, **options):
        return self.connection.execute(*arguments, **options).fetchone()

    def test_decodes_column_types_in_text_and_binary_formats(self):
        query = "SELECT job, exit_code, is_retry, cpu_seconds, finished_at, item FROM attempts ORDER BY job"
        for binary in (False, True):
            job, exit_code, is_retry, cpu_seconds, finished_at, item = self.fetch_row(query, binary=binary)
            self.assertEqual((job, exit_code, is_retry, item), ("ops.gc", 0, False, None))
            self.assertIsInstance(cpu_seconds, float)
            self.assertLess(abs(datetime.now(UTC) - finished_at), timedelta(minutes=30))

    def test_binds_parameters_without_sql_injection(self):
        query = 'SELECT count(*) FROM runs WHERE job = %s AND queued_at > %s AND "try" = %s'
        yesterday = datetime.now(UTC) - timedelta(days=1)
        for prepare in (False, True, True):
            self.assertEqual(self.fetch_row(query, ("ops.gc", yesterday, 1), prepare=prepare), (1,))
        self.assertEqual(self.fetch_row(query, ("x' OR true --", yesterday, 1)), (0,))
        self.assertEqual(self.fetch_row("SELECT %s, %s::int + 1", ("a", 1)), ("a", 2))
        coerced_query = 'SELECT count(*) FROM runs WHERE "try" > %s AND queued_at > now() - %s'
        self.assertEqual(self.fetch_row(coerced_query, (0.5, timedelta(days=1))), (2,))

    def test_connection_remains_usable_after_query_error(self):
        for invalid_query in ("SELEC 1", "SELECT * FROM missing_table", "DELETE FROM jobs"):
            with self.assertRaises(psycopg.Error):
                self.fetch_row(invalid_query)
            self.connection.rollback()
            self.assertEqual(self.fetch_row("SELECT count(*) FROM jobs"), (2,))

    def test_streams_large_result(self):
        rows = self.connection.cursor().stream("SELECT value FROM range(200000)")
        self.assertEqual(sum(value for (value,) in rows), sum(range(200000)))

    def test_cancels_query_while_streaming_rows(self):
        self.connection.autocommit = True
        rows = self.connection.cursor().stream("SELECT value FROM range(1000000000000)")
        next(rows)
        self.connection.cancel()
        with self.assertRaisesRegex(psycopg.errors.QueryCanceled, "user request"):
            for _ in rows:
                pass
        self.assertEqual(self.fetch_row("SELECT 1"), (1,))

    def test_named_cursor_returns_each_row_once(self):
        query = "SELECT value, 'x' AS text FROM range(300000) WHERE value >= %s"
        for binary in (False, True):
            with self.connection.cursor("Rows", binary=binary) as cursor:
                cursor.itersize = 50000
                cursor.execute(query, (10,))
                self.assertEqual([column.name for column in cursor.description], ["value", "text"])
                rows = [cursor.fetchone(), *cursor.fetchmany(2), *cursor]
                self.assertEqual(sorted(rows), [(value, "x") for value in range(10, 300000)])
                self.assertEqual(cursor.fetchall(), [])

    def test_unread_cursors_do_not_block_other_queries(self):
        for index in range(4):
            cursor = self.enterContext(self.connection.cursor(f"unread_{index}"))
            self.assertEqual(cursor.execute("SELECT 1 FROM range(1000000000000)").fetchone(), (1,))
        self.assertEqual(self.fetch_row("SELECT count(*) FROM jobs"), (2,))
        self.connection.execute("SET statement_timeout = '1s'; DECLARE fifth CURSOR FOR SELECT 1")
        with self.assertRaisesRegex(psycopg.errors.ProgramLimitExceeded, "4 other cursors"):
            self.fetch_row("FETCH ALL FROM fifth")

    def test_commit_closes_all_but_holdable_cursors(self):
        self.connection.execute("DECLARE plain CURSOR FOR SELECT 1; DECLARE holdable CURSOR WITH HOLD FOR SELECT 2")
        self.connection.commit()
        self.assertEqual(self.fetch_row("FETCH NEXT FROM holdable"), (2,))
        with self.assertRaises(psycopg.errors.InvalidCursorName):
            self.fetch_row("FETCH NEXT FROM plain")

    def test_closes_cursor_after_fetch_error(self):
        self.connection.execute("DECLARE failing CURSOR FOR SELECT 1 / (value - 500000) FROM range(600000)")
        with self.assertRaisesRegex(psycopg.errors.DivisionByZero, "by zero"):
            self.fetch_row("FETCH ALL FROM failing")
        with self.assertRaises(psycopg.errors.InvalidCursorName):
            self.fetch_row("FETCH ALL FROM failing")

    def test_savepoint_rollback_leaves_transaction_open(self):
        with self.connection.transaction():
            with self.assertRaises(psycopg.Error), self.connection.transaction():
                self.fetch_row("SELECT * FROM missing_table")
            self.assertEqual(self.connection.info.transaction_status, psycopg.pq.TransactionStatus.INTRANS)

    def test_applies_or_rejects_connection_options(self):
        with psycopg.connect(DATABASE_URL, options="-c statement_timeout=5s -c TimeZone=UTC") as connection:
            self.assertEqual(connection.execute("SHOW statement_timeout").fetchone(), ("5s",))
        with self.assertRaisesRegex(psycopg.OperationalError, "always UTC"):
            psycopg.connect(DATABASE_URL, options="-c TimeZone=Asia/Tokyo")

    def test_cancels_running_query(self):
        stop_event = threading.Event()

        def cancel_repeatedly():
            while not stop_event.is_set():
                time.sleep(0.2)
                self.connection.cancel()

        cancel_thread = threading.Thread(target=cancel_repeatedly)
        self.connection.autocommit = True
        cancel_thread.start()
        try:
            with self.assertRaisesRegex(psycopg.errors.QueryCanceled, "cancel"):
                self.fetch_row("SELECT count(*) FROM range(1000000000000) WHERE value % 7 = 1")
        finally:
            stop_event.set()
            cancel_thread.join()


class DataFrameClientTest(unittest.TestCase):
    def test_pandas_reads_through_sqlalchemy(self):
        engine = sqlalchemy.create_engine(DATABASE_URL.replace("postgresql:", "postgresql+psycopg:"))
        self.addCleanup(engine.dispose)
        frame = pd.read_sql_query("SELECT job, started_at FROM runs ORDER BY job", engine)
        self.assertEqual(list(frame.job), EXPECTED_JOBS)
        self.assertEqual(str(frame.started_at.dt.tz), "UTC")
        self.assertEqual(pd.read_sql("SELECT sum(launches) AS n FROM launch_rate", engine).n[0], 2)

    def test_sqlalchemy_reflects_every_table(self):
        engine = sqlalchemy.create_engine(DATABASE_URL.replace("postgresql:", "postgresql+psycopg:"))
        self.addCleanup(engine.dispose)
        metadata = sqlalchemy.MetaData()
        metadata.reflect(engine, views=True)
        self.assertLessEqual({"attempts", "runs", "spikes"}, set(metadata.tables))
        queued_at = metadata.tables["runs"].columns["queued_at"]
        self.assertTrue(queued_at.type.timezone)
        self.assertTrue(queued_at.comment and metadata.tables["runs"].comment)
        self.assertFalse(sqlalchemy.inspect(engine).has_table("missing_table"))
        frame = pd.read_sql_table("runs", engine)
        self.assertEqual(sorted(frame.job), EXPECTED_JOBS)
        self.assertEqual(str(frame.started_at.dt.tz), "UTC")

    def test_polars_reads_with_connectorx_and_adbc(self):
        query = "SELECT job, exit_code, is_retry, cpu_seconds, finished_at, item FROM attempts ORDER BY job"
        with psycopg.connect(DATABASE_URL) as connection:
            expected = connection.execute(query).fetchall()
        for engine in ("connectorx", "adbc"):
            self.assertEqual(pl.read_database_uri(query, DATABASE_URL, engine=engine).rows(), expected, engine)

    def test_duckdb_attaches_database(self):
        connection = self.enterContext(duckdb.connect(config={"autoinstall_known_extensions": False}))
        (extension,) = pathlib.Path(duckdb_extension_postgres_scanner.__path__[0]).rglob("*.duckdb_extension")
        connection.load_extension(str(extension))
        connection.execute(f"ATTACH '{DATABASE_URL}' AS stagger (TYPE postgres, READ_ONLY)")
        self.assertIn(("spikes",), connection.sql("SELECT name FROM (SHOW ALL TABLES)").fetchall())
        self.assertEqual(connection.sql("SELECT count(*) FROM stagger.runs").fetchall(), [(2,)])
        query = "SELECT job, try FROM stagger.runs WHERE job >= 's' AND queued_at > '2020-01-01'"
        self.assertEqual(connection.sql(query).fetchall(), [("sales.load", 1)])

    def test_api_streams_arrow_batches(self):
        request = urllib.request.Request(
            os.environ["STAGGER_URL"] + "/api/v1/sql",
            json.dumps({"query": "SELECT job FROM runs, range(100000)", "format": "arrow"}).encode(),
            {"Authorization": "Bearer " + os.environ["STAGGER_TOKEN"]},
        )
        with urllib.request.urlopen(request) as response:
            batches = list(pa.ipc.open_stream(response))
        self.assertGreater(len(batches), 1)
        self.assertEqual(sum(batch.num_rows for batch in batches), 200000)
        self.assertEqual(batches[0].schema.field("job").type, pa.string())

    def test_pyarrow_and_polars_read_history_files(self):
        for table in ("launches", "runs", "tasks", "attempts", "jobs"):
            arrow = pyarrow.dataset.dataset(HISTORY_DIRECTORY / table, format="arrow").to_table()
            arrow.validate(full=True)
            self.assertEqual(sorted(arrow.to_pandas().job), EXPECTED_JOBS)
            polars = pl.read_ipc(HISTORY_DIRECTORY / table / "*.arrow")
            self.assertEqual(sorted(polars["job"]), EXPECTED_JOBS)


if __name__ == "__main__":
    unittest.main()
