use std::collections::BTreeSet;

use expect_test::expect;
use stagger_model::TokenId;
use stagger_model::work::WorkerId;
use strum::VariantNames;

use super::*;

const DOCUMENT: &str = include_str!("../../../../../docs/attempt-states.md");
const DUE_AT: Duration = Duration::from_secs(5);

/// The names of a phase, an event and the next phase.
type PhaseTransition = (&'static str, &'static str, &'static str);

fn create_lease(worker_name: &str, is_probe: bool) -> AttemptLease {
    let worker = WorkerId { name: worker_name.into(), boot: 1, token: TokenId::ROOT };
    AttemptLease { worker, request_id: 1, duration: Duration::from_secs(10), is_probe }
}

fn list_phases() -> [AttemptPhase; AttemptPhase::VARIANTS.len()] {
    use AttemptPhase::*;
    let lease = create_lease("a", false);
    [
        Created,
        Backoff(DUE_AT),
        AwaitingPoll(DUE_AT),
        Deferred,
        Gated(WaitReason::Overlap),
        Ready(1),
        Leased(lease.clone()),
        Orphaned(lease),
        Unknown(Reason::Interrupted),
        Finished,
    ]
}

fn list_events() -> [AttemptEvent; AttemptEvent::VARIANTS.len()] {
    use AttemptEvent::*;
    let lease = create_lease("b", false);
    [
        ScheduleRetry(DUE_AT),
        SchedulePoll(DUE_AT),
        EndBackoff,
        Gate(WaitReason::MaxParallel),
        Enqueue(2),
        Rotate(2),
        Lease(lease.clone()),
        Orphan,
        Adopt(lease),
        LoseOutcome(Reason::Interrupted),
        Restore,
        Report,
        Close,
    ]
}

fn get_next_phase_name(phase: &AttemptPhase, event: &AttemptEvent) -> Option<&'static str> {
    get_next_phase(phase, event.clone()).ok().map(Into::into)
}

fn list_legal_transitions() -> BTreeSet<PhaseTransition> {
    let mut transitions = BTreeSet::new();
    for phase in &list_phases() {
        for event in &list_events() {
            let next_phase = get_next_phase_name(phase, event);
            transitions.extend(next_phase.map(|next| (phase.into(), event.into(), next)));
        }
    }
    transitions
}

/// Lists the lines of the document's section `heading`.
fn list_section_lines(heading: &str) -> impl Iterator<Item = &'static str> {
    let section = DOCUMENT.split("\n## ").find(|section| section.lines().next() == Some(heading));
    section.expect(heading).lines().map(str::trim)
}

/// Lists the rows of the table in the section `heading`. Each cell is the list of its code spans.
fn list_table_rows(heading: &str) -> impl Iterator<Item = Vec<Vec<&'static str>>> {
    let list_code_spans =
        |cell: &'static str| cell.split('`').skip(1).step_by(2).collect::<Vec<_>>();
    let rows = list_section_lines(heading).filter(|line| line.starts_with("| `"));
    rows.map(move |row| row.split('|').skip(1).map(list_code_spans).collect())
}

#[test]
fn matches_phase_by_event_table() {
    let (phases, events) = (list_phases(), list_events());
    let format_row = |label: &str, cells: &[&str]| {
        let cells: String = cells.iter().map(|cell| format!(" {cell:12}")).collect();
        format!("{label:13}{}\n", cells.trim_end())
    };
    let mut table = format_row("event/phase", AttemptPhase::VARIANTS);
    for event in &events {
        let cells = phases.each_ref().map(|phase| get_next_phase_name(phase, event).unwrap_or("-"));
        table += &format_row(event.into(), &cells);
    }
    expect![[r#"
        event/phase   Created      Backoff      AwaitingPoll Deferred     Gated        Ready        Leased       Orphaned     Unknown      Finished
        ScheduleRetry Backoff      -            -            -            -            -            -            -            -            -
        SchedulePoll  AwaitingPoll -            -            -            -            -            -            -            -            -
        EndBackoff    -            Deferred     -            -            -            -            -            -            -            -
        Gate          Gated        -            Gated        Gated        Gated        Gated        Gated        -            Gated        -
        Enqueue       Ready        -            Ready        Ready        Ready        Ready        Ready        -            Ready        -
        Rotate        -            -            -            -            -            Ready        -            -            -            -
        Lease         -            -            -            -            -            Leased       -            -            -            -
        Orphan        -            -            -            -            -            -            Orphaned     -            -            -
        Adopt         -            -            -            -            -            -            -            Leased       -            -
        LoseOutcome   -            -            -            -            Unknown      Unknown      Unknown      -            Unknown      -
        Restore       -            Unknown      Unknown      Unknown      Unknown      Unknown      Unknown      Unknown      Unknown      -
        Report        -            -            -            -            Finished     Finished     Finished     -            Finished     -
        Close         -            Finished     Finished     Finished     Finished     Finished     Finished     Finished     Finished     -
    "#]].assert_eq(&table);
}

#[test]
fn matches_documented_diagram() {
    let mut documented_transitions = BTreeSet::new();
    for (edge, events) in list_section_lines("Diagram").filter_map(|line| line.split_once(": ")) {
        if let Some((phase, next_phase)) = edge.split_once(" --> ") {
            documented_transitions
                .extend(events.split(", ").map(|event| (phase, event, next_phase)));
        }
    }
    assert_eq!(documented_transitions, list_legal_transitions());
}

#[test]
fn matches_documented_tables() {
    let documented_phases: Vec<_> = list_table_rows("Phases").map(|row| row[0][0]).collect();
    assert_eq!(documented_phases, AttemptPhase::VARIANTS);

    let mut documented_transitions = BTreeSet::new();
    for row in list_table_rows("Transitions") {
        documented_transitions.extend(row[1].iter().map(|&phase| (phase, row[0][0], row[2][0])));
    }
    assert_eq!(documented_transitions, list_legal_transitions());
}

#[test]
fn preserves_probe_flag_across_adoption() {
    let leased = AttemptPhase::Leased(create_lease("a", true));
    let orphaned = get_next_phase(&leased, AttemptEvent::Orphan).unwrap();
    assert_eq!(orphaned, AttemptPhase::Orphaned(create_lease("a", true)));

    let adopted = get_next_phase(&orphaned, AttemptEvent::Adopt(create_lease("b", false)));
    assert_eq!(adopted, Ok(AttemptPhase::Leased(create_lease("b", true))));
}

#[test]
fn reports_phase_and_event_of_illegal_transition() {
    let error = get_next_phase(&AttemptPhase::Backoff(DUE_AT), AttemptEvent::Enqueue(1));
    assert_eq!(error.unwrap_err().to_string(), "event Enqueue is illegal in phase Backoff");
}
