//! The keys of a pool.

use std::collections::BTreeMap;

use stagger_model::{PoolName, PoolSpec, RateLimit, Team, parse_duration};

use crate::declaration::DefaultValue::*;
use crate::declaration::ValueType::*;
use crate::declaration::{DeclaredSpec, KeyDeclaration, ObjectParser, ParseContext};
use crate::diagnostics::Diagnostic;
use crate::yaml::MapEntry;

pub(super) const MAX_SLOTS: u32 = 1_000_000;
/// Allows shares as small as 0.1%.
const MAX_TEAM_WEIGHT: u32 = 1_000;
/// Keeps the definition of a pool within one log entry.
const MAX_WEIGHTED_TEAMS: usize = 1_000;

pub(crate) const POOL_KEYS: &[KeyDeclaration<PoolSpec>] = &[
    KeyDeclaration {
        name: "slots",
        value_type: Count,
        default: Described("1,000,000 if `rate` is set"),
        example: "8",
        meaning: "The maximum number of slots in use at once. A pool requires `slots`, `rate`, or \
            both.",
        parse: |pool, entry, _| entry.read_integer(1..=MAX_SLOTS).map(|slots| pool.slots = slots),
        diff: |pool, field| field.write_value(pool.slots),
    },
    KeyDeclaration {
        name: "per_team",
        value_type: Count,
        default: Described("no limit"),
        example: "4",
        meaning: "The maximum number of slots that one team may use, regardless of `priority`.",
        parse: |pool, entry, _| {
            entry.read_integer(1..=MAX_SLOTS).map(|limit| pool.per_team = Some(limit))
        },
        diff: |pool, field| field.write_optional_value(pool.per_team),
    },
    KeyDeclaration {
        name: "team_weights",
        value_type: Map(&Count),
        default: Described("1 for each team"),
        example: "{ finance: 3 }",
        meaning: "Each team's [share](herd-control.md#teams) of a full pool, as a weight from 1 \
            to 1,000.",
        parse: |pool, entry, _| read_team_weights(entry).map(|weights| pool.team_weights = weights),
        diff: |pool, field| field.write_entries(&pool.team_weights),
    },
    KeyDeclaration {
        name: "rate",
        value_type: Scalar("`COUNT/DURATION` or `none`"),
        default: Literal("none"),
        example: "5/s",
        meaning: "The maximum rate at which attempts start. Starts are evenly spaced, so `1/10m` \
            allows one every ten minutes.",
        parse: |pool, entry, _| {
            entry.read_value_unless_disabled(read_rate_limit).map(|rate| pool.rate = rate)
        },
        diff: |pool, field| field.write_optional_value(pool.rate),
    },
    KeyDeclaration {
        name: "retry_budget",
        value_type: Scalar("percentage or `none`"),
        default: Literal("10%"),
        example: "20%",
        meaning: "The [limit on failed retries](herd-control.md#retries), as a percentage of \
            each team's first attempts.",
        parse: |pool, entry, _| {
            entry
                .read_value_unless_disabled(read_percentage)
                .map(|budget| pool.retry_budget = budget)
        },
        diff: |pool, field| {
            field.write_optional_value(pool.retry_budget.map(|percentage| format!("{percentage}%")))
        },
    },
    KeyDeclaration {
        name: "breaker",
        value_type: Boolean,
        default: Literal("true"),
        example: "false",
        meaning: "Enables the [circuit breaker](herd-control.md#the-breaker), which blocks the \
            pool's queue while several of its jobs fail.",
        parse: |pool, entry, _| entry.read_bool().map(|breaker| pool.breaker = breaker),
        diff: |pool, field| field.write_value(pool.breaker),
    },
    KeyDeclaration {
        name: "team",
        value_type: Scalar("team name"),
        default: Described("the team that applies the file, or else that of its first job"),
        example: "finance",
        meaning: "The team that owns the pool.",
        parse: |pool, entry, _| entry.parse_value().map(|team| pool.team = team),
        diff: |pool, field| field.write_value(&pool.team),
    },
];

impl DeclaredSpec for PoolSpec {
    type Draft<'a> = Self;
}

#[derive(Clone, Debug, PartialEq)]
pub struct PoolDefinition {
    pub name: PoolName,
    pub spec: PoolSpec,
    /// If false, `spec.team` is inferred, and the owner of an existing pool takes precedence.
    pub has_explicit_team: bool,
}

impl PoolDefinition {
    /// Returns the spec to apply to an existing pool that belongs to `owner`.
    pub fn to_spec_with_owner(&self, owner: &Team) -> PoolSpec {
        PoolSpec {
            team: if self.has_explicit_team { &self.spec.team } else { owner }.clone(),
            ..self.spec.clone()
        }
    }
}

pub(crate) fn read_pool(
    entry: &MapEntry,
    inferred_team: &Team,
    context: &mut ParseContext,
) -> Result<PoolDefinition, Diagnostic> {
    let name = entry
        .key
        .parse()
        .map_err(|reason| entry.position.to_diagnostic(format!("invalid pool name: {reason}")))?;
    let mut spec = PoolSpec::new(inferred_team.clone(), MAX_SLOTS);
    let parser = ObjectParser::new(entry, POOL_KEYS)?;
    parser.parse_keys(&mut spec, context, |name| name == "team")?;
    if !parser.has_key("slots") && !parser.has_key("rate") {
        return entry.reject_value("a pool requires `slots`, `rate`, or both");
    }
    parser.parse_keys(&mut spec, context, |name| name != "team")?;
    Ok(PoolDefinition { name, spec, has_explicit_team: parser.has_key("team") })
}

fn read_team_weights(entry: &MapEntry) -> Result<BTreeMap<Team, u32>, Diagnostic> {
    let weights = entry.node.read_entries(&entry.key)?;
    if weights.len() > MAX_WEIGHTED_TEAMS {
        return entry.reject_value(format!(
            "the map has {} teams, which exceeds the limit of {MAX_WEIGHTED_TEAMS}; omit the teams with weight 1",
            weights.len()
        ));
    }
    let read_weight = |weight: &MapEntry| {
        let team = weight.key.parse().map_err(|reason| weight.position.to_diagnostic(reason))?;
        Ok((team, weight.read_integer(1..=MAX_TEAM_WEIGHT)?))
    };
    weights.iter().map(read_weight).collect()
}

fn read_rate_limit(entry: &MapEntry) -> Result<RateLimit, Diagnostic> {
    let parse_rate = |text: &str| {
        let (starts, per) = text.split_once('/')?;
        let per = per.trim().to_ascii_lowercase();
        let per = parse_duration(&per).or_else(|_| parse_duration(&format!("1{per}"))).ok()?;
        Some(RateLimit { start_count: starts.trim().parse().ok()?, period: per })
            .filter(|rate| rate.start_count > 0 && !rate.period.is_zero())
    };
    parse_rate(entry.read_text()?)
        .map_or_else(|| entry.reject_scalar("expected COUNT/DURATION, such as 5/s or 1/10m"), Ok)
}

fn read_percentage(entry: &MapEntry) -> Result<u32, Diagnostic> {
    let percentage =
        entry.read_text()?.strip_suffix('%').and_then(|number| number.trim().parse().ok());
    percentage.map_or_else(
        || entry.reject_scalar("expected an integer percentage, such as 10%, or `none`"),
        Ok,
    )
}
