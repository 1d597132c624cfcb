//! From schedules to the spans of time in which a bridge is open.

use std::iter;
use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;

use super::calendar::{self, Calendar};
use super::expression::Times;
use crate::limits;

/// All schedules of one bridge. It is open while any of them has a run going.
///
/// Every answer follows from the time asked about alone, so it is right after any jump of the clock.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Timetable {
    pub schedules: Vec<Schedule>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schedule {
    pub times: Times,
    pub length: Length,
    /// The first and last day on which a run may start.
    pub from: Option<Date>,
    pub to: Option<Date>,
    /// Base first.
    pub calendars: Vec<Calendar>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Length {
    Limited(Duration),
    /// The first run never ends. Without `from`, it is the first on or after `since`.
    Endless {
        since: Date,
    },
}

/// A start and an end; `Timestamp::MAX` stands for no end.
type Window = (Timestamp, Timestamp);

impl Timetable {
    pub fn is_empty(&self) -> bool {
        self.schedules.is_empty()
    }

    pub fn is_open(&self, now: Timestamp, zone: &TimeZone) -> bool {
        self.windows(now, zone, 0).find(|(_, end)| *end > now).is_some_and(|(start, _)| start <= now)
    }

    /// When the bridge next opens or closes; `None` if that is not in sight.
    pub fn next_change(&self, now: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        let (start, end) = self.next_runs(now, zone, 1).pop()?;
        if start > now { Some(start) } else { end }
    }

    /// The run under way, if any, and those after it. Runs that touch are one; its end is `None` if not in sight.
    pub fn next_runs(&self, now: Timestamp, zone: &TimeZone, count: usize) -> Vec<(Timestamp, Option<Timestamp>)> {
        let last_day = days_from(zone.to_datetime(now).date()).take(limits::SCHEDULE_DAYS).last();
        let in_sight = |end: &Timestamp| last_day.is_some_and(|last_day| zone.to_datetime(*end).date() < last_day);
        let mut windows = self.windows(now, zone, limits::SCHEDULE_DAYS).peekable();
        let runs = iter::from_fn(|| {
            let (start, mut end) = windows.next()?;
            for _ in 0..limits::SCHEDULE_JOINED_RUNS {
                match windows.next_if(|(next, _)| *next <= end) {
                    Some((_, next_end)) => end = end.max(next_end),
                    None => return Some((start, Some(end).filter(in_sight))),
                }
            }
            Some((start, None))
        });
        let mut ended = true;
        let runs = runs.take_while(|(_, end)| std::mem::replace(&mut ended, end.is_some()));
        runs.filter(|(_, end)| end.is_none_or(|end| end > now)).take(count).collect()
    }

    /// The windows by their start, from the oldest that could reach `now` to those of `days_ahead` days later.
    fn windows(&self, now: Timestamp, zone: &TimeZone, days_ahead: usize) -> impl Iterator<Item = Window> {
        let today = zone.to_datetime(now).date();
        let endless = self.schedules.iter().filter_map(|schedule| schedule.endless_start(today, zone)).min();
        let longest = self.schedules.iter().filter_map(Schedule::limit).max().unwrap_or_default();
        let first_day = zone.to_datetime(now.checked_sub(longest).unwrap_or(now)).date();
        let days = days_from(first_day).take_while(move |day| *day <= today);
        let bursts: Vec<_> = self.schedules.iter().map(|schedule| (schedule, schedule.bursts())).collect();
        let limited = days.chain(days_from(today).skip(1).take(days_ahead)).flat_map(move |day| {
            let mut windows = Vec::new();
            for (schedule, bursts) in bursts.iter().filter(|(schedule, _)| schedule.starts_on(day)) {
                windows.extend(bursts.iter().filter_map(|burst| schedule.window(day, *burst, zone)));
            }
            windows.sort_unstable();
            windows
        });
        let before_endless = limited.take_while(move |(start, _)| endless.is_none_or(|endless| *start < endless));
        before_endless.chain(endless.map(|start| (start, Timestamp::MAX)))
    }
}

impl Schedule {
    fn limit(&self) -> Option<Duration> {
        match self.length {
            Length::Limited(limit) => Some(limit),
            Length::Endless { .. } => None,
        }
    }

    fn starts_on(&self, day: Date) -> bool {
        (self.from.unwrap_or(Date::MIN)..=self.to.unwrap_or(Date::MAX)).contains(&day)
            && calendar::allows(&self.calendars, day)
    }

    /// The first and last start of each stretch of limited runs that follow each other without a pause.
    fn bursts(&self) -> Vec<(u32, u32)> {
        let Some(limit) = self.limit() else { return Vec::new() };
        let bursts = self.times.seconds().chunk_by(|earlier, later| u64::from(later - earlier) <= limit.as_secs());
        bursts.filter_map(|burst| Some((*burst.first()?, *burst.last()?))).collect()
    }

    fn window(&self, day: Date, (first, last): (u32, u32), zone: &TimeZone) -> Option<Window> {
        let end = instant(day, last, zone)?.checked_add(self.limit()?).unwrap_or(Timestamp::MAX);
        Some((instant(day, first, zone)?, end))
    }

    fn endless_start(&self, today: Date, zone: &TimeZone) -> Option<Timestamp> {
        let Length::Endless { since } = self.length else { return None };
        // A clock that has been set back makes `since` a day in the future.
        let mut days = days_from(self.from.unwrap_or(since.min(today))).take(limits::SCHEDULE_DAYS);
        instant(days.find(|day| self.starts_on(*day))?, *self.times.seconds().first()?, zone)
    }
}

fn days_from(first: Date) -> impl Iterator<Item = Date> {
    iter::successors(Some(first), |day| day.tomorrow().ok())
}

/// When the wall clock first shows a time, or jumps over it.
fn instant(day: Date, seconds: u32, zone: &TimeZone) -> Option<Timestamp> {
    let wall = day.at((seconds / 3600) as i8, (seconds / 60 % 60) as i8, (seconds % 60) as i8, 0);
    let earlier = zone.to_ambiguous_timestamp(wall).earlier().ok()?;
    if zone.to_datetime(earlier) == wall {
        return Some(earlier);
    }
    zone.following(earlier).next().map(|jump| jump.timestamp())
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;

    use super::super::{Kind, parse_span};
    use super::*;

    fn berlin() -> TimeZone {
        TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap()
    }

    fn schedule(times: &str, limit: &str) -> Schedule {
        let length = parse_span(limit).map_or(Length::Endless { since: date(2027, 6, 1) }, Length::Limited);
        Schedule { times: times.parse().unwrap(), length, from: None, to: None, calendars: Vec::new() }
    }

    fn time(text: &str) -> Timestamp {
        text.parse().unwrap()
    }

    /// The next runs in Berlin, once `is_open` and `next_change` are seen to agree with them.
    fn runs(schedules: &[Schedule], now: &str, count: usize) -> Vec<String> {
        let (timetable, zone, second) = (Timetable { schedules: schedules.to_vec() }, berlin(), Duration::from_secs(1));
        let runs = timetable.next_runs(time(now), &zone, count);
        assert_eq!(timetable.is_open(time(now), &zone), runs.first().is_some_and(|(start, _)| *start <= time(now)));
        for &(start, end) in &runs {
            assert!(timetable.is_open(start, &zone));
            assert_eq!(timetable.next_change(start, &zone), end);
            if let Some(end) = end {
                assert!(timetable.is_open(end - second, &zone) && !timetable.is_open(end, &zone));
                assert_eq!(timetable.next_change(start - second, &zone), Some(start));
            }
        }
        let show = |time: Timestamp, format| time.to_zoned_datetime(berlin()).strftime(format).to_string();
        let end = |end: Option<_>| end.map_or("no end".into(), |end| show(end, "%R %Z"));
        runs.into_iter().map(|run| format!("{} to {}", show(run.0, "%F %R %Z"), end(run.1))).collect()
    }

    #[test]
    fn a_run_over_midnight_comes_every_day_and_is_joined_late() {
        assert_eq!(
            runs(&[schedule("at 23:30", "1h")], "2027-01-01T00:10+01", 2),
            ["2026-12-31 23:30 CET to 00:30 CET", "2027-01-01 23:30 CET to 00:30 CET"]
        );
    }

    #[test]
    fn starts_follow_the_wall_clock_through_daylight_saving() {
        let at = |times, now| runs(&[schedule(times, "10m")], now, 2);
        assert_eq!(
            at("at 02:30 08:00", "2027-03-28T00:00+01"),
            ["2027-03-28 03:00 CEST to 03:10 CEST", "2027-03-28 08:00 CEST to 08:10 CEST"]
        );
        assert_eq!(
            at("at 02:30 08:00", "2027-10-31T00:00+02"),
            ["2027-10-31 02:30 CEST to 02:40 CEST", "2027-10-31 08:00 CET to 08:10 CET"]
        );
    }

    #[test]
    fn a_run_lasts_real_time_and_an_unbroken_series_spans_the_repeated_hour() {
        assert_eq!(
            runs(&[schedule("at 01:00", "3h")], "2027-03-28T00:00+01", 1),
            ["2027-03-28 01:00 CET to 05:00 CEST"]
        );
        let series = schedule("start 01:00 stop 04:00 delay 10m", "10m");
        assert_eq!(runs(&[series], "2027-10-31T02:30+01", 1), ["2027-10-31 01:00 CEST to 04:10 CET"]);
    }

    #[test]
    fn overlapping_windows_keep_the_bridge_open() {
        let schedules = [schedule("at 08:00", "4h"), schedule("at 09:00", "1h"), schedule("at 12:00", "1h")];
        assert_eq!(runs(&schedules, "2027-01-04T10:30+01", 1), ["2027-01-04 08:00 CET to 13:00 CET"]);
    }

    #[test]
    fn a_bridge_that_never_closes_has_no_next_change() {
        let halves =
            ["00:00:00", "00:00:01"].map(|start| schedule(&format!("start {start} stop 23:59:59 delay 2s"), "1s"));
        for schedules in [vec![schedule("start 00:00 stop 23:59:59 delay 1s", "2h")], halves.to_vec()] {
            let timetable = Timetable { schedules };
            assert!(timetable.is_open(time("2027-01-04T10:30Z"), &berlin()));
            assert_eq!(timetable.next_change(time("2027-01-04T10:30Z"), &berlin()), None);
        }
    }

    #[test]
    fn dates_gate_starts_only() {
        let day = Some(date(2027, 1, 31));
        let once = [Schedule { from: day, to: day, ..schedule("at 22:00", "600h") }];
        assert_eq!(runs(&once, "2027-02-25T12:00Z", 5), ["2027-01-31 22:00 CET to 22:00 CET"]);
        assert!(runs(&once, "2027-02-26T12:00Z", 5).is_empty());
        assert!(runs(&once, "1970-01-01T00:00Z", 5).is_empty());
    }

    #[test]
    fn a_leap_day_is_found_eight_years_ahead() {
        let calendars = vec![Calendar { kind: Kind::Include, annual_days: vec![(2, 29)], ..Calendar::default() }];
        let leap = [Schedule { calendars, ..schedule("at 12:00", "1h") }];
        assert_eq!(runs(&leap, "2096-03-01T00:00Z", 1), ["2104-02-29 12:00 CET to 13:00 CET"]);
    }

    #[test]
    fn an_endless_run_begins_at_the_first_start() {
        let endless = [schedule("at 08:00 20:00", "")];
        for now in ["2027-06-01T07:00+02", "2027-06-01T09:00+02", "2040-01-01T03:00Z"] {
            assert_eq!(runs(&endless, now, 3), ["2027-06-01 08:00 CEST to no end"]);
        }
        assert_eq!(runs(&endless, "1970-01-01T00:00Z", 3), ["1970-01-01 08:00 CET to no end"]);
    }
}
