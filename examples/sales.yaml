# A daily load, with made-up orders. Try it:
#   stagger trigger sales.daily --wait
#   stagger backfill sales.daily --from 2026-01-01 --to 2026-01-07 --wait
pools:
  warehouse: { slots: 2, rate: 20/s }

defaults:
  timezone: Europe/Berlin
  dir: sales
  idempotent: true   # each step replaces its own file
  retries: 3
  backoff: 1s
  timeout: 10m

jobs:
  sales.daily:
    schedule: "@daily"
    spread: 2h
    deadline: 6h
    catchup: latest
    params: { orders: 1000 }
    tasks:
      regions: ./etl.sh regions
      extract: { run: ./etl.sh extract, for_each: regions.name, pool: warehouse }
      check: { run: ./etl.sh check, needs: extract }
      load: { run: ./etl.sh load, needs: check, pool: warehouse, slots: 2 }
      report: { run: ./etl.sh report, needs: load }
      tidy: { run: ./etl.sh tidy, needs: load, when: always }
