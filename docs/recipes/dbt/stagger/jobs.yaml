pools:
  duckdb: 1   # one process at a time may open the file, across jobs and backfills

jobs:
  dbt.nightly:
    schedule: "0 2 * * *"
    dir: ..   # the dbt project, if the worker is in this directory
    run: [dbt, build, --vars, "{day: '$(STAGGER_DATE)'}"]
    env: { DBT_USE_COLORS: "false" }
    pool: duckdb
    idempotent: true
    timeout: 1h
