pools:
  db: { slots: 3 }
defaults: { end: 2026-12-31, backoff: 0s, overlap: allow }
jobs:
  sales.daily:
    schedule: 30 2 * * *
    timezone: Europe/Berlin
    params: { region: eu, limit: "10" }
    tasks:
      extract: { run: 'echo rows=$((1${STAGGER_DATE##*-} % 7)) > $STAGGER_OUTPUT', pool: db }
      load: { needs: [extract], for_each: [eu, us, Zürich], run: 'test $STAGGER_ITEM${STAGGER_DATE##*-} != us28' }
  sales.weekly: { schedule: 0 6 * * 1, run: sleep 0.02, deadline: 90m }
  ops.hourly:
    schedule: 15 */5 * * *
    pool: db
    retries: 1
    run: 'case $STAGGER_SCHEDULED_AT in *T05*) echo "Error: disk 95% full" >&2; exit 3;; esac'
  ops.published: { schedule: 0 0 1 * * }
  adhoc: { run: 'true' }
