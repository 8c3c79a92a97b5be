//! Tests the parsing and evaluation of cron expressions.

use expect_test::expect;

use crate::{build_plan, iter_occurrences, list_next_scheduled_times};

fn format_parse_results(schedules: &[&str]) -> String {
    let format_parse_result = |schedule: &&str| match build_plan("sales.nightly", schedule, "UTC") {
        Ok(_) => format!(
            "{schedule:22} {}\n",
            list_next_scheduled_times(schedule, "UTC", "2027-01-01T00:00:00Z", 3).join(" ")
        ),
        Err(error) => format!("{schedule:22} {error}\n"),
    };
    schedules.iter().map(format_parse_result).collect()
}

#[test]
fn parses_cron_syntax_and_extensions() {
    expect![[r#"
        @weekly                2027-01-03T00:00:00Z 2027-01-10T00:00:00Z 2027-01-17T00:00:00Z
        */20 * * * * *         2027-01-01T00:00:20Z 2027-01-01T00:00:40Z 2027-01-01T00:01:00Z
        0 1/11 * * *           2027-01-01T01:00:00Z 2027-01-01T12:00:00Z 2027-01-01T23:00:00Z
        0 9 * * sat-sun        2027-01-02T09:00:00Z 2027-01-03T09:00:00Z 2027-01-09T09:00:00Z
        0 9 13 * fri           2027-01-01T09:00:00Z 2027-01-08T09:00:00Z 2027-01-13T09:00:00Z
        0 9 */2 * fri          2027-01-01T09:00:00Z 2027-01-15T09:00:00Z 2027-01-29T09:00:00Z
        0 9 L * *              2027-01-31T09:00:00Z 2027-02-28T09:00:00Z 2027-03-31T09:00:00Z
        0 9 LW * *             2027-01-29T09:00:00Z 2027-02-26T09:00:00Z 2027-03-31T09:00:00Z
        0 9 2W * *             2027-01-01T09:00:00Z 2027-02-02T09:00:00Z 2027-03-02T09:00:00Z
        0 9 * * 5L             2027-01-29T09:00:00Z 2027-02-26T09:00:00Z 2027-03-26T09:00:00Z
        0 9 * * mon#2          2027-01-11T09:00:00Z 2027-02-08T09:00:00Z 2027-03-08T09:00:00Z
        0 0 29 2 *             2028-02-29T00:00:00Z 2032-02-29T00:00:00Z 2036-02-29T00:00:00Z
        0 6 * * *|30 18 * * *  2027-01-01T06:00:00Z 2027-01-01T18:30:00Z 2027-01-02T06:00:00Z
    "#]]
    .assert_eq(&format_parse_results(&[
        "@weekly",
        "*/20 * * * * *",
        "0 1/11 * * *",
        "0 9 * * sat-sun",
        "0 9 13 * fri",
        "0 9 */2 * fri",
        "0 9 L * *",
        "0 9 LW * *",
        "0 9 2W * *",
        "0 9 * * 5L",
        "0 9 * * mon#2",
        "0 0 29 2 *",
        "0 6 * * *|30 18 * * *",
    ]));
}

#[test]
fn hashes_ignores_or_rejects_bare_question_mark() {
    expect![[r#"
        ? ? * * ?              2027-01-04T01:58:07Z 2027-01-11T01:58:07Z 2027-01-18T01:58:07Z
        ? ? ? * *              2027-01-16T01:58:07Z 2027-02-16T01:58:07Z 2027-03-16T01:58:07Z
        0 0 * * H              2027-01-04T00:00:00Z 2027-01-11T00:00:00Z 2027-01-18T00:00:00Z
        0 9 ? * MON            2027-01-04T09:00:00Z 2027-01-11T09:00:00Z 2027-01-18T09:00:00Z
        0 0 9 ? * MON          2027-01-04T09:00:00Z 2027-01-11T09:00:00Z 2027-01-18T09:00:00Z
        0 0 * * ?              a bare `?` in the day of week field is ambiguous: write `*` for daily, as in Quartz and Kubernetes, or `H` for one day a week
        0 0 12 * * ?           a bare `?` in the day of week field is ambiguous: write `*` for daily, as in Quartz and Kubernetes, or `H` for one day a week
        0 0 9 ? * 2            the day of week `2` is ambiguous: Quartz counts Sunday as 1, and cron as 0: use a name, such as MON
    "#]].assert_eq(&format_parse_results(&[
        "? ? * * ?",
        "? ? ? * *",
        "0 0 * * H",
        "0 9 ? * MON",
        "0 0 9 ? * MON",
        "0 0 * * ?",
        "0 0 12 * * ?",
        "0 0 9 ? * 2",
    ]));
}

#[test]
fn reports_cause_and_hint_for_invalid_expression() {
    expect![[r#"
        60 * * * *             the minute `60` is out of range: use 0 to 59
        */0 * * * *            the minute `*/0` has a step of zero: write a step of 1 or more
        0 22-2 * * *           the hour range `22-2` starts after its end, so it is empty and never fires: a range does not wrap, so write `22-23,0-2`
        0 0 30 2 *             the expression never fires, because its day fields match no date in its months: choose a day that exists, or write `L` for the last day of the month
        0 0 * mon *            `mon` is not the name or number of a month: use 1 to 12 or jan to dec
        0 0 * * 1#6            the day of week `1#6` has an invalid week number: use #1 to #5
        * * * *                the expression has 4 fields: write five (minute, hour, day of month, month, day of week), or six with seconds first
        @reboot                the macro `@reboot` is not supported: start the command from the host's service manager
    "#]].assert_eq(&format_parse_results(&[
        "60 * * * *",
        "*/0 * * * *",
        "0 22-2 * * *",
        "0 0 30 2 *",
        "0 0 * mon *",
        "0 0 * * 1#6",
        "* * * *",
        "@reboot",
    ]));
}

#[test]
fn launches_once_at_end_of_dst_gap() {
    let times =
        list_next_scheduled_times("0 2 * * *", "America/New_York", "2019-03-09T00:00:00Z", 3);
    assert_eq!(times, ["2019-03-09T07:00:00Z", "2019-03-10T07:00:00Z", "2019-03-11T06:00:00Z"]);
}

#[test]
fn launches_fixed_time_once_and_wildcard_twice_in_dst_fold() {
    let list_times_across_fold =
        |schedule| list_next_scheduled_times(schedule, "Europe/Berlin", "2026-10-25T00:00:00Z", 2);
    assert_eq!(
        list_times_across_fold("30 2 * * *"),
        ["2026-10-25T00:30:00Z", "2026-10-26T01:30:00Z"]
    );
    assert_eq!(
        list_times_across_fold("30 * * * *"),
        ["2026-10-25T00:30:00Z", "2026-10-25T01:30:00Z"]
    );
}

#[test]
fn keeps_intervals_contiguous_across_dst_transition() {
    let plan = build_plan("a", "0,15,30,45 6-22 * * *", "Europe/Brussels").unwrap();
    let times: Vec<_> =
        iter_occurrences(&plan, "2023-10-28T20:40:00Z".parse().unwrap()).take(2).collect();
    assert_eq!(times[1].scheduled_at.to_string(), "2023-10-29T05:00:00Z");
    let interval = plan.compute_interval(None, times[1].scheduled_at);
    assert_eq!(
        (interval.start, interval.get_start_date().to_string()),
        (times[0].scheduled_at, "2023-10-28".into())
    );
}

#[test]
fn describes_schedules_in_english() {
    let expressions = [
        "* * * * * *",
        "*/10 * * * * *",
        "* * * * *",
        "30 * * * * *",
        "*/15 9-17 * * mon-fri",
        "?/15 * * * *",
        "@hourly",
        "0 */4 * * *",
        "0 9-17 * * *",
        "@daily",
        "? ? * * ?",
        "30 6,18 1,15 * *",
        "0 9 LW * *",
        "0 0 13 * fri",
        "0 0 */2 * sat,sun",
        "0 0 * jan-mar 1#2",
        "5,10,40 2,4 L * *",
    ];
    let descriptions = expressions.map(|expression| {
        let plan = stagger_timetable::SchedulePlanner::default().build_plan(
            &"a".parse().unwrap(),
            &crate::build_schedule_spec(expression, "UTC", None),
        );
        format!("{expression:24}{}\n", plan.unwrap().format_description().unwrap())
    });
    expect_test::expect![[r#"
        * * * * * *             Every second
        */10 * * * * *          Every 10 seconds
        * * * * *               Every minute
        30 * * * * *            Every minute at second 30
        */15 9-17 * * mon-fri   Every 15 minutes between 09:00 and 17:59 on Monday to Friday
        ?/15 * * * *            Every 15 minutes from :12:54
        @hourly                 Every hour at :00
        0 */4 * * *             Every 4 hours from 00:00
        0 9-17 * * *            Hourly, 09:00 to 17:00
        @daily                  Every day at 00:00
        ? ? * * ?               At 15:49:54 on Monday
        30 6,18 1,15 * *        At 06:30 and 18:30 on the 1st and the 15th
        0 9 LW * *              At 09:00 on the last weekday of the month
        0 0 13 * fri            At 00:00 on the 13th, and on Friday
        0 0 */2 * sat,sun       At 00:00 on the 1st, the 3rd, the 5th, the 7th, the 9th, the 11th, the 13th, the 15th, the 17th, the 19th, the 21st, the 23rd, the 25th, the 27th, the 29th and the 31st, if that is Sunday or Saturday
        0 0 * jan-mar 1#2       At 00:00 on the 2nd Monday in January to March
        5,10,40 2,4 L * *       At minute 5, 10 and 40 in hours 2 and 4 on the last day of the month
    "#]].assert_eq(&descriptions.concat());
}
