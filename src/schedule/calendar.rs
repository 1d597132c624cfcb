//! The days on which a schedule may start.

use jiff::civil::{Date, Weekday};

/// A set of days, to be added to or taken from those of a base calendar.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Calendar {
    pub kind: Kind,
    pub weekdays: Vec<Weekday>,
    pub month_days: Vec<i8>,
    pub last_of_month: bool,
    /// Month and day.
    pub annual_days: Vec<(i8, i8)>,
    /// Both ends count.
    pub ranges: Vec<(Date, Date)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Exclude,
    Include,
}

/// Whether a stack of calendars, base first, allows a day. An empty stack allows all.
pub(super) fn allows(stack: &[Calendar], day: Date) -> bool {
    let mut below = None;
    let mut allowed = stack.first().is_none_or(|base| base.kind == Kind::Exclude);
    for calendar in stack {
        let (recurs, dated) = (calendar.recurs_on(day), calendar.dates(day));
        allowed = match calendar.kind {
            Kind::Exclude => allowed && !recurs && !dated,
            // "Monday to Friday" on top of "not on holidays" means both.
            Kind::Include if below == Some(Kind::Exclude) && calendar.recurs() => (allowed && recurs) || dated,
            Kind::Include => allowed || recurs || dated,
        };
        below = Some(calendar.kind);
    }
    allowed
}

impl Calendar {
    fn recurs(&self) -> bool {
        !self.weekdays.is_empty() || !self.month_days.is_empty() || self.last_of_month
    }

    fn recurs_on(&self, day: Date) -> bool {
        self.weekdays.contains(&day.weekday())
            || self.month_days.contains(&day.day())
            || (self.last_of_month && day == day.last_of_month())
    }

    fn dates(&self, day: Date) -> bool {
        self.annual_days.contains(&(day.month(), day.day()))
            || self.ranges.iter().any(|(from, to)| (from..=to).contains(&&day))
    }
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;

    use super::*;

    fn include() -> Calendar {
        Calendar { kind: Kind::Include, ..Calendar::default() }
    }

    fn days(stack: &[Calendar], year: i16, month: i8) -> Vec<i8> {
        (1..=date(year, month, 1).days_in_month()).filter(|day| allows(stack, date(year, month, *day))).collect()
    }

    #[test]
    fn the_last_day_follows_the_month_and_hides_no_other() {
        let stack = [Calendar { month_days: vec![28], last_of_month: true, ..include() }];
        assert_eq!(days(&stack, 2027, 1), [28, 31]);
        assert_eq!(days(&stack, 2027, 2), [28]);
        assert_eq!(days(&stack, 2028, 2), [28, 29]);
        assert_eq!(days(&stack, 2028, 4), [28, 30]);
    }

    #[test]
    fn dates_alone_include_or_exclude_just_those_days() {
        let dates =
            Calendar { annual_days: vec![(2, 1)], ranges: vec![(date(2027, 2, 4), date(2027, 2, 27))], ..include() };
        assert_eq!(days(std::slice::from_ref(&dates), 2028, 2), [1]);
        assert_eq!(days(&[Calendar { kind: Kind::Exclude, ..dates }], 2027, 2), [2, 3, 28]);
    }

    #[test]
    fn no_rule_discards_another_or_the_base() {
        let mondays = Calendar { weekdays: vec![Weekday::Monday], ..include() };
        let holiday = Calendar { annual_days: vec![(2, 8)], ..Calendar::default() };
        let third = Calendar { month_days: vec![3], ..include() };
        assert_eq!(days(&[Calendar { month_days: vec![3], ..mondays.clone() }], 2027, 2), [1, 3, 8, 15, 22]);
        assert_eq!(days(&[mondays.clone(), third], 2027, 2), [1, 3, 8, 15, 22]);
        assert_eq!(days(&[mondays.clone(), holiday.clone()], 2027, 2), [1, 15, 22]);
        assert_eq!(days(&[holiday, mondays], 2027, 2), [1, 15, 22]);
    }
}
