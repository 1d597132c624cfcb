//! Times mailbridge and its peers and prints Markdown tables. `scripts/bench` starts the servers and runs it.

mod bridges;
mod case;
mod compare;
mod floor;
mod lab;
mod latency;
mod load;
mod servers;
mod wide;
mod wire;

use std::env;
use std::process::ExitCode;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Which rows to run and how thoroughly.
struct Plan {
    /// Names of rows or groups; none means all.
    wanted: Vec<String>,
    only_list: bool,
    rounds: usize,
    percent: usize,
    /// That of the table being printed.
    header: &'static str,
    has_failed: bool,
}

fn main() -> Result<ExitCode> {
    let setting = |name, default| env::var(name).map_or(Ok(default), |value| value.parse::<usize>().map(|n| n.max(1)));
    let mut wanted: Vec<_> = env::args().skip(1).collect();
    if wanted == ["--transform"] {
        return wide::serve_exec().map(|()| ExitCode::SUCCESS);
    }
    let only_list = wanted.extract_if(.., |word| word == "--list").count() > 0;
    let (rounds, percent) = (setting("ROUNDS", 3)?, setting("PERCENT", 100)?);
    let mut plan = Plan { wanted, only_list, rounds, percent, header: "", has_failed: false };
    compare::table(&mut plan);
    latency::table(&mut plan);
    wide::tables(&mut plan)?;
    if plan.header.is_empty() {
        return Err("no row has that name; try --list".into());
    }
    Ok(ExitCode::from(u8::from(plan.has_failed)))
}

impl Plan {
    /// Measures and prints a row, if it is wanted. A failure is printed in place of its figures.
    fn row(
        &mut self,
        group: &str,
        header: &'static str,
        name: &str,
        measure: impl FnOnce(&Self) -> Result<Vec<String>>,
    ) {
        if !self.wanted.is_empty() && !self.wanted.iter().any(|word| word == name || word == group) {
            return;
        }
        let is_new_table = std::mem::replace(&mut self.header, header) != header;
        if self.only_list {
            return println!("{group} {name}");
        }
        if is_new_table {
            println!("\n| {header} |\n|{}", "---|".repeat(header.split('|').count()));
        }
        let cells = measure(self).unwrap_or_else(|error| {
            self.has_failed = true;
            vec![format!("FAILED: {}", error.to_string().replace('\n', " "))]
        });
        println!("| {name} | {} |", cells.join(" | "));
    }

    fn scaled(&self, count: usize) -> usize {
        (count * self.percent).div_ceil(100)
    }
}

fn figure(value: f64) -> String {
    format!("{value:.*}", usize::from(value < 100.0))
}
