# `stagger up examples` runs these, and applies each change as you save it.
jobs:
  # Six fields put seconds first.
  demo.hello:
    schedule: "*/2 * * * * *"
    run: echo "hello from $STAGGER_LAUNCH"
    catchup: none

  # Both are scheduled every ten seconds, and each launches at its own offset.
  demo.export-eu: &export
    schedule: "*/10 * * * * *"
    spread: auto
    run: [./export.sh, $(STAGGER_INTERVAL_START), $(STAGGER_INTERVAL_END)]
    env: { REGION: eu }
    catchup: latest
    timeout: 1m
  demo.export-us:
    <<: *export
    env: { REGION: us }

  # `?` is hashed from the job's name: once a day, at a stable time between 01:00 and 04:59.
  demo.cleanup:
    schedule: "? ?(1-4) * * *"
    timezone: Europe/Berlin
    run: echo "cleaning up after $STAGGER_DATE"
    idempotent: true

  # No schedule, so it waits for `stagger trigger demo.report --wait`.
  demo.report:
    run: echo "report for $STAGGER_DATE"
