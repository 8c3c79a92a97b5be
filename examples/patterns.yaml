# Five common Airflow DAG structures as Stagger jobs. Tasks need only a shell, coreutils, awk and sed.
#
#   stagger trigger patterns.branch --wait    # likewise patterns.cluster, patterns.map_reduce, patterns.report
#   stagger backfill patterns.staging --from 2026-01-01 --to 2026-01-03 --downstream --wait
defaults:
  tags: patterns
  timeout: 1m

jobs:
  # 1. Nested branches (@task.branch). A task writes an output, and each branch tests it with `if`.
  patterns.branch:
    params:
      changed_row_count: { type: integer, default: 40, description: "0 selects no load, and 1000 or more a full load." }
    tasks:
      detect: |
        if [ "$STAGGER_PARAM_CHANGED_ROW_COUNT" -gt 0 ]; then changed=true; else changed=false; fi
        echo "changed=$changed" > "$STAGGER_OUTPUT"
      record_unchanged: { run: echo "no rows changed", needs: detect, if: { detect.changed: false } }
      plan:
        needs: detect
        if: { detect.changed: true }
        run: |
          if [ "$STAGGER_PARAM_CHANGED_ROW_COUNT" -ge 1000 ]; then mode=full; else mode=delta; fi
          echo "mode=$mode" > "$STAGGER_OUTPUT"
      load_full: { run: echo "replacing the table", needs: plan, if: { plan.mode: full } }
      load_delta: { run: echo "merging the changed rows", needs: plan, if: { plan.mode: delta } }
      # A task without `run` is a join. This one is skipped if both of its branches are skipped.
      loaded: { needs: [load_full, load_delta], when: none_failed_min_one_success }
      publish: { run: echo "published", needs: [loaded, record_unchanged], when: none_failed_min_one_success }

  # 2. Setup and teardown. A directory simulates the cluster.
  # With `--param fail=true`, delete_cluster still runs. A rerun with `--param fail=false` repeats create_cluster,
  # and also stage, which is idempotent and whose file was deleted with the cluster.
  patterns.cluster:
    same_worker: true
    run_timeout: 10m
    params:
      fail: { type: boolean, default: false, description: Makes the task aggregate fail. }
    tasks:
      create_cluster: mkdir -p "$STAGGER_RUN_DIR/cluster"
      stage: { run: seq 100 > "$STAGGER_RUN_DIR/cluster/input.txt", needs: create_cluster, idempotent: true }
      aggregate:
        needs: stage
        run: |
          if [ "$STAGGER_PARAM_FAIL" = true ]; then echo "parameter fail is true" >&2; exit 1; fi
          awk '{ sum += $1 } END { print sum }' "$STAGGER_RUN_DIR/cluster/input.txt" > "$STAGGER_RUN_DIR/cluster/sum.txt"
      delete_cluster:
        needs: aggregate
        when: teardown
        setup: create_cluster
        run: rm -rf "$STAGGER_RUN_DIR/cluster"

  # 3. Dynamic mapping over objects (expand_kwargs), followed by a reduce.
  patterns.map_reduce:
    tasks:
      list: |
        echo '{"partition": [{"table": "orders", "row_count": 120}, {"table": "refunds", "row_count": 7}]}' > "$STAGGER_OUTPUT"
      copy:
        for_each: list.partition
        # STAGGER_ITEM is compact JSON. Use a JSON parser such as jq for real data.
        run: |
          row_count=$(echo "$STAGGER_ITEM" | sed 's/.*"row_count":\([0-9]*\).*/\1/')
          seq "$row_count" > "$STAGGER_TMPDIR/rows.txt"
          echo "row_count=$(wc -l < "$STAGGER_TMPDIR/rows.txt")" > "$STAGGER_OUTPUT"
      sum:
        needs: copy
        # The variable has one line for each item.
        run: echo "$STAGGER_OUTPUT_COPY_ROW_COUNT" | awk '{ sum += $1 } END { print "row_count=" sum }' > "$STAGGER_OUTPUT"

  # 4. A sensor, a cross-job dependency (ExternalTaskSensor) and depends_on_past.
  patterns.staging:
    schedule: "@daily"
    same_worker: true
    tasks:
      # Exit code 75 means "not ready". The first poll creates the file that the second poll finds.
      wait_for_export:
        poll: 1s
        run: test -e "$STAGGER_RUN_DIR/ready" || { touch "$STAGGER_RUN_DIR/ready"; exit 75; }
      extract: { run: echo "extracting $STAGGER_DATE", needs: wait_for_export }
  # A backfill of this job waits for the same dates of patterns.staging, so backfill that job first.
  patterns.dimensions:
    schedule: "@daily"
    max_active_runs: 3
    tasks:
      staged: { after: { job: patterns.staging/extract, timeout: 6h } }
      # Each task processes dates in order, independently of the other task.
      customers: { run: echo "merging customers of $STAGGER_DATE", needs: staged, after: previous_task }
      products: { run: echo "merging products of $STAGGER_DATE", needs: staged, after: previous_task }

  # 5. Task groups, typed parameters, local files and a short circuit (@task.short_circuit).
  patterns.report:
    same_worker: true
    params:
      min_amount: { type: integer, default: 50, description: A value above 100 skips the group render. }
      format: { default: both, choices: [csv, text, both] }
    tasks:
      download: { group: prepare, run: seq 10 10 100 > "$STAGGER_RUN_DIR/amounts.txt" }
      filter:
        group: prepare
        needs: download
        skip_exit_codes: 99
        run: |
          cd "$STAGGER_RUN_DIR"
          awk -v min="$STAGGER_PARAM_MIN_AMOUNT" '$1 >= min' amounts.txt > selected.txt
          test -s selected.txt || exit 99
      render_csv:
        group: render
        needs: filter
        if: { params.format: [csv, both] }
        run: awk '{ print NR "," $1 }' "$STAGGER_RUN_DIR/selected.txt" > "$STAGGER_RUN_DIR/report.csv"
      render_text:
        group: render
        needs: filter
        if: { params.format: [text, both] }
        run: sed 's/^/amount /' "$STAGGER_RUN_DIR/selected.txt" > "$STAGGER_RUN_DIR/report.txt"
      # With `none_failed`, this task would also run after the short circuit.
      deliver:
        needs: [render_csv, render_text]
        when: none_failed_min_one_success
        run: cat "$STAGGER_RUN_DIR"/report.*
