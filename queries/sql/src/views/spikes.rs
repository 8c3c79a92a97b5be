use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use foldhash::HashMap;
use stagger_history::aggregate::launch_rate::{
    BALANCED, CATCHUP, FIXED, HASHED, LaunchCounts, TRIGGERED, aggregate_by_minute,
    create_row_classifier, visit_minute_ranges,
};
use stagger_history::aggregate::{
    AggregateContext, MINUTE_MICROS, get_minute_start, to_epoch_minute, to_micros_range,
};
use stagger_history::column::ColumnAccessor::{Double, Integer, Text, Time};
use stagger_history::column::{ColumnDefinition, TableDefinition};
use stagger_history::scan::{
    BatchColumns, DictionaryCache, Result, TableScanner, fold_batches_in_parallel,
};

use super::{RowIteratorFactory, ViewDefinition, format_top_counts, to_iterator_factory};

/// The number of minutes before and after a minute from which its baseline is computed.
const BASELINE_RADIUS_MINUTES: usize = 30;
/// Spikes are attributed to jobs in groups of about this many launches, so that small spikes share one read.
const LAUNCHES_PER_GROUP: i64 = 50_000;

#[rustfmt::skip]
pub(super) static SPIKES: ViewDefinition<SpikeRow> = ViewDefinition {
    compute_rows: compute_spikes,
    table: TableDefinition { name: "spikes", description: "A view, with one row for each minute whose launch count is at least twice its baseline *b*, and at least *b* + 4√*b* + 10.", columns: &[
        ColumnDefinition("minute", Time(|row| Some(get_minute_start(row.minute))), "the start of the minute"),
        ColumnDefinition("launches", Integer(|row| Some(row.launch_count)), "the number of launches in the minute"),
        ColumnDefinition("baseline", Integer(|row| Some(row.baseline)), "the median launch count per minute over the preceding and following 30 minutes"),
        ColumnDefinition("jobs", Integer(|row| Some(row.job_count)), "the number of jobs with more launches than in the median minute"),
        ColumnDefinition("top_jobs", Text(|row| Some(row.top_jobs.as_str().into())), "the five jobs with the most launches above the baseline, and their excess counts"),
        ColumnDefinition("top_teams", Text(|row| Some(row.top_teams.as_str().into())), "the five teams with the most launches above the baseline, and their excess counts"),
        ColumnDefinition("fixed_share", Double(|row| row.compute_share(&[FIXED])), "the fraction of launches, from 0 to 1, that `launch_rate` classifies as `fixed`"),
        ColumnDefinition("hashed_share", Double(|row| row.compute_share(&[HASHED, BALANCED])), "the fraction classified as `hashed` or `balanced`"),
        ColumnDefinition("catchup_share", Double(|row| row.compute_share(&[CATCHUP])), "the fraction classified as `catchup`"),
        ColumnDefinition("triggered_share", Double(|row| row.compute_share(&[TRIGGERED])), "the fraction classified as `triggered`"),
    ]},
};

#[derive(Clone, Default)]
pub(super) struct SpikeRow {
    minute: i64,
    launch_count: i64,
    baseline: i64,
    /// The neighboring minute with the median launch count, or `None` if that count is zero.
    median_minute: Option<i64>,
    job_count: i64,
    top_jobs: String,
    top_teams: String,
    category_counts: LaunchCounts,
}

impl SpikeRow {
    fn compute_share(&self, categories: &[usize]) -> Option<f64> {
        Some(
            categories.iter().map(|&category| self.category_counts[category]).sum::<i64>() as f64
                / self.launch_count as f64,
        )
    }
}

fn compute_spikes(context: &AggregateContext) -> Result<RowIteratorFactory<SpikeRow>> {
    let time_scan = context.scan_table("launches", &["launched_at"], &[])?;
    let history_range = time_scan.get_time_range();
    let baseline_minutes = context.minutes.start() - BASELINE_RADIUS_MINUTES as i64
        ..=context.minutes.end() + BASELINE_RADIUS_MINUTES as i64;
    let counts = aggregate_by_minute(time_scan, baseline_minutes.clone(), |counts, launches| {
        visit_minute_ranges(launches, |minute, rows| {
            counts.entry(minute).or_insert([0])[0] += rows.len() as i64
        });
    })?;
    let counts: Vec<_> =
        counts.into_iter().map(|(minute, [launches])| (launches, minute)).collect();

    let (mut groups, mut group_launch_count) = (Vec::<Vec<SpikeRow>>::new(), LAUNCHES_PER_GROUP);
    for spike in detect_spikes(&counts, &history_range)
        .filter(|spike| context.minutes.contains(&spike.minute))
    {
        if group_launch_count >= LAUNCHES_PER_GROUP {
            groups.push(Vec::new());
            group_launch_count = 0;
        }
        group_launch_count += spike.launch_count;
        groups.last_mut().expect("a group was pushed above").push(spike);
    }
    let columns = ["launched_at", "job", "cause", "placement"];
    let launches = context.scan_table(
        "launches",
        &columns,
        &[("launched_at", to_micros_range(&baseline_minutes))],
    )?;
    let attributed_groups =
        fold_batches_in_parallel(&groups, |spikes: &mut Vec<_>, group, dictionary_cache| {
            spikes.extend(attribute_spikes(group, &launches, dictionary_cache)?);
            Ok(())
        })?;
    let mut spikes = attributed_groups.concat();
    spikes.sort_unstable_by_key(|spike| spike.minute);
    Ok(to_iterator_factory(spikes))
}

/// `counts` contains the launch count and the epoch minute of consecutive minutes.
fn detect_spikes(
    counts: &[(i64, i64)],
    history_range: &RangeInclusive<i64>,
) -> impl Iterator<Item = SpikeRow> {
    // History covers its first and last minutes only partially, so their counts are scaled up to a full minute.
    let compute_rate = |&(launches, minute): &(i64, i64)| {
        let minute_range = to_micros_range(&(minute..=minute));
        let covered_micros = minute_range.end().min(history_range.end())
            - minute_range.start().max(history_range.start());
        let is_edge = minute == to_epoch_minute(*history_range.start())
            || minute == to_epoch_minute(*history_range.end());
        let scaled_count = (launches - 1) * MINUTE_MICROS / covered_micros.max(MINUTE_MICROS / 60);
        (if is_edge { scaled_count.max(launches) } else { launches }, minute)
    };
    let rates: Vec<_> = counts.iter().map(compute_rate).collect();
    let mut neighbor_rates = Vec::new();
    counts.iter().enumerate().filter_map(move |(index, &(launches, minute))| {
        let is_spike = |baseline: i64| {
            launches >= 2 * baseline
                && (launches - baseline - 10) as f64 >= 4.0 * (baseline as f64).sqrt()
        };
        if !is_spike(0) {
            return None;
        }
        neighbor_rates.clear();
        neighbor_rates.extend(&rates[index.saturating_sub(BASELINE_RADIUS_MINUTES)..index]);
        neighbor_rates.extend(rates[index + 1..].iter().take(BASELINE_RADIUS_MINUTES));
        let median_index = neighbor_rates.len() / 2;
        let (baseline, median_minute) = if neighbor_rates.is_empty() {
            (0, minute)
        } else {
            *neighbor_rates.select_nth_unstable(median_index).1
        };
        let median_minute = (baseline > 0).then_some(median_minute);
        is_spike(baseline).then(|| SpikeRow {
            minute,
            launch_count: launches,
            baseline,
            median_minute,
            ..SpikeRow::default()
        })
    })
}

/// The job name of each launch, and its category index in [`LaunchCounts`].
type CategorizedLaunches<'a> = Vec<(&'a str, usize)>;

fn attribute_spikes(
    spikes: &[SpikeRow],
    launches: &TableScanner,
    dictionary_cache: &mut DictionaryCache,
) -> Result<Vec<SpikeRow>> {
    let minutes =
        spikes.iter().flat_map(|spike| spike.median_minute.into_iter().chain([spike.minute]));
    let mut minutes: BTreeMap<i64, (LaunchCounts, CategorizedLaunches)> =
        minutes.map(|minute| (minute, Default::default())).collect();
    let is_needed = |times: RangeInclusive<i64>| {
        !times.is_empty()
            && minutes
                .range(to_epoch_minute(*times.start())..=to_epoch_minute(*times.end()))
                .next()
                .is_some()
    };
    let batch_refs = launches
        .batches
        .iter()
        .filter(|batch_ref| is_needed(batch_ref.statistics.get_time_range()));
    let batches = batch_refs
        .map(|batch_ref| launches.read_batch(batch_ref, dictionary_cache))
        .collect::<Result<Vec<_>>>()?;
    for batch in batches.iter().map(BatchColumns) {
        let (jobs, classify_row) = (batch.get_text_column("job"), create_row_classifier(batch));
        visit_minute_ranges(batch, |minute, rows| {
            if let Some((category_counts, minute_launches)) = minutes.get_mut(&minute) {
                for row in rows {
                    let category = classify_row(row);
                    category_counts[category] += 1;
                    minute_launches.push((jobs.value(row), category));
                }
            }
        });
    }

    let attribute_spike = |spike: &SpikeRow| {
        let (category_counts, minute_launches) = &minutes[&spike.minute];
        let mut excess_by_job = HashMap::with_capacity_and_hasher(
            minute_launches.len().min(1 << 16),
            Default::default(),
        );
        for &(job, category) in minute_launches {
            let (launch_count, job_category) = excess_by_job.entry(job).or_insert((0, category));
            (*launch_count, *job_category) = (*launch_count + 1, category.min(*job_category));
        }
        let mut excess_by_category = *category_counts;
        for &(job, category) in
            spike.median_minute.iter().flat_map(|median_minute| &minutes[median_minute].1)
        {
            excess_by_job.entry(job).and_modify(|excess| excess.0 -= 1);
            excess_by_category[category] -= 1;
        }
        // Jobs that launch simultaneously each have an excess of 1, and unrelated jobs can too. Break ties in favor of
        // the jobs with the highest `excess_by_category`.
        let excess_counts =
            excess_by_job.into_iter().filter(|(_, excess_counts)| excess_counts.0 > 0);
        let excess: Vec<_> = excess_counts
            .map(|(job, (excess, category))| (job, excess, excess_by_category[category]))
            .collect();
        let mut excess_by_team = HashMap::default();
        for (job, excess, _) in &excess {
            *excess_by_team.entry(stagger_model::get_team_name(job)).or_insert(0) += excess;
        }
        SpikeRow {
            job_count: excess.len() as i64,
            top_jobs: format_top_counts(excess),
            top_teams: format_top_counts(
                excess_by_team.into_iter().map(|(team, excess)| (team, excess, 0)).collect(),
            ),
            category_counts: *category_counts,
            ..spike.clone()
        }
    };
    Ok(spikes.iter().map(attribute_spike).collect())
}
