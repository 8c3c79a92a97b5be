//! Balances random job sets with deadlines and `after` dependencies, and verifies the resulting launches.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use stagger_model::{
    JobName, JobSpec, Pipeline, PoolSpec, ProcessSpec, RunDependency, SpreadWindow, TaskCommand,
    TaskSpec, TeamScope, Timestamp, UpstreamDependency,
};
use stagger_timetable::forecast::{
    DurationEstimates, ForecastContext, PlannedLaunch, ScenarioName,
};
use stagger_timetable::{DefinitionSource, Timetable, TimetableEdit};

use crate::build_schedule_spec;

const FROM: &str = "2027-06-07T00:00:00Z";
const SCHEDULES: [(&str, u32); 5] = [
    ("@hourly", 3_600),
    ("0 */6 * * *", 21_600),
    ("@daily", 86_400),
    ("0 2 * * 1-5", 14_400),
    ("*/15 * * * *", 900),
];

struct JobDefinition {
    name: JobName,
    schedule: usize,
    duration_seconds: u64,
    deadline: Option<u64>,
    after: Option<usize>,
}

fn generate_jobs(rng: &mut fastrand::Rng) -> (Vec<JobDefinition>, Timetable) {
    let (mut definitions, mut timetable) = (Vec::<JobDefinition>::new(), Timetable::default());
    for number in 0..rng.usize(1..120) {
        let name: JobName = format!("job{number}").parse().unwrap();
        // Dependency chains are short, so that each fits in its spread window.
        let after = (number % 3 > 0 && rng.bool()).then(|| number - 1);
        let schedule = after.map_or(rng.usize(..SCHEDULES.len()), |upstream_index| {
            definitions[upstream_index].schedule
        });
        let (expression, window) = SCHEDULES[schedule];
        let duration_seconds = rng.u64(1..u64::from(window) / 8);
        let deadline = (rng.u8(..4) == 0).then(|| u64::from(window) / 2);

        let build_dependency = |upstream_index: usize| {
            RunDependency::Job(UpstreamDependency {
                job: definitions[upstream_index].name.clone(),
                task: None,
                latest: false,
                timeout: None,
            })
        };
        let task = TaskSpec {
            pool: Some(["db", "lake"][number % 2].parse().unwrap()),
            slots: rng.u32(1..4),
            expected_duration: Some(Duration::from_secs(duration_seconds)),
            after: after.map(build_dependency).into_iter().collect(),
            ..TaskSpec::from_main_process(ProcessSpec::new(TaskCommand::Script("true".into())))
        };
        let spec = JobSpec {
            timing: build_schedule_spec(expression, "UTC", Some(SpreadWindow::Seconds(window))),
            deadline: deadline.map(Duration::from_secs),
            pipeline: Some(Pipeline::new(vec![task]).into()),
            ..JobSpec::default()
        };
        timetable.apply_edit(
            Timestamp::default(),
            TimetableEdit::Put {
                name: name.clone(),
                spec: Arc::new(spec),
                origin: DefinitionSource::Applied,
                paused: false,
            },
        );
        definitions.push(JobDefinition { name, schedule, duration_seconds, deadline, after });
    }
    (definitions, timetable)
}

#[test]
fn balancing_preserves_launches_and_constraints_and_is_idempotent() {
    let pools = &["db", "lake"]
        .map(|pool| (pool.parse().unwrap(), PoolSpec::new("ops".parse().unwrap(), 1_000)))
        .into();
    let (from, estimates) = (FROM.parse().unwrap(), &DurationEstimates::default());
    for seed in 0..25 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (definitions, timetable) = generate_jobs(&mut rng);
        let forecast = ForecastContext {
            timetable: &timetable,
            pools,
            estimates,
            scope: &TeamScope::All,
            from,
        };
        let (moves, moved_at) =
            (forecast.plan_balance_moves().unwrap(), from + Duration::from_secs(rng.u64(..86_400)));
        let [before, after] =
            [&[][..], &moves].map(|moves| forecast.list_launches(4, moves, moved_at).unwrap());
        let collect_scheduled_times = |launches: &[PlannedLaunch]| {
            let scheduled_times: Vec<_> =
                launches.iter().map(|launch| (launch.job.clone(), launch.scheduled_at)).collect();
            (scheduled_times.len(), BTreeSet::from_iter(scheduled_times))
        };
        assert_eq!(
            collect_scheduled_times(&before),
            collect_scheduled_times(&after),
            "seed {seed}"
        );

        let launches_after_move = after.iter().filter(|launch| launch.scheduled_at > moved_at);
        let offsets: BTreeMap<_, _> = launches_after_move
            .map(|launch| {
                (&launch.job, launch.planned_at.get_duration_since(launch.scheduled_at).as_secs())
            })
            .collect();
        for JobDefinition { name, schedule, duration_seconds, deadline, after } in &definitions {
            assert!(
                offsets[name] < SCHEDULES[*schedule].1.into(),
                "seed {seed}: the offset of {name} is outside its spread window"
            );
            assert!(
                deadline.is_none_or(|deadline| offsets[name] + duration_seconds <= deadline),
                "seed {seed}: {name} misses its deadline"
            );
            let ready_offset = after.map_or(0, |upstream_index| {
                offsets[&definitions[upstream_index].name]
                    + definitions[upstream_index].duration_seconds
            });
            assert!(
                offsets[name] >= ready_offset,
                "seed {seed}: {name} launches before its upstream job finishes"
            );
        }

        let mut rebalanced_timetable = timetable.clone();
        moves.iter().for_each(|offset_move| {
            rebalanced_timetable.apply_edit(moved_at, offset_move.to_edit())
        });
        let later_forecast = ForecastContext {
            timetable: &rebalanced_timetable,
            from: from + Duration::from_secs(3 * 86_400),
            ..forecast
        };
        assert_eq!(later_forecast.plan_balance_moves().unwrap(), [], "seed {seed}");
        assert_eq!(later_forecast.plan_undo_moves().len(), moves.len());
    }
}

#[test]
fn report_matches_listed_launches() {
    let (pools, estimates, from) =
        (&BTreeMap::new(), &DurationEstimates::default(), FROM.parse::<Timestamp>().unwrap());
    for seed in 0..10 {
        let (definitions, timetable) = generate_jobs(&mut fastrand::Rng::with_seed(seed));
        let forecast = ForecastContext {
            timetable: &timetable,
            pools,
            estimates,
            scope: &TeamScope::All,
            from,
        };
        let mut minutes = vec![0; 2 * 1_440];
        for launch in forecast.list_launches(2, &[], from).unwrap() {
            minutes
                .get_mut(launch.planned_at.get_duration_since(from).as_secs() as usize / 60)
                .into_iter()
                .for_each(|minute| *minute += 1);
        }
        let report = forecast.build_report(2, false).unwrap();
        let hashed = &report
            .scenarios
            .iter()
            .find(|scenario| scenario.placement == ScenarioName::Hashed)
            .unwrap()
            .launches;
        let points: Vec<i64> =
            minutes.chunks(15).map(|bucket| *bucket.iter().max().unwrap()).collect();
        assert_eq!((report.jobs, &hashed.points), (definitions.len(), &points), "seed {seed}");
    }
}

#[test]
fn lists_same_launches_in_windows_as_for_each_job_alone() {
    let (pools, estimates) = (&BTreeMap::new(), &DurationEstimates::default());
    let (scope, from) = (&TeamScope::All, FROM.parse().unwrap());
    let (mut timetable, mut expected) = (Timetable::default(), Vec::new());
    for (number, (expression, window)) in SCHEDULES.into_iter().cycle().take(120).enumerate() {
        let timing = build_schedule_spec(expression, "UTC", Some(SpreadWindow::Seconds(window)));
        let edit = TimetableEdit::Put {
            name: format!("job{number}").parse().unwrap(),
            spec: Arc::new(JobSpec { timing, ..JobSpec::default() }),
            origin: DefinitionSource::Applied,
            paused: false,
        };
        let mut single_job = Timetable::default();
        single_job.apply_edit(Timestamp::default(), edit.clone());
        timetable.apply_edit(Timestamp::default(), edit);
        let forecast = ForecastContext { timetable: &single_job, pools, estimates, scope, from };
        expected.extend(forecast.list_launches(92, &[], from).unwrap());
    }
    expected.sort_by_key(|launch| (launch.planned_at, launch.job.clone()));

    let forecast = ForecastContext { timetable: &timetable, pools, estimates, scope, from };
    let windows = Vec::from_iter(forecast.iter_launch_windows(92, &[], from).unwrap());
    assert_eq!(windows.len(), 3);
    assert!(windows.concat() == expected);
}
