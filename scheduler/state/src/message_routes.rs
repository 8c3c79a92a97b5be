//! Maps NATS subjects to the jobs that have `on_message`.
//!
//! A message reaches the jobs of one team, unless all of its listeners set `shared`. `apply` rejects a subject that overlaps another
//! team's. For an overlap that is already stored, [`SubjectPrecedence`] selects the team.

use std::collections::{BTreeMap, BTreeSet};

use stagger_model::text::format_count;
use stagger_model::{JobName, MessageTrigger, Problem, Team};

#[derive(Clone, Debug, PartialEq)]
pub struct MessageListener {
    pub job: JobName,
    pub requires_signature: bool,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error(
    "several teams listen on this subject, and none has precedence: give each team its own subject, or set `shared: true` in each `on_message`"
)]
pub struct AmbiguousSubjectError;

/// The reason that a job does not receive every message on its subject.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SubjectRestriction {
    Oversized,
    Overlap,
}

impl SubjectRestriction {
    pub fn describe_cause(self) -> String {
        match self {
            Self::Oversized => format!(
                "the subject exceeds the limit of {} bytes, so no message is received",
                MessageTrigger::MAX_SUBJECT_BYTES
            ),
            Self::Overlap => {
                "the subject overlaps another team's, so messages that match both are not received"
                    .into()
            }
        }
    }

    pub fn get_remedy(self) -> &'static str {
        match self {
            Self::Oversized => "shorten the subject",
            Self::Overlap => "use another subject, or set `shared: true` in both teams' jobs",
        }
    }
}

/// Ranks the teams whose patterns match one message. If the highest rank is tied, none of them receives it.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
struct SubjectPrecedence {
    starts_with_team_name: bool,
    literal_token_count: usize,
}

/// The listeners of one pattern that have the same team and the same value of `shared`.
#[derive(Debug)]
struct ListenerGroup {
    team: Team,
    is_shared: bool,
    precedence: SubjectPrecedence,
    listeners: Vec<MessageListener>,
}

impl ListenerGroup {
    fn new(pattern: &str, team: Team, is_shared: bool) -> Self {
        let precedence = SubjectPrecedence {
            starts_with_team_name: get_first_token(pattern) == team.as_str(),
            literal_token_count: pattern.split('.').filter(|token| !is_wildcard(token)).count(),
        };
        Self { team, is_shared, precedence, listeners: Vec::new() }
    }

    fn conflicts_with(&self, other: &Self) -> bool {
        self.team != other.team && !(self.is_shared && other.is_shared)
    }

    fn is_excluded_by(&self, other: &Self) -> bool {
        self.conflicts_with(other) && other.precedence >= self.precedence
    }
}

#[derive(Debug, Default)]
pub struct MessageRoutes {
    /// The listeners of each subject pattern. A pattern may contain the wildcards `*` and `>`, except as its first token.
    groups: BTreeMap<String, Vec<ListenerGroup>>,
    /// The jobs whose subject exceeds [`MessageTrigger::MAX_SUBJECT_BYTES`]. Format 1 had no limit.
    oversized_jobs: BTreeSet<JobName>,
}

impl MessageRoutes {
    pub fn new<'a>(triggers: impl IntoIterator<Item = (&'a JobName, &'a MessageTrigger)>) -> Self {
        let mut routes = Self::default();
        for (job, MessageTrigger { subject, signed, shared }) in triggers {
            if subject.len() > MessageTrigger::MAX_SUBJECT_BYTES {
                routes.oversized_jobs.insert(job.clone());
                continue;
            }
            let (team, groups) =
                (Team::from_job(job), routes.groups.entry(subject.to_string()).or_default());
            let index =
                groups.iter().position(|group| group.team == team && group.is_shared == *shared);
            let index = index.unwrap_or_else(|| {
                groups.push(ListenerGroup::new(subject, team, *shared));
                groups.len() - 1
            });
            let listener = MessageListener { job: job.clone(), requires_signature: *signed };
            groups[index].listeners.push(listener);
        }
        routes
    }

    /// Lists the patterns that no other pattern covers. A client preserves the order of messages only within one subscription,
    /// so `files.eu` has no subscription of its own if `files.*` has one.
    pub fn list_subscription_patterns(&self) -> impl Iterator<Item = &str> {
        let patterns = self.groups.keys().map(String::as_str);
        patterns.filter(|pattern| self.list_covering_patterns(pattern) == [*pattern])
    }

    /// Lists the listeners that receive a message on `subject`, ordered by job name.
    pub fn find_listeners(
        &self,
        subject: &str,
    ) -> Result<Vec<MessageListener>, AmbiguousSubjectError> {
        let patterns = self.list_covering_patterns(subject);
        let list_groups = || patterns.iter().flat_map(|pattern| &self.groups[pattern]);
        let receiving_groups =
            list_groups().filter(|group| !list_groups().any(|other| group.is_excluded_by(other)));
        let mut listeners =
            Vec::from_iter(receiving_groups.flat_map(|group| &group.listeners).cloned());
        if listeners.is_empty() && !patterns.is_empty() {
            return Err(AmbiguousSubjectError);
        }
        listeners.sort_by(|left, right| left.job.cmp(&right.job));
        Ok(listeners)
    }

    /// Lists the jobs whose subject overlaps another team's, except those whose subject starts with their own team's name.
    pub fn list_conflicting_jobs(&self) -> BTreeSet<&JobName> {
        self.list_overlapping_jobs(|group, other| {
            group.conflicts_with(other) && !group.precedence.starts_with_team_name
        })
    }

    /// Describes, for each team, the jobs that do not receive every message on their subject.
    pub fn list_problems(&self) -> Vec<Problem> {
        let excluded_jobs = self.list_overlapping_jobs(ListenerGroup::is_excluded_by);
        describe_jobs_by_team(&self.oversized_jobs, SubjectRestriction::Oversized)
            .chain(describe_jobs_by_team(excluded_jobs, SubjectRestriction::Overlap))
            .collect()
    }

    pub fn find_restriction(&self, job: &JobName) -> Option<SubjectRestriction> {
        if self.oversized_jobs.contains(job) {
            return Some(SubjectRestriction::Oversized);
        }
        let excluded_jobs = self.list_overlapping_jobs(ListenerGroup::is_excluded_by);
        excluded_jobs.contains(job).then_some(SubjectRestriction::Overlap)
    }

    /// Returns whether one pattern that `team` has marked as `shared` matches every subject that `pattern` matches.
    pub fn is_shared_by_team(&self, pattern: &str, team: &str) -> bool {
        let patterns = self.list_covering_patterns(pattern);
        let mut groups = patterns.iter().flat_map(|pattern| &self.groups[pattern]);
        groups.any(|group| group.is_shared && group.team.as_str() == team)
    }

    /// Lists the jobs of each group for which `predicate` holds with some group whose pattern overlaps its own.
    fn list_overlapping_jobs(
        &self,
        predicate: impl Fn(&ListenerGroup, &ListenerGroup) -> bool,
    ) -> BTreeSet<&JobName> {
        let mut teams_by_first_token = BTreeMap::<&str, BTreeSet<&Team>>::new();
        for (pattern, groups) in &self.groups {
            let teams = teams_by_first_token.entry(get_first_token(pattern)).or_default();
            teams.extend(groups.iter().map(|group| &group.team));
        }
        // The first job of a group identifies it.
        let mut matching_groups = BTreeMap::new();
        for (pattern, groups) in &self.groups {
            if teams_by_first_token[get_first_token(pattern)].len() == 1 {
                continue;
            }
            // Of two overlapping patterns, one starts with the text that precedes the other's first wildcard.
            let prefix = pattern.find(['*', '>']).map(|index| &pattern[..index]);
            let candidates = self.groups.range(prefix.unwrap_or(pattern).to_owned()..).take_while(
                |(other, _)| prefix.map_or(*other == pattern, |prefix| other.starts_with(prefix)),
            );
            let overlapping_groups = candidates
                .filter(|(other, _)| has_common_subject(pattern, other))
                .flat_map(|(_, groups)| groups);
            for other in overlapping_groups {
                let pairs = groups.iter().flat_map(|group| [(group, other), (other, group)]);
                for (group, _) in pairs.filter(|&(left, right)| predicate(left, right)) {
                    matching_groups.insert(&group.listeners[0].job, group);
                }
            }
        }
        let listeners = matching_groups.into_values().flat_map(|group| &group.listeners);
        listeners.map(|listener| &listener.job).collect()
    }

    /// Lists the patterns that match every subject that `subject` matches. The sorted keys serve as a trie.
    fn list_covering_patterns(&self, subject: &str) -> Vec<String> {
        let has_pattern_with_prefix = |prefix: &String| {
            let next_entry = self.groups.range::<String, _>(prefix..).next();
            next_entry.is_some_and(|(pattern, _)| pattern.starts_with(prefix))
        };
        let (mut candidates, mut prefixes) = (Vec::new(), vec![String::new()]);
        for (index, token) in subject.split('.').enumerate() {
            let separator = if index == 0 { "" } else { "." };
            let covering_tokens: &[&str] = match token {
                ">" => &[],
                "*" => &["*"],
                literal => &["*", literal],
            };
            candidates.extend(prefixes.iter().map(|prefix| format!("{prefix}{separator}>")));
            let longer_prefixes = prefixes.iter().flat_map(|prefix| {
                covering_tokens.iter().map(move |token| format!("{prefix}{separator}{token}"))
            });
            prefixes = longer_prefixes.filter(has_pattern_with_prefix).collect();
        }
        candidates.extend(prefixes);
        candidates.retain(|candidate| self.groups.contains_key(candidate));
        candidates
    }
}

fn is_wildcard(token: &str) -> bool {
    matches!(token, "*" | ">")
}

fn get_first_token(pattern: &str) -> &str {
    pattern.split_once('.').map_or(pattern, |(token, _)| token)
}

/// Returns whether some subject matches both patterns.
fn has_common_subject(left_pattern: &str, right_pattern: &str) -> bool {
    let (mut left_tokens, mut right_tokens) = (left_pattern.split('.'), right_pattern.split('.'));
    loop {
        match (left_tokens.next(), right_tokens.next()) {
            (None, None) | (Some(">"), Some(_)) | (Some(_), Some(">")) => return true,
            (Some(left), Some(right)) if left == right || left == "*" || right == "*" => {}
            _ => return false,
        }
    }
}

fn describe_jobs_by_team<'a>(
    jobs: impl IntoIterator<Item = &'a JobName>,
    restriction: SubjectRestriction,
) -> impl Iterator<Item = Problem> {
    let mut first_jobs = BTreeMap::new();
    for job in jobs {
        first_jobs.entry(Team::from_job(job)).or_insert((job, 0)).1 += 1;
    }
    first_jobs.into_iter().map(move |(team, (first_job, job_count))| Problem {
        description: format!(
            "`on_message` is restricted in {}, starting with {first_job}: {}: {}",
            format_count(job_count, "job"),
            restriction.describe_cause(),
            restriction.get_remedy()
        ),
        team: Some(team),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The job `jN` listens on `patterns[N]`.
    fn create_routes(patterns: &[&str]) -> MessageRoutes {
        let lines =
            patterns.iter().enumerate().map(|(index, pattern)| format!("j{index} {pattern}"));
        parse_routes(&Vec::from_iter(lines).join(", "))
    }

    /// `text` is a comma-separated list of `JOB PATTERN` or `JOB PATTERN shared`.
    fn parse_routes(text: &str) -> MessageRoutes {
        let triggers = BTreeMap::from_iter(text.split(", ").map(|entry| {
            let words = Vec::from_iter(entry.split(' '));
            let (job, shared): (JobName, _) = (words[0].parse().unwrap(), words.len() == 3);
            (job, MessageTrigger { subject: words[1].into(), signed: true, shared })
        }));
        MessageRoutes::new(&triggers)
    }

    fn format_listeners(routes: &MessageRoutes, subject: &str) -> String {
        let listeners = routes.find_listeners(subject).unwrap();
        Vec::from_iter(listeners.iter().map(|listener| listener.job.as_str())).join(" ")
    }

    #[test]
    fn delivers_message_to_one_team_unless_all_listeners_are_shared() {
        for (triggers, subject, expected_jobs) in [
            ("a.all in.*, b.one in.x", "in.x", "b.one"),
            ("a.all in.*, b.one in.x", "in.y", "a.all"),
            ("a.one pay.x, pay.all pay.>", "pay.x", "pay.all"),
            ("a.all in.* shared, b.one in.x", "in.x", "b.one"),
            ("a.all in.* shared, b.one in.x shared", "in.x", "a.all b.one"),
        ] {
            assert_eq!(
                format_listeners(&parse_routes(triggers), subject),
                expected_jobs,
                "{triggers}"
            );
        }
        let tied_routes = parse_routes("a.one in.x, b.one in.x");
        assert_eq!(tied_routes.find_listeners("in.x"), Err(AmbiguousSubjectError));
        assert_eq!(tied_routes.list_problems().len(), 2);
    }

    #[test]
    fn reports_overlap_only_to_excluded_team() {
        let routes = parse_routes("a.all in.*, b.one in.x");
        assert_eq!(
            ["a.all", "b.one"].map(|job| routes.find_restriction(&job.parse().unwrap())),
            [Some(SubjectRestriction::Overlap), None]
        );
        let problems = routes.list_problems();
        let [Problem { description, team }] = &problems[..] else { panic!("{problems:?}") };
        assert_eq!(*team, "a".parse().ok());
        assert!(description.contains("a.all") && !description.contains("b.one"), "{description}");
    }

    #[test]
    fn finds_conflict_exactly_if_some_subject_matches_both_patterns() {
        let list_subjects = |tokens: &[&str]| {
            let mut subjects = vec!["s".to_owned()];
            for index in 0.. {
                let Some(prefix) = subjects.get(index).cloned() else { break };
                if prefix.split('.').count() < 4 && !prefix.ends_with('>') {
                    subjects.extend(tokens.iter().map(|token| format!("{prefix}.{token}")));
                }
            }
            subjects
        };
        let subjects = list_subjects(&["x", "xy"]);
        let patterns =
            Vec::from_iter(list_subjects(&["x", "xy", "*", ">"]).into_iter().map(|pattern| {
                let routes = create_routes(&[&pattern]);
                let is_match = |subject: &&String| !format_listeners(&routes, subject).is_empty();
                (pattern, BTreeSet::from_iter(subjects.iter().filter(is_match)))
            }));
        for (left, left_subjects) in &patterns {
            for (right, right_subjects) in &patterns {
                let routes = parse_routes(&format!("a.job {left}, b.job {right}"));
                let expected_count = if left_subjects.is_disjoint(right_subjects) { 0 } else { 2 };
                assert_eq!(routes.list_conflicting_jobs().len(), expected_count, "{left} {right}");
            }
        }
    }

    #[test]
    fn does_not_subscribe_to_stored_subject_above_size_limit() {
        let longest_subject = "a".repeat(MessageTrigger::MAX_SUBJECT_BYTES);
        let routes = create_routes(&[&longest_subject, &format!("{longest_subject}a")]);
        assert_eq!(Vec::from_iter(routes.list_subscription_patterns()), [&longest_subject]);
        let problems = routes.list_problems();
        assert_eq!(problems.len(), 1);
        assert!(problems[0].description.contains("j1: the subject exceeds the limit of 255 bytes"));
    }

    #[test]
    fn finds_listeners_of_all_matching_patterns() {
        let routes = create_routes(&["a.b", "a.*", "a.>", "a.*.c", "a.b", "a", "a.bc", "a.b.>"]);
        for (subject, expected_jobs) in [
            ("a", "j5"),
            ("a.b", "j0 j1 j2 j4"),
            ("a.bc", "j1 j2 j6"),
            ("a.b.c", "j2 j3 j7"),
            ("a.x.c.d", "j2"),
            ("ab", ""),
        ] {
            assert_eq!(format_listeners(&routes, subject), expected_jobs, "{subject}");
        }
    }

    #[test]
    fn subscribes_only_to_patterns_that_no_other_pattern_covers() {
        let routes =
            create_routes(&["a.*", "a.b", "b", "b.*", "b.>", "b.c.>", "c.*.x", "c.x.*", "c.x.x"]);
        assert_eq!(
            Vec::from_iter(routes.list_subscription_patterns()),
            ["a.*", "b", "b.>", "c.*.x", "c.x.*"]
        );
    }
}
