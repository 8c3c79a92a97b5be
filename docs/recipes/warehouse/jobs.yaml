pools:
  warehouse: { slots: 4 }

defaults:
  timezone: Europe/Berlin
  pool: warehouse
  idempotent: true   # each step replaces its own file

jobs:
  # Another team's. It has its consumer's schedule, since `after` pairs scheduled times.
  crm.customers:
    schedule: "@daily"
    tasks:
      export: ./etl.sh customers
      mail: { run: echo mailed, needs: export, pool: none }

  web.clicks:
    schedule: "@hourly"
    run: ./etl.sh hour

  sales.daily:
    schedule: "@daily"
    tasks:
      arrived: { run: test -e data/in/$STAGGER_DATE || exit 75, poll: 1s, timeout: 6h, pool: none }
      orders: { run: ./etl.sh orders, needs: arrived, after: crm.customers/export }
      clicks: { run: ./etl.sh clicks, after: web.clicks }

  # Yesterday's total plus the day's orders. With `start`, `previous` lets no day be left out.
  sales.total:
    schedule: "@daily"
    start: 2026-12-02   # when the first day, 1 December, ends
    after: [sales.daily/orders, previous]
    run: ./etl.sh total
