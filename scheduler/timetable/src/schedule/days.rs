use jiff::civil::Date;

use super::BitSet;

/// Matches the days of a month. In a set of dates bit 1 is the 1st, and in a set of weekdays bit 0 is Sunday.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct DayMatcher {
    pub days_of_month: BitSet,
    /// `L`: the last day of the month.
    pub last_day: bool,
    /// `LW`: the last workday of the month.
    pub last_workday: bool,
    /// `15W`: the workday nearest to each of these dates.
    pub nearest_workday: BitSet,
    pub days_of_week: BitSet,
    /// `5L`: the month's last occurrence of each of these weekdays.
    pub last_weekdays: BitSet,
    /// `1#2`: the nth occurrence of a weekday in the month, stored at bit `7 * (n - 1) + weekday`.
    pub nth_weekdays: BitSet,
    /// Cron's rule: if neither day field begins with `*`, a day needs to match only one of the two fields.
    pub matches_either_field: bool,
}

const SUNDAY: i64 = 0;
const SATURDAY: i64 = 6;

impl DayMatcher {
    pub fn match_days(&self, month: Date) -> BitSet {
        let day_count = i64::from(month.days_in_month());
        let first_weekday = i64::from(month.first_of_month().weekday().to_sunday_zero_offset());
        let get_weekday = |day: i64| (first_weekday + day - 1) % 7;
        let find_first_day =
            |target_weekday: i64| 1 + (target_weekday - first_weekday).rem_euclid(7);
        // As in Quartz, the nearest workday is always in the same month.
        let find_nearest_workday = |day: i64| match get_weekday(day) {
            SATURDAY if day == 1 => 3,
            SATURDAY => day - 1,
            SUNDAY if day == day_count => day - 2,
            SUNDAY => day + 1,
            _ => day,
        };

        let mut by_date = self.days_of_month.0;
        by_date |= u64::from(self.last_day) << day_count;
        by_date |= u64::from(self.last_workday) << find_nearest_workday(day_count);
        for day in self.nearest_workday.iter().filter(|&day| day <= day_count) {
            by_date |= 1 << find_nearest_workday(day);
        }

        // The product repeats `days_of_week` for the six weeks that a month can overlap, from the Sunday of its first week.
        const WEEKLY: u64 = 1 | 1 << 7 | 1 << 14 | 1 << 21 | 1 << 28 | 1 << 35;
        let mut by_weekday = (self.days_of_week.0 * WEEKLY) >> first_weekday << 1;
        for target_weekday in self.last_weekdays.iter() {
            by_weekday |=
                1 << (day_count - (get_weekday(day_count) - target_weekday).rem_euclid(7));
        }
        for bit in self.nth_weekdays.iter() {
            by_weekday |= 1 << (find_first_day(bit % 7) + bit / 7 * 7);
        }

        let matching_days =
            if self.matches_either_field { by_date | by_weekday } else { by_date & by_weekday };
        BitSet(matching_days & ((1 << (day_count + 1)) - 2))
    }
}
