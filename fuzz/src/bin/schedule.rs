#![no_main]

use jiff::Timestamp;
use jiff::tz::TimeZone;
use mailbridge::schedule::{Length, Schedule, Timetable, parse_span};

// A time expression, a max-runtime and a Unix time, with semicolons between them.
libfuzzer_sys::fuzz_target!(|text: &str| {
    let [times, limit, now] = text.split(';').collect::<Vec<_>>()[..] else { return };
    let (Ok(times), Ok(limit), Ok(now)) = (times.parse(), parse_span(limit), now.parse::<i32>()) else { return };
    let (now, zone) =
        (Timestamp::from_second(now.into()).unwrap(), TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap());
    let today = Some(zone.to_datetime(now).date());
    let schedule = Schedule { times, length: Length::Limited(limit), from: today, to: today, calendars: Vec::new() };
    let timetable = Timetable { schedules: vec![schedule] };
    let runs = timetable.next_runs(now, &zone, 2);
    assert_eq!(timetable.is_open(now, &zone), runs.first().is_some_and(|(start, _)| *start <= now));
});
