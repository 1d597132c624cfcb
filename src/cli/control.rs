//! `start`, `stop`, `poll` and `reload`

use lexopt::prelude::*;

use super::{Outcome, Parser, need_file, report, unexpected, usage};
use crate::daemon::control;

pub fn main(parser: &mut Parser, verb: &str) -> Outcome {
    let (mut name, mut path) = (None, None);
    while let Some(argument) = parser.next()? {
        match argument {
            Value(value) if name.is_none() && verb != "reload" => name = Some(value.string()?),
            Value(value) if path.is_none() => path = Some(value.into()),
            other => return Err(unexpected(other)),
        }
    }
    if path.is_none() && verb != "reload" {
        return Err(usage(format!("{verb} takes a bridge's NAME and the configuration FILE")));
    }
    let answer = control::ask(&need_file(path)?, verb, &name.unwrap_or_default())?;
    answer.as_str().unwrap_or_default().lines().try_for_each(report)
}
