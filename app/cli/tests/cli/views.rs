//! Tests the SQL views on synthetic histories with known expected results.

use stagger_model::LaunchCause::{Catchup, Schedule, Trigger};
use stagger_model::Placement::{Fixed, Hashed};
use stagger_model::Timestamp;

use crate::history_fixture::HistoryFixture;
use crate::start_standalone_server;

const SECONDS_PER_HOUR: u64 = 3_600;
const HISTORY_SECONDS: u64 = 12 * SECONDS_PER_HOUR;

/// Builds a history with about 12 randomly offset launches per minute, one launch per second of `ops.tick`, and 5% retries.
fn build_baseline_history() -> HistoryFixture {
    let (mut history, mut rng) = (HistoryFixture::from_days_ago(2), fastrand::Rng::with_seed(1));
    (40..HISTORY_SECONDS)
        .for_each(|second| history.add_launch("ops.tick", second, Schedule, Fixed));
    for job in 0..300 {
        let (name, period) = (format!("etl.job{job}"), [900, 1_800, SECONDS_PER_HOUR][job % 3]);
        for second in (rng.u64(40..period)..HISTORY_SECONDS).step_by(period as usize) {
            history.add_launch(&name, second, Schedule, Hashed);
            let is_retry = rng.u8(..20) == 0;
            history.add_attempt(&name, "busy", second..second + 90, |row| row.is_retry = is_retry);
        }
    }
    history
}

#[test]
fn detects_no_spike_storm_or_moire_in_baseline_history() {
    let (environment, _server) = build_baseline_history().start_server("jobs:");
    assert_eq!(
        ["spikes", "retry_storms", "moire"].map(|view| environment.count_rows(view)),
        [0, 0, 0]
    );
    assert_eq!(environment.count_rows("launch_rate"), 720);
    let view_rows =
        environment.query_rows("SELECT minute, launches, fixed FROM launch_rate ORDER BY 1");
    let reference_query = "SELECT date_trunc('minute', launched_at), count(*), count(*) FILTER (WHERE placement = 'fixed') \
        FROM launches GROUP BY 1 ORDER BY 1";
    assert_eq!(view_rows, environment.query_rows(reference_query));
}

#[test]
fn detects_spikes_and_attributes_causes() {
    let mut history = build_baseline_history();
    (0..300).for_each(|job| {
        history.add_launch(&format!("sales.report{job:03}"), 3 * SECONDS_PER_HOUR, Schedule, Fixed)
    });
    (0..200).for_each(|index| {
        history.add_launch("ops.behind", 7 * SECONDS_PER_HOUR + index % 50, Catchup, Hashed)
    });
    (0..50).for_each(|second| {
        history.add_launch("ops.eager", 7 * SECONDS_PER_HOUR + second, Trigger, Fixed)
    });
    let (environment, _server) = history.start_server("jobs:");

    let share_columns = "round(fixed_share * launches), round(catchup_share * launches), round(triggered_share * launches)";
    let rows = environment.query_rows(&format!(
        "SELECT minute, baseline BETWEEN 65 AND 80, {share_columns} FROM spikes ORDER BY 1"
    ));
    let [fixed_spike_minute, catchup_spike_minute] =
        [3, 7].map(|hour| history.get_timestamp(hour * SECONDS_PER_HOUR));
    assert_eq!(
        rows,
        [
            format!("{fixed_spike_minute},true,360.0,0.0,0.0"),
            format!("{catchup_spike_minute},true,60.0,200.0,50.0")
        ]
    );
    let query_spike_column = |column, minute| {
        environment
            .query_rows(&format!("SELECT {column} FROM spikes WHERE minute = '{minute}'"))
            .concat()
    };
    assert!(
        query_spike_column("top_jobs", catchup_spike_minute)
            .starts_with("\"ops.behind (200), ops.eager (50)")
    );
    assert!(
        query_spike_column("top_jobs", fixed_spike_minute)
            .starts_with("\"sales.report000 (1), sales.report001 (1)"),
        "{}",
        query_spike_column("top_jobs", fixed_spike_minute)
    );
    assert!(query_spike_column("top_teams", fixed_spike_minute).starts_with("\"sales (300)"));

    let token =
        environment.build_command("token create analyst --role read --team sales").assert_success();
    let team_output = environment
        .build_command("sql --format csv")
        .with_arg("SELECT launches, baseline, top_teams FROM spikes")
        .with_token(&token)
        .assert_success();
    assert_eq!(team_output, "launches,baseline,top_teams\n300,0,sales (300)");
}

#[test]
fn detects_retry_storm_and_counts_deferred_retries() {
    let mut history = build_baseline_history();
    let (second, deferred_at) =
        (5 * SECONDS_PER_HOUR, Some(history.get_timestamp(5 * SECONDS_PER_HOUR + 30)));
    (0..10).for_each(|job| {
        history.add_attempt(&format!("db.job{job}"), "db", second..second + 1, |_| {})
    });
    (0..25).for_each(|_| {
        history.add_attempt("db.job3", "db", second + 9..second + 10, |row| row.is_retry = true)
    });
    for start_second in (1..=8).map(|minutes| second + 120 * minutes) {
        history.add_attempt("db.job4", "db", start_second..start_second + 1, |row| {
            (row.is_retry, row.deferred_at) = (true, deferred_at)
        });
    }
    let (environment, _server) = history.start_server("jobs:");
    let expected =
        format!("{},db,10,25,8,3.5,2,\"db.job3 (25), db.job4 (8)\"", history.get_timestamp(second));
    assert_eq!(environment.query_rows("SELECT * FROM retry_storms"), [expected]);
}

#[test]
fn detects_moire_pair_with_beat_period_and_next_collision() {
    let mut history = build_baseline_history();
    // The attempts of `c.apart` never overlap those of `a.fast` or `b.slow`.
    for (job, offset, period) in [("a.fast", 0, 1_200), ("b.slow", 0, 1_800), ("c.apart", 300, 600)]
    {
        (offset..HISTORY_SECONDS)
            .step_by(period)
            .for_each(|second| history.add_attempt(job, "lake", second..second + 120, |_| {}));
    }
    let (environment, _server) = history.start_server("jobs:");
    let rows = environment.query_rows("SELECT * FROM moire");
    let (pair, next_collision) = rows[0].rsplit_once(',').unwrap();
    assert_eq!(
        (rows.len(), pair),
        (
            1,
            &*format!(
                "lake,a.fast,b.slow,1200,1800,3600,2,12,{}",
                history.get_timestamp(11 * SECONDS_PER_HOUR)
            )
        )
    );
    let next_collision: Timestamp = next_collision.parse().unwrap();
    assert!(
        next_collision.as_seconds() % 3_600 == 0
            && (next_collision.as_seconds() - stagger_harness::get_current_time().as_seconds())
                .abs()
                <= 3_600,
        "{next_collision}"
    );
}

#[test]
fn pool_load_apportions_attempt_across_minutes() {
    let mut history = HistoryFixture::from_days_ago(1);
    let ready_at = Some(history.get_timestamp(30));
    history.add_attempt("a.wide", "db", 30..150, |row| row.slots = 4);
    history.add_attempt("b.queued", "db", 90..120, |row| row.ready_at = ready_at);
    history.add_attempt("b.elsewhere", "lake", 86_000..86_030, |_| {});
    let (environment, _server) = history.start_server("jobs:");
    let columns = "job, in_use, queued, pool_in_use, pool_queued, pool_peak, pool_slots";
    let rows = environment.query_rows(&format!(
        "SELECT {columns} FROM pool_load WHERE pool = 'db' ORDER BY minute, job"
    ));
    let expected = [
        "a.wide,2.0,0.0,2.0,0.5,4,10",
        "b.queued,0.0,0.5,2.0,0.5,4,10",
        "a.wide,4.0,0.0,4.5,0.5,5,10",
        "b.queued,0.5,0.5,4.5,0.5,5,10",
        "a.wide,2.0,0.0,2.0,0.0,4,10",
    ];
    assert_eq!(rows, expected);
    assert_eq!(
        environment.query_rows(&format!(
            "SELECT {columns} FROM pool_load WHERE minute = '{}' ORDER BY job",
            history.get_timestamp(60)
        )),
        expected[2..4]
    );
    assert_eq!(environment.count_rows("pool_load"), 6);
}

#[test]
fn reports_retry_storm_and_pool_load_of_open_run() {
    let failing_job =
        "{ pool: db, run: 'false', for_each: 40, retries: 3, backoff: { base: 1ms, max: 1ms } }";
    let (environment, _server) = start_standalone_server(&format!(
        "pools: {{ db: {{ slots: 2, breaker: false }} }}\njobs: {{ a: {failing_job} }}"
    ));
    environment.build_command("trigger a").assert_success();
    stagger_harness::wait_until("a retry storm with deferred retries", || {
        environment.count_rows("retry_storms WHERE pool = 'db' AND held_back > 0") > 0
    });
    assert!(
        environment.count_rows("pool_load WHERE job = 'a' AND in_use > 0 AND pool_slots = 2") > 0
    );
    assert_eq!(
        environment.count_rows("attempts WHERE deferred_at IS NOT NULL AND NOT is_retry"),
        0
    );
}

/// The reference query wraps each filter column and sort key in a function call, which prevents use of the index.
#[test]
fn indexed_and_unindexed_queries_return_same_rows() {
    let (history, mut rng) = (build_baseline_history(), fastrand::Rng::with_seed(2));
    let (environment, _server) = history.start_server("jobs: { etl.job7: }");
    environment.build_command("trigger etl.job7").assert_success();
    stagger_harness::wait_until("all launches to be published", || {
        environment.count_rows("launches WHERE sequence IS NULL") == 0
    });
    for _ in 0..25 {
        let (time, job) = (
            history.get_timestamp(rng.u64(..HISTORY_SECONDS)),
            format!("etl.job{}", rng.choice([7, 8, 299, 300]).unwrap()),
        );
        let operator = rng.choice(["<", "<=", "=", ">=", ">"]).unwrap();
        let conditions = [
            ("job", format!("= '{job}'")),
            ("scheduled_at", format!("{operator} '{time}'")),
            ("launched_at", format!("{operator} TIMESTAMP '{time}' + INTERVAL '2 milliseconds'")),
            ("launch", format!("= 'ops.tick@{time}'")),
            ("cause", format!("= '{}'", rng.choice(["schedule", "trigger"]).unwrap())),
        ];
        let selected_conditions = rng.choose_multiple(conditions.iter(), 2);
        let (condition_count, order) =
            (rng.usize(1..=2), rng.choice(["", "DESC", "DESC NULLS LAST"]).unwrap());
        let [indexed_query, unindexed_query] =
            [|name: &str| name.to_string(), |name: &str| format!("make_array({name})[1]")].map(
                |column| {
                    let conditions: Vec<_> = selected_conditions[..condition_count]
                        .iter()
                        .map(|(name, predicate)| format!("{} {predicate}", column(name)))
                        .collect();
                    format!(
                        "SELECT * FROM launches WHERE {} ORDER BY {} {order}, launch LIMIT 30",
                        conditions.join(" AND "),
                        column("planned_at")
                    )
                },
            );
        assert_eq!(
            environment.query_rows(&indexed_query),
            environment.query_rows(&unindexed_query),
            "{indexed_query}"
        );
    }
    let count_scanned_batches = |condition: &str| {
        let plan = environment
            .build_command("sql")
            .with_arg(format!("EXPLAIN SELECT * FROM launches WHERE {condition}"))
            .assert_success();
        plan.split("batches=")
            .nth(1)
            .unwrap()
            .split(|c: char| !c.is_ascii_digit())
            .next()
            .unwrap()
            .parse::<usize>()
            .unwrap()
    };
    assert!(count_scanned_batches("true") > 10);
    assert_eq!(
        ["job = 'nobody'", "launched_at > now() - INTERVAL '1 hour'", "cause = 'trigger'"]
            .map(count_scanned_batches),
        [0, 1, 1]
    );
}
