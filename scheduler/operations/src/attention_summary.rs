//! Summarizes the items that need attention as problems of `stagger status`.

use stagger_model::text::format_count;

use crate::attention::{AttentionItem, AttentionKind};

/// Keeps a problem to about one line. It counts the other items.
const MAX_NAMED_ITEMS: usize = 3;

/// Describes each open breaker, and summarizes each other kind in one problem, most severe first.
pub fn summarize_attention_items(mut items: Vec<AttentionItem>) -> Vec<String> {
    // The status has a count of the failing jobs, and a large cluster always has some.
    items.retain(|item| item.get_kind() != AttentionKind::Failing);
    items.sort_unstable_by(AttentionItem::compare_by_severity);
    let groups = items.chunk_by(|left, right| left.get_kind() == right.get_kind());
    groups.flat_map(describe_group).collect()
}

/// `items` have the same kind.
fn describe_group(items: &[AttentionItem]) -> Vec<String> {
    const WHY_REMEDY: &str = "see `stagger why LAUNCH`";
    let (noun, condition, remedy) = match items[0].get_kind() {
        AttentionKind::DeadWorker => (
            "worker",
            "stopped sending heartbeats without draining",
            "see `stagger workers --include-dead`",
        ),
        AttentionKind::OpenBreaker => return items.iter().filter_map(describe_breaker).collect(),
        AttentionKind::Unknown => {
            let problem =
                "outcomes are unknown: see `stagger runs --state unknown`, then `stagger resolve`";
            return vec![problem.into()];
        }
        AttentionKind::MissingWorker => ("run", "blocked by a missing worker", WHY_REMEDY),
        AttentionKind::PausedPool => ("run", "blocked by a paused pool", WHY_REMEDY),
        AttentionKind::Blocked => {
            ("run", "blocked by a failed or missing upstream run", WHY_REMEDY)
        }
        AttentionKind::Late => ("job", "missed a deadline", "see `stagger why JOB`"),
        AttentionKind::Failing => return Vec::new(),
    };
    let get_name =
        |item: &AttentionItem| item.get_launch().map_or(item.name.into(), ToString::to_string);
    let mut names = Vec::from_iter(items.iter().take(MAX_NAMED_ITEMS).map(get_name));
    if items.len() > names.len() {
        names.push(format!("and {} more", items.len() - names.len()));
    }
    vec![format!(
        "{} {condition} ({}): {remedy}",
        format_count(items.len(), noun),
        names.join(", ")
    )]
}

/// A breaker that is open for one team is the problem `team_breaker_open`, which the state describes.
fn describe_breaker(item: &AttentionItem) -> Option<String> {
    item.get_team().is_none().then(|| {
        format!(
            "the pool {} has an open breaker, because several of its jobs are failing",
            item.name
        )
    })
}
