# yaml-language-server: $schema=stagger.schema.json
# `stagger check` finds mistakes in this file, and `stagger up` runs it and applies each edit.

defaults:
  timezone: UTC

pools:
  warehouse: { slots: 4 }     # however many tasks are due, at most four use it at once

jobs:
  demo.hello:                 # the part before the dot is the team
    schedule: "*/10 * * * * *"  # six fields put seconds first
    run: echo "hello from $STAGGER_LAUNCH"

  demo.nightly:               # try it now: stagger trigger demo.nightly --wait
    schedule: "@daily"
    spread: 2h                # launches at its own, stable time within two hours of midnight
    tasks:
      extract:
        run: echo "extracting $STAGGER_ITEM for $STAGGER_DATE"
        for_each: [eu, us]
        pool: warehouse
        retries: 3
      load:
        run: echo "loading $STAGGER_DATE"
        needs: extract
