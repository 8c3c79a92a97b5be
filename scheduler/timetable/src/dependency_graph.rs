//! The graph of jobs by `after`, and the selection of a part of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};

use stagger_model::{JobDependencyRow, JobName, Team, TeamScope};

use crate::job::ScheduledJob;
use crate::table::Timetable;

impl ScheduledJob {
    pub fn iter_dependency_rows(&self) -> impl Iterator<Item = JobDependencyRow> {
        self.select_dependency_rows(|_| true)
    }

    fn select_dependency_rows(
        &self,
        is_upstream_selected: impl Fn(&JobName) -> bool + Copy,
    ) -> impl Iterator<Item = JobDependencyRow> {
        let tasks = self.spec.pipeline.iter().flat_map(|pipeline| &pipeline.tasks);
        tasks.flat_map(move |task| {
            task.after.iter().filter_map(move |after| {
                let upstream = after
                    .as_upstream()
                    .filter(|upstream| is_upstream_selected(&upstream.job))?
                    .clone();
                Some(JobDependencyRow { job: self.name.clone(), task: task.name.clone(), upstream })
            })
        })
    }
}

impl Timetable {
    /// Iterates over the rows of `edges`, starting at the row `offset`. It reads no job of a skipped edge.
    pub fn iter_edge_rows(
        &self,
        edges: &[JobEdge],
        mut offset: usize,
    ) -> impl Iterator<Item = JobDependencyRow> {
        let is_skipped = |edge: &&JobEdge| {
            offset.checked_sub(edge.row_count).inspect(|&remainder| offset = remainder).is_some()
        };
        let first_index = edges.iter().take_while(is_skipped).count();
        let rows = edges[first_index..].iter().flat_map(|edge| {
            let job = self.get_job(edge.downstream).into_iter();
            job.flat_map(move |job| job.select_dependency_rows(move |job| job == edge.upstream))
        });
        rows.skip(offset)
    }
}

/// At least one task of `downstream` names `upstream` in its `after`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct JobEdge<'a> {
    pub downstream: &'a JobName,
    pub upstream: &'a JobName,
    /// The number of the edge's rows in the table `job_dependencies`.
    pub row_count: usize,
}

impl<'a> JobEdge<'a> {
    pub fn get_jobs(self) -> [&'a JobName; 2] {
        [self.upstream, self.downstream]
    }
}

/// Returns the first `max_edge_count` of the `edges` that connect the first `max_job_count` jobs that occur in them.
pub fn truncate_edges<'a>(
    edges: &[JobEdge<'a>],
    max_job_count: usize,
    max_edge_count: usize,
) -> Vec<JobEdge<'a>> {
    let mut jobs = BTreeSet::<&JobName>::new();
    let admit_edge = |edge: &JobEdge<'a>| {
        let new_job_count = edge.get_jobs().iter().filter(|job| !jobs.contains(*job)).count();
        let is_admitted = jobs.len() + new_job_count <= max_job_count;
        if is_admitted {
            jobs.extend(edge.get_jobs());
        }
        is_admitted
    };
    edges.iter().copied().filter(admit_edge).take(max_edge_count).collect()
}

#[derive(Clone)]
struct IndexedEdge {
    downstream: JobName,
    upstream: JobName,
    row_count: usize,
}

impl IndexedEdge {
    fn as_edge(&self) -> JobEdge<'_> {
        JobEdge {
            downstream: &self.downstream,
            upstream: &self.upstream,
            row_count: self.row_count,
        }
    }
}

/// The edges of all teams at one revision of the timetable.
pub struct JobEdgeIndex {
    revision: u64,
    by_downstream: Vec<IndexedEdge>,
    by_upstream: Vec<IndexedEdge>,
}

impl JobEdgeIndex {
    fn new(timetable: &Timetable) -> Self {
        let mut by_downstream = Vec::new();
        for job in timetable.iter_dependent_jobs() {
            let mut row_counts = BTreeMap::new();
            for upstream in job.spec.pipeline.iter().flat_map(|pipeline| pipeline.iter_upstreams())
            {
                *row_counts.entry(&upstream.job).or_default() += 1;
            }
            by_downstream.extend(row_counts.into_iter().map(|(upstream, row_count)| IndexedEdge {
                downstream: job.name.clone(),
                upstream: upstream.clone(),
                row_count,
            }));
        }
        let mut by_upstream = by_downstream.clone();
        by_upstream.sort_by(|left, right| left.upstream.cmp(&right.upstream));
        Self { revision: timetable.get_revision(), by_downstream, by_upstream }
    }
}

/// Retains the latest index of one timetable, so that reading the edges of one job does not visit all jobs.
#[derive(Default)]
pub struct JobEdgeCache(Mutex<Option<Arc<JobEdgeIndex>>>);

impl JobEdgeCache {
    /// Builds the index unless it has the revision of `timetable`. Concurrent callers wait for that build.
    pub fn get_index(&self, timetable: &Timetable) -> Arc<JobEdgeIndex> {
        let mut cached_index = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        cached_index.take_if(|index| index.revision != timetable.get_revision());
        cached_index.get_or_insert_with(|| JobEdgeIndex::new(timetable).into()).clone()
    }
}

/// The edges that a scope can read. An edge is part of the definition of its downstream job, so its upstream job may be outside the scope.
pub struct DependencyGraph<'a> {
    index: &'a JobEdgeIndex,
    scope: &'a TeamScope,
}

/// Returns the edges whose key is `job`. `edges` must be sorted by `get_key`.
fn find_edges<'a>(
    edges: &'a [IndexedEdge],
    job: &JobName,
    get_key: fn(&IndexedEdge) -> &JobName,
) -> &'a [IndexedEdge] {
    let edges = &edges[edges.partition_point(|edge| get_key(edge) < job)..];
    &edges[..edges.partition_point(|edge| get_key(edge) == job)]
}

impl<'a> DependencyGraph<'a> {
    pub fn new(index: &'a JobEdgeIndex, scope: &'a TeamScope) -> Self {
        Self { index, scope }
    }

    fn iter_readable_edges(
        &self,
        edges: &'a [IndexedEdge],
    ) -> impl Iterator<Item = JobEdge<'a>> + use<'a> {
        let scope = self.scope;
        edges.iter().map(IndexedEdge::as_edge).filter(|edge| scope.contains_job(edge.downstream))
    }

    fn get_upstream_edges(&self, job: &JobName) -> &'a [IndexedEdge] {
        find_edges(&self.index.by_downstream, job, |edge| &edge.downstream)
    }

    fn get_downstream_edges(&self, job: &JobName) -> &'a [IndexedEdge] {
        find_edges(&self.index.by_upstream, job, |edge| &edge.upstream)
    }

    /// Iterates over all edges, in order of their downstream job.
    pub fn iter_edges(&self) -> impl Iterator<Item = JobEdge<'a>> {
        self.iter_readable_edges(&self.index.by_downstream)
    }

    /// Iterates over the jobs of all teams that another job waits for.
    pub fn iter_upstream_jobs(&self) -> impl Iterator<Item = &'a JobName> {
        let groups = self.index.by_upstream.chunk_by(|left, right| left.upstream == right.upstream);
        groups.map(|edges| &edges[0].upstream)
    }

    pub fn iter_job_edges(&self, job: &JobName) -> impl Iterator<Item = JobEdge<'a>> {
        // An edge from `job` to itself is in both lists.
        let downstream_edges = (self.iter_readable_edges(self.get_downstream_edges(job)))
            .filter(|edge| edge.downstream != edge.upstream);
        self.iter_readable_edges(self.get_upstream_edges(job)).chain(downstream_edges)
    }

    /// Lists the teams outside the scope that have a job directly downstream of one of `jobs` that is in the scope.
    pub fn list_other_dependent_teams<'b>(
        &self,
        jobs: impl Iterator<Item = &'b JobName>,
    ) -> BTreeSet<Team> {
        jobs.filter(|job| self.scope.contains_job(job))
            .flat_map(|job| self.get_downstream_edges(job))
            .filter(|edge| !self.scope.contains_job(&edge.downstream))
            .map(|edge| Team::from_job(&edge.downstream))
            .collect()
    }

    /// Lists the edges on the paths of at most `max_depth` edges that end or start at `job`, nearest first.
    pub fn list_reachable_edges(&self, job: &JobName, max_depth: usize) -> Vec<JobEdge<'a>> {
        let (mut edges, mut visited_edges) = (Vec::new(), BTreeSet::new());
        // A job in a cycle is both upstream and downstream, so each direction visits it once.
        let mut searches =
            [true, false].map(|is_upstream| (is_upstream, vec![job], BTreeSet::from([job])));
        for _ in 0..max_depth {
            for (is_upstream, frontier, visited_jobs) in &mut searches {
                for job in std::mem::take(frontier) {
                    let job_edges = match is_upstream {
                        true => self.get_upstream_edges(job),
                        false => self.get_downstream_edges(job),
                    };
                    for edge in self.iter_readable_edges(job_edges) {
                        let next_job = if *is_upstream { edge.upstream } else { edge.downstream };
                        edges.extend(visited_edges.insert(edge).then_some(edge));
                        frontier.extend(visited_jobs.insert(next_job).then_some(next_job));
                    }
                }
            }
            if searches.iter().all(|(_, frontier, _)| frontier.is_empty()) {
                break;
            }
        }
        edges
    }

    /// Lists all edges, one connected component after another, so that a prefix contains at most one partial component.
    pub fn list_edges_by_component(&self) -> Vec<JobEdge<'a>> {
        let (mut edges, mut visited_jobs) = (Vec::new(), BTreeSet::<&JobName>::new());
        for first_edge in self.iter_edges() {
            let mut next_index = edges.len();
            let mut visit_job = |job: &'a JobName, edges: &mut Vec<JobEdge<'a>>| {
                if !visited_jobs.contains(job) {
                    // An edge to a visited job is already listed.
                    let is_new = |edge: &JobEdge<'a>| {
                        edge.get_jobs().iter().all(|job| !visited_jobs.contains(job))
                    };
                    edges.extend(self.iter_job_edges(job).filter(is_new));
                    visited_jobs.insert(job);
                }
            };
            visit_job(first_edge.upstream, &mut edges);
            while let Some(&edge) = edges.get(next_index) {
                edge.get_jobs().into_iter().for_each(|job| visit_job(job, &mut edges));
                next_index += 1;
            }
        }
        edges
    }
}
