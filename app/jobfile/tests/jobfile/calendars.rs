use expect_test::expect;
use stagger_jobfile::{SourceFile, load_definitions, read_sources_with_calendars};

use crate::{build_editor_variants, encode_utf16};

const HOLIDAYS: &str = "BEGIN:VCALENDAR
BEGIN:VEVENT
DTSTART;VALUE=DATE:20271224
DTEND;VALUE=DATE:20271227
SUMMARY:Christmas\\, long
 er: DTSTART:20270101
CATEGORIES:Religious,Bank\\, federal
BEGIN:VALARM
DURATION:PT5M
DESCRIPTION:Observance
END:VALARM
END:VEVENT
BEGIN:VEVENT
DTSTART;VALUE=DATE:20270202
SUMMARY;LANGUAGE=en:Groundhog Day
DESCRIPTION:Observance\\nNot a day off
END:VEVENT
BEGIN:VEVENT
DTSTART;VALUE=DATE:20271101
SUMMARY:Fête de la Toussaint
CATEGORIES:Religious
END:VEVENT
END:VCALENDAR
";
const HOLIDAY_DATES: &str = "2027-02-02 2027-11-01 2027-12-24 2027-12-25 2027-12-26";

/// Returns the dates that the job in `sources` excepts, or the error message.
fn format_dates(sources: &[SourceFile]) -> String {
    match load_definitions(sources, None) {
        Ok(definitions) => {
            let dates = &definitions.jobs[0].1.timing.calendar.as_ref().unwrap().except;
            Vec::from_iter(dates.iter().map(ToString::to_string)).join(" ")
        }
        Err(problems) => {
            let message = &problems.iter().next().unwrap().message;
            message.trim_prefix("`off` is invalid: jobs/days.ics: ").into()
        }
    }
}

fn format_job_file(calendar: &str) -> String {
    format!(
        "calendars: {{ off: {calendar} }}\njobs: {{ a: {{ schedule: '@daily', except: off }} }}"
    )
}

fn load_calendar(calendar: &str, ics: &str) -> String {
    format_dates(&[
        SourceFile { path: "jobs/a.yaml".into(), text: format_job_file(calendar) },
        SourceFile { path: "jobs/days.ics".into(), text: ics.into() },
    ])
}

/// Each of `events` is a list of properties, separated by spaces.
fn format_events(events: &[&str]) -> String {
    let format_event =
        |event: &&str| format!("BEGIN:VEVENT\n{}\nEND:VEVENT\n", event.replace(' ', "\n"));
    events.iter().map(format_event).collect()
}

fn load_events(events: &[&str]) -> String {
    load_calendar("days.ics", &format_events(events))
}

#[test]
fn ignores_formatting_case_and_concatenation() {
    let other_variants = [
        HOLIDAYS.to_lowercase(),
        HOLIDAYS.replace("\n ", "\n\t"),
        format!("{HOLIDAYS}\u{feff}{HOLIDAYS}"),
    ];
    for ics in build_editor_variants(HOLIDAYS).into_iter().chain(other_variants) {
        assert_eq!(load_calendar("days.ics", &ics), HOLIDAY_DATES, "{ics:?}");
    }
}

#[test]
fn reads_utf16_and_folds_inside_multibyte_characters() {
    let directory = tempfile::tempdir().unwrap();
    let job_file = directory.path().join("jobs.yaml");
    let yaml = format_job_file("{ file: days.ics, include: Fête de la Toussaint }");
    std::fs::write(&job_file, encode_utf16(&yaml)).unwrap();
    let (head, tail) = HOLIDAYS.as_bytes().split_at(HOLIDAYS.find('ê').unwrap() + 1);
    for bytes in
        [[head, b"\r\n ", tail].concat(), [head, b"\n\t", tail].concat(), encode_utf16(HOLIDAYS)]
    {
        std::fs::write(directory.path().join("days.ics"), bytes).unwrap();
        let sources = read_sources_with_calendars(std::slice::from_ref(&job_file), |_| {}).unwrap();
        assert_eq!(format_dates(&sources), "2027-11-01");
    }
}

#[test]
fn expands_recurrence_rules() {
    for (start, rule, expected) in [
        ("20190419", "", "2019-04-19"),
        ("20261225", "FREQ=YEARLY;COUNT=2", "2026-12-25 2027-12-25"),
        (
            "20260525",
            "FREQ=YEARLY;BYMONTH=5;BYDAY=-1MO;UNTIL=20280529T000000Z",
            "2026-05-25 2027-05-31 2028-05-29",
        ),
        ("20961122", "FREQ=YEARLY;INTERVAL=2;BYDAY=4TH;BYMONTH=11", "2096-11-22 2098-11-27"),
        ("20260119", "FREQ=YEARLY;BYMONTH=1;BYDAY=MO;BYSETPOS=3;COUNT=2", "2026-01-19 2027-01-18"),
        (
            "20261103",
            "FREQ=YEARLY;BYMONTH=11;BYDAY=TU;BYMONTHDAY=2,3,4,5,6,7,8;COUNT=2",
            "2026-11-03 2027-11-02",
        ),
        (
            "20270131",
            "FREQ=MONTHLY;BYMONTHDAY=-1;UNTIL=20270331",
            "2027-01-31 2027-02-28 2027-03-31",
        ),
        (
            "20270102",
            "freq=weekly;byday=sa,su;byhour=1,2;count=3;",
            "2027-01-02 2027-01-03 2027-01-09",
        ),
        ("20270101", "FREQ=DAILY;\t\n\tCOUNT=2", "2027-01-01 2027-01-02"),
        ("20920229", "FREQ=YEARLY", "2092-02-29 2096-02-29"),
        ("20270101", "FREQ=WEEKLY;BYDAY=MO;COUNT=2", "2027-01-01 2027-01-04"),
        ("20270101", "FREQ=YEARLY;INTERVAL=100;BYMONTH=2;BYMONTHDAY=30", "2027-01-01"),
        ("20270101", "FREQ=DAILY;UNTIL=20200101", "2027-01-01"),
    ] {
        assert_eq!(
            load_events(&[&format!("DTSTART;VALUE=DATE:{start} RRULE:{rule}")]),
            expected,
            "{rule}"
        );
    }
}

#[test]
fn converts_until_to_time_zone_of_event() {
    for zone in ["Europe/Berlin", "Unknown"] {
        for (until, expected) in
            [("20270101T230000Z", "2027-01-01 2027-01-02"), ("20270101T225959Z", "2027-01-01")]
        {
            let event =
                format!("DTSTART;TZID={zone}:20270101T000000 RRULE:FREQ=DAILY;UNTIL={until}");
            assert_eq!(load_events(&[&event]), expected, "{event}");
        }
    }
}

#[test]
fn applies_added_removed_moved_and_cancelled_occurrences() {
    assert_eq!(
        load_events(&[
            "UID:1 RECURRENCE-ID:20280403 DTSTART:20280326",
            "UID:1 DTSTART:20260403 RRULE:FREQ=YEARLY;COUNT=6 EXDATE:20260403,20290403 EXDATE:20300403 RDATE:20400101",
            "UID:1 RECURRENCE-ID:20270403 DTSTART:20270403 STATUS:CANCELLED",
            "UID:2 RECURRENCE-ID:20310403 DTSTART:20500101",
        ]),
        "2028-03-26 2031-04-03 2040-01-01 2050-01-01"
    );
}

#[test]
fn uses_revision_with_highest_sequence() {
    assert_eq!(
        load_events(&[
            "UID:moved SEQUENCE:10 DTSTART:20270105",
            "UID:moved SEQUENCE:9 DTSTART:20270101",
            "UID:cancelled DTSTART:20270201",
            "UID:cancelled SEQUENCE:1 DTSTART:20270201 STATUS:CANCELLED",
            "UID:reused DTSTART:20270301",
            "UID:reused DTSTART:20270302",
            "UID:series DTSTART:20270401 RRULE:FREQ=WEEKLY;COUNT=2",
            "UID:series SEQUENCE:1 RECURRENCE-ID:20270408 DTSTART:20270409",
            "UID:series SEQUENCE:2 RECURRENCE-ID:20270408 DTSTART:20270410",
        ]),
        "2027-01-05 2027-03-01 2027-03-02 2027-04-01 2027-04-10"
    );
    let error = load_events(&["UID:1 DTSTART:20270101", "UID:1 SEQUENCE:x DTSTART:20270102"]);
    assert!(error.contains("has the invalid SEQUENCE `x`"), "{error}");
}

#[test]
fn accepts_only_local_midnight_as_time_of_occurrence() {
    let series = "UID:1 DTSTART:20270301 RRULE:FREQ=WEEKLY;COUNT=2";
    for error in [
        load_events(&[&format!("{series} EXDATE:20270307T230000Z")]),
        load_events(&[series, "UID:1 RECURRENCE-ID:20270307T230000Z DTSTART:20270310"]),
    ] {
        assert!(error.contains("`20270307T230000Z`, whose time matches no occurrence"), "{error}");
    }
    for event in [
        &format!("{series} EXDATE;TZID=Europe/Berlin:20270308T000000"),
        "DTSTART;TZID=Europe/Berlin:20270301T000000 RRULE:FREQ=WEEKLY;COUNT=2 EXDATE:20270307T230000Z",
    ] {
        assert_eq!(load_events(&[event]), "2027-03-01");
    }
}

#[test]
fn filters_override_by_fields_of_its_series_unless_it_has_them() {
    let ics = format_events(&[
        "UID:1 CATEGORIES:Federal DTSTART:20270301 RRULE:FREQ=WEEKLY;COUNT=3",
        "UID:1 RECURRENCE-ID:20270308 DTSTART:20270309",
        "UID:1 RECURRENCE-ID:20270315 DTSTART:20270316 CATEGORIES:Local",
    ]);
    for (key, expected) in [("include", "2027-03-01 2027-03-09"), ("exclude", "2027-03-16")] {
        let calendar = format!("{{ file: days.ics, {key}: {{ category: Federal }} }}");
        assert_eq!(load_calendar(&calendar, &ics), expected);
    }
}

#[test]
fn rejects_file_without_calendar() {
    for text in ["", "<html>Sign in</html>"] {
        assert!(load_calendar("days.ics", text).starts_with("the file is not an iCalendar file"));
    }
    assert!(load_calendar("days.ics", "BEGIN:VCALENDAR\nEND:VCALENDAR").contains("0 event dates"));
}

#[test]
fn rounds_end_of_all_day_event_to_whole_days() {
    for (properties, expected) in [
        ("DTSTART:20270101 DURATION:P2D RDATE:20270102", "2027-01-01 2027-01-02 2027-01-03"),
        ("DTSTART:20270101 DTEND:20270101", "2027-01-01"),
        ("DTSTART:20270101 DTEND:20270101T050001Z", "2027-01-01"),
        ("DTSTART:20270101 DTEND:20270102T050000Z", "2027-01-01"),
        ("DTSTART:20270101T000000 DTEND:20270102T235959", "2027-01-01 2027-01-02"),
        (
            "DTSTART:20270101 DURATION:P2D RDATE:20270301",
            "2027-01-01 2027-01-02 2027-03-01 2027-03-02",
        ),
    ] {
        assert_eq!(load_events(&[properties]), expected, "{properties}");
    }
}

#[test]
fn filters_events_by_summary_category_and_description() {
    for (filter, expected) in [
        ("include: groundhog day", "2027-02-02"),
        ("include: ['FÊTE*', '*hog*']", "2027-02-02 2027-11-01"),
        ("include: { category: 'Bank, federal' }", "2027-12-24 2027-12-25 2027-12-26"),
        ("include: { category: Religious }, exclude: { summary: 'Christmas, *' }", "2027-11-01"),
        ("exclude: { description: 'Observance*' }", "2027-11-01 2027-12-24 2027-12-25 2027-12-26"),
    ] {
        assert_eq!(
            load_calendar(&format!("{{ file: days.ics, {filter} }}"), HOLIDAYS),
            expected,
            "{filter}"
        );
    }
    let with_meeting = HOLIDAYS.replace("20270202", "20270202T090000");
    assert_eq!(
        load_calendar("[2027-01-01, { file: days.ics, include: 'F*' }]", &with_meeting),
        "2027-01-01 2027-11-01"
    );
}

#[test]
fn rejects_invalid_filters() {
    let calendars = [
        "{ file: days.ics, exclude: Groundhog }",
        "{ file: days.ics, exclude: '*' }",
        "{ file: days.ics, include: [] }",
        "{ file: days.ics, include: { categories: Religious } }",
        "{ file: days.txt }",
        "{ include: Religious }",
    ];
    expect![[r#"
        the pattern `Groundhog` matches the SUMMARY of no event: correct or remove the pattern, or add `*` to match part of a value
        the calendar file has 0 event dates: expected at least 1 all-day VEVENT that is neither cancelled nor excluded
        `include` is invalid: it has no pattern; add one, or remove the key
        unknown key `categories`: did you mean `category`?
        `file` has the invalid value `days.txt`: expected the name of an .ics file
        `off` is invalid: the item is missing the required key `file`: add the name of an .ics file
    "#]]
        .assert_eq(&calendars.map(|calendar| load_calendar(calendar, HOLIDAYS) + "\n").concat());
}

#[test]
fn rejects_invalid_events() {
    let events = [
        "SUMMARY:Meeting DTSTART:20270101T090000 DTEND:20270101T100000",
        "SUMMARY:Undated",
        "DTSTART:2027-01-01",
        "DTSTART:20270102 DTEND:20270101",
        "DTSTART:20270101 DTSTART:20270102",
        "DTSTART:20270101 RRULE=FREQ=YEARLY",
        "DTSTART:20270101 RRULE:COUNT=2",
        "DTSTART:20270101 RRULE:FREQ=HOURLY",
        "DTSTART:20270101 RRULE:FREQ=YEARLY;INTERVAL=0",
        "DTSTART:20270101 RRULE:FREQ=YEARLY;RSCALE=CHINESE",
        "DTSTART:20270101 RRULE:FREQ=YEARLY;BYDAY=éM",
        "DTSTART:20270101 RRULE:FREQ=YEARLY;BYDAY=MOTU",
        "DTSTART:20270101 RRULE:FREQ=WEEKLY;BYDAY=2MO",
        "DTSTART:20270101 RRULE:FREQ=MONTHLY;BYDAY=MO,1TU",
        "DTSTART:20270101 EXRULE:FREQ=YEARLY",
        "UID:1 DTSTART:20270101 END:VEVENT BEGIN:VEVENT UID:1 RECURRENCE-ID;RANGE=THISANDFUTURE:20270101",
        "DTSTART:20270101 BEGIN:VEVENT",
        "DTSTART:20270101 END:VCALENDAR",
    ];
    expect![[r#"
        the event `Meeting` on line 1 is not an all-day event, because it lasts from 2027-01-01T09:00:00 to 2027-01-01T10:00:00: use dates in the format YYYYMMDD, or `exclude` the event
        the event `Undated` on line 1 has no DTSTART: add its date, or remove the event
        the event on line 1 has the invalid DTSTART `2027-01-01`: expected a date in the format YYYYMMDD
        the event on line 1 ends on 2027-01-01, before its start on 2027-01-02: correct DTSTART or DTEND
        the event on line 1 has several values of DTSTART: remove all but one
        line 3 is not a valid property: expected NAME:VALUE
        the event on line 1 has the invalid RRULE `COUNT=2`: RRule parsing error: The property `FREQ` wasn't found, and it is required.
        the event on line 1 has the invalid RRULE `FREQ=HOURLY`: FREQ must be DAILY, WEEKLY, MONTHLY or YEARLY
        the event on line 1 has the invalid RRULE `FREQ=YEARLY;INTERVAL=0`: INTERVAL must be a positive integer
        the event on line 1 has the invalid RRULE `FREQ=YEARLY;RSCALE=CHINESE`: RRule parsing error: `RSCALE` is not a valid property parameter.
        the event on line 1 has the invalid RRULE `FREQ=YEARLY;BYDAY=éM`: remove the character 'é'
        the event on line 1 has the invalid RRULE `FREQ=YEARLY;BYDAY=MOTU`: BYDAY has the value `MOTU`, expected a weekday such as MO, 2MO or -1MO
        the event on line 1 has the invalid RRULE `FREQ=WEEKLY;BYDAY=2MO`: a numbered weekday in BYDAY requires FREQ=MONTHLY or FREQ=YEARLY
        the event on line 1 has the invalid RRULE `FREQ=MONTHLY;BYDAY=MO,1TU`: BYDAY has both numbered and unnumbered weekdays, which is not supported: use two events
        the event on line 1 has an EXRULE, which is obsolete: list the dates in EXDATE
        the event on line 5 has a RECURRENCE-ID with RANGE, which is not supported: split the recurring event in two
        line 3 starts an event inside another component: add the missing END line
        line 3 ends the component `VCALENDAR`, which is not the innermost open component: add the missing BEGIN or END line
    "#]].assert_eq(&events.map(|event| load_events(&[event]) + "\n").concat());
    assert!(load_calendar("days.ics", &HOLIDAYS[..150]).contains("truncated"));
    assert!(load_calendar("days.ics", &HOLIDAYS.replace('\n', "\r")).contains("line endings"));
}

#[test]
fn bounds_dates_and_search() {
    for event in ["DTSTART:20270101 RRULE:FREQ=DAILY", "DTSTART:20270101 DTEND:99991231"] {
        assert!(load_events(&[event]).contains("limit of 10000 dates"), "{event}");
    }
    let empty_rule = "DTSTART:20270101 RRULE:FREQ=YEARLY;INTERVAL=100;BYMONTH=2;BYMONTHDAY=30";
    assert!(load_events(&[empty_rule; 100]).contains("limit of 30000000 searched days"));
    assert!(load_calendar("days.ics", &"BEGIN:A\n".repeat(100_000)).contains("truncated"));
}
