//! `run`

use std::io::{self, IsTerminal, Write};
use std::time::Instant;

use lexopt::prelude::*;

use super::escape::printable;
use super::{Exit, Outcome, Parser, load, need_file, say, unexpected};
use crate::daemon::{self, Plan, once};
use crate::transform::Registry;
use crate::usage::Figures;

pub fn main(parser: &mut Parser, registry: Registry) -> Outcome {
    let (mut path, mut is_once, mut names) = (None, false, Vec::new());
    while let Some(argument) = parser.next()? {
        match argument {
            Long("once") => is_once = true,
            Long("bridge") => names.push(parser.value()?.string()?),
            Value(value) if path.is_none() => path = Some(value.into()),
            other => return Err(unexpected(other)),
        }
    }
    let path = need_file(path)?;
    let config = load(&path, &registry)?;
    let only = names.iter().map(|name| config.find(name).map(|bridge| bridge.full_name()));
    let only: Vec<String> = only.collect::<Result<_, _>>().map_err(Exit::Wrong)?;
    if only.is_empty()
        && !config.bridges.iter().any(|bridge| bridge.enabled || !(is_once || bridge.timetable.is_empty()))
    {
        log::warn!("no bridge is enabled; set enabled=\"true\", or name one with --bridge");
    }
    let plan = Plan { path, config, registry, only };
    if is_once {
        return run_once(&plan);
    }
    daemon::run(plan);
    Ok(())
}

fn run_once(plan: &Plan) -> Outcome {
    let (start, is_terminal) = (Instant::now(), io::stderr().is_terminal());
    // The cursor goes back to the start, so that a log line simply overwrites the progress.
    let show = |line: &str| is_terminal.then(|| write!(io::stderr(), "\x1b[K{line}\r"));
    let outcomes =
        once::run(plan, |count| _ = show(&format!("{count} transferred in {} s", start.elapsed().as_secs())));
    show("");
    let mut failures = String::new();
    for once::Outcome { name, figures, result } in outcomes {
        let Figures { transferred, rejected, flagged, deferred, failed, .. } = figures;
        say(format!(
            "{name}: {transferred} transferred, {rejected} rejected, {flagged} flagged, {deferred} deferred, {failed} failed"
        ))?;
        failures.extend(result.err().map(|failure| format!("{name}: {}\n", printable(&failure.to_string()))));
    }
    if failures.is_empty() { Ok(()) } else { Err(Exit::Failed(failures)) }
}
