//! SwiftMQ's two time expressions. An error completes a sentence that begins with the setting's name.

use std::str::FromStr;
use std::time::Duration;

use crate::limits;

const DAY: u32 = 24 * 3600;

/// The starts of one day, in seconds on the wall clock, ascending.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Times(Vec<u32>);

impl Times {
    pub fn seconds(&self) -> &[u32] {
        &self.0
    }
}

impl FromStr for Times {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.to_ascii_lowercase().replace(',', " ");
        let mut times = match text.split_whitespace().collect::<Vec<_>>()[..] {
            ["at", ref times @ ..] if !times.is_empty() => times.iter().map(|time| time_of_day(time)).collect(),
            ["start", start, "stop", stop, "delay", delay] => series(start, stop, delay, "-1"),
            ["start", start, "stop", stop, "delay", delay, "repeat", repeat] => series(start, stop, delay, repeat),
            _ => Err("must be like \"at 08:00, 17:30\" or \"start 08:00 stop 18:00 delay 30m [repeat 5]\"".into()),
        }?;
        times.sort_unstable();
        times.dedup();
        Ok(Self(times))
    }
}

/// Parses a whole number with a unit, such as `90s`.
pub fn parse_span(text: &str) -> Result<Duration, String> {
    const UNITS: [(&str, u64); 6] =
        [("ms", 1), ("s", 1000), ("m", 60_000), ("min", 60_000), ("h", 3_600_000), ("d", 86_400_000)];
    let text = text.trim();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit = UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim_start()));
    let Some((_, millis)) = unit.filter(|_| !number.is_empty()) else {
        return Err("must be a whole number with a unit (ms, s, m, h or d), such as 30s".into());
    };
    let span = Duration::from_millis(number.parse().unwrap_or(u64::MAX).saturating_mul(*millis));
    if span > limits::LONGEST_DURATION {
        return Err(format!("must be at most {} days", limits::LONGEST_DURATION.as_secs() / u64::from(DAY)));
    }
    Ok(span)
}

/// A stop before the start wraps past midnight.
fn series(start: &str, stop: &str, delay: &str, repeat: &str) -> Result<Vec<u32>, String> {
    let (start, stop) = (time_of_day(start)?, time_of_day(stop)?);
    let delay = parse_span(delay).map_err(|complaint| format!("has a delay that {complaint}"))?;
    if delay.is_zero() || delay.subsec_millis() != 0 {
        return Err("needs a delay of whole seconds, at least 1s".into());
    }
    let count = match repeat {
        "-1" => usize::MAX,
        _ => repeat.parse::<usize>().map_err(|_| "needs a whole number after \"repeat\"")?.max(1),
    };
    let offsets = (0..=(stop + DAY - start) % DAY).step_by(delay.as_secs() as usize);
    Ok(offsets.take(count).map(|offset| (start + offset) % DAY).collect())
}

fn time_of_day(text: &str) -> Result<u32, String> {
    let field = |digits: &str, shortest: usize, below: u32| {
        let well_formed = (shortest..=2).contains(&digits.len()) && digits.bytes().all(|byte| byte.is_ascii_digit());
        digits.parse::<u32>().ok().filter(|number| well_formed && *number < below)
    };
    let total =
        |hour, minute, second| Some(field(hour, 1, 24)? * 3600 + field(minute, 2, 60)? * 60 + field(second, 2, 60)?);
    let seconds = match text.split(':').collect::<Vec<_>>()[..] {
        [hour, minute] => total(hour, minute, "00"),
        [hour, minute, second] => total(hour, minute, second),
        _ => None,
    };
    seconds.ok_or_else(|| "has a time that is not HH:mm or HH:mm:ss, from 00:00 to 23:59:59".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn minutes(text: &str) -> Vec<u32> {
        text.parse::<Times>().unwrap().seconds().iter().map(|seconds| seconds / 60).collect()
    }

    #[test]
    fn at_takes_times_in_any_order() {
        assert_eq!(minutes(" AT 02:00,0:30 , 02:00:00"), [30, 120]);
    }

    #[test]
    fn a_series_includes_its_stop_and_wraps() {
        assert_eq!(minutes("start 01:00 stop 02:00 delay 30m"), [60, 90, 120]);
        assert_eq!(minutes("start 01:00 stop 01:00 delay 1s"), [60]);
        assert_eq!(minutes("start 23:00 stop 01:00 delay 1h"), [0, 60, 1380]);
        assert_eq!(minutes("start 23:00 stop 01:00 delay 1h repeat 2"), [0, 1380]);
        assert_eq!(minutes("start 01:00 stop 02:00 delay 1m repeat 0"), [60]);
    }

    #[test]
    fn what_swiftmq_misreads_is_refused() {
        let series = ["0s", "500ms", "5", "1h30m", "1m repeat", "1m repeat -2", "1m repeat 1 x"];
        let series = series.map(|rest| format!("start 01:00 stop 02:00 delay {rest}"));
        for text in
            ["", "at", "at 24:00", "at 25:70", "at 1:5", "at +1:00"].into_iter().chain(series.iter().map(|s| &**s))
        {
            assert!(text.parse::<Times>().is_err(), "{text}");
        }
    }

    #[test]
    fn long_spans_do_not_overflow() {
        assert_eq!(parse_span("597h"), Ok(Duration::from_secs(597 * 3600)));
        assert_eq!(parse_span("99999999999999999999999d"), Err("must be at most 3650 days".into()));
    }
}
