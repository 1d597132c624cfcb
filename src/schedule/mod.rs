//! When a bridge is open: time expressions, calendars and the runs that they give. Nothing here reads a clock.

mod calendar;
mod expression;
mod timetable;

pub use calendar::{Calendar, Kind};
pub use expression::{Times, parse_span};
pub use timetable::{Length, Schedule, Timetable};
