//! The graph of `after` dependencies between jobs.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::job_set::ForecastJob;

/// The dependency graph as adjacency lists, indexed like `ForecastJobSet::jobs`.
pub(super) struct DependencyGraph {
    pub upstream: Vec<Vec<DependencyEdge>>,
    pub downstream: Vec<Vec<DependencyEdge>>,
    /// Job indexes, each after its upstream jobs. Jobs in a dependency cycle, and their downstream jobs, are omitted.
    pub topological_order: Vec<usize>,
}

#[derive(Clone, Copy)]
pub(super) struct DependencyEdge {
    pub job_index: usize,
    /// The downstream job waits unless its offset exceeds the upstream job's offset by at least this many seconds.
    pub min_offset_gap: i64,
}

impl DependencyGraph {
    pub fn from_jobs(jobs: &[ForecastJob], schedule_times: &[Vec<i64>]) -> Self {
        let create_adjacency_list = || vec![Vec::new(); jobs.len()];
        let (mut upstream, mut downstream, mut lag_cache) =
            (create_adjacency_list(), create_adjacency_list(), HashMap::default());
        for (index, forecast_job) in jobs.iter().enumerate() {
            let pipeline = forecast_job.job.spec.pipeline.iter();
            let names: BTreeSet<_> = pipeline
                .flat_map(|pipeline| pipeline.iter_upstreams())
                .map(|upstream| &upstream.job)
                .collect();
            let upstream_indexes = names.into_iter().filter_map(|name| {
                jobs.binary_search_by(|candidate| candidate.job.name.cmp(name)).ok()
            });
            for upstream_index in upstream_indexes.filter(|&upstream_index| upstream_index != index)
            {
                let (schedule_index, upstream_schedule_index) =
                    (forecast_job.schedule_index, jobs[upstream_index].schedule_index);
                if let Some(lag) = *lag_cache
                    .entry((schedule_index, upstream_schedule_index))
                    .or_insert_with(|| {
                        compute_min_lag(
                            &schedule_times[schedule_index],
                            &schedule_times[upstream_schedule_index],
                        )
                    })
                {
                    let min_offset_gap = jobs[upstream_index].profile.duration - lag;
                    upstream[index]
                        .push(DependencyEdge { job_index: upstream_index, min_offset_gap });
                    downstream[upstream_index]
                        .push(DependencyEdge { job_index: index, min_offset_gap });
                }
            }
        }

        let mut in_degrees: Vec<_> = upstream.iter().map(Vec::len).collect();
        let mut topological_order: Vec<_> =
            (0..jobs.len()).filter(|&index| in_degrees[index] == 0).collect();
        let mut cursor = 0;
        while let Some(&index) = topological_order.get(cursor) {
            for edge in &downstream[index] {
                in_degrees[edge.job_index] -= 1;
                topological_order
                    .extend((in_degrees[edge.job_index] == 0).then_some(edge.job_index));
            }
            cursor += 1;
        }
        Self { upstream, downstream, topological_order }
    }

    /// Returns the offset at which all upstream jobs of the job at `index` have finished, given their `start_offsets`.
    pub fn compute_ready_offset(&self, index: usize, start_offsets: &[i64]) -> i64 {
        self.upstream[index]
            .iter()
            .map(|edge| start_offsets[edge.job_index] + edge.min_offset_gap)
            .fold(0, i64::max)
    }

    /// Returns the offset at which each job starts running, given the launch `offsets`.
    pub fn compute_start_offsets(&self, offsets: &[i64]) -> Vec<i64> {
        let mut start_offsets = offsets.to_vec();
        for &index in &self.topological_order {
            start_offsets[index] =
                start_offsets[index].max(self.compute_ready_offset(index, &start_offsets));
        }
        start_offsets
    }
}

/// Returns the minimum delay from the latest preceding upstream time to any of `downstream_times`.
fn compute_min_lag(downstream_times: &[i64], upstream_times: &[i64]) -> Option<i64> {
    let compute_lag = |&time: &i64| {
        Some(
            time - upstream_times
                [..upstream_times.partition_point(|&upstream_time| upstream_time <= time)]
                .last()?,
        )
    };
    downstream_times.iter().filter_map(compute_lag).min()
}
