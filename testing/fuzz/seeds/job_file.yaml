defaults: { timezone: Europe/Berlin, env: { STAGE: prod } }
pools: { db: { slots: 8, rate: 5/s, retry_budget: 20% } }
calendars: { holidays: [2027-12-24] }
---
x-retry: &retry { retries: 3, backoff: { min: 5m, max: 1h } }
jobs:
  sales.nightly:
    <<: *retry
    schedule: ["@daily", 0 12 * * sat]
    spread: 2h
    start: 2027-01-01
    except: holidays
    shift: earlier
    deadline: 6h
    params: { region: eu }
    notify: https://example.com/hook
    tasks:
      list: ./list.sh
      load: { run: [python, load.py], for_each: list.file, pool: db, timeout: 1h30m }
      pod: { kubernetes: { image: etl, resources: { memory: 1Gi } }, needs: load, when: always }
  sales.weekly: { schedule: "@weekly", after: sales.nightly/load, on_message: files.*, run: date }
