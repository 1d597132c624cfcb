//! Prints the campaign's figures and judges them.

use std::collections::BTreeMap;

use crate::trial::{Case, Mode};

pub struct Outcome {
    pub case: Case,
    /// The row of the table.
    pub fault: String,
    pub faults: usize,
    pub mails: usize,
    pub lost: usize,
    pub repeated: usize,
    /// Never mailed, but kept in the broker's dead-letter queue.
    pub dead: usize,
    /// Repeats allowed for each fault.
    pub bound: usize,
    /// The bridge did not finish its work or did not stop cleanly.
    pub stuck: bool,
    pub detail: String,
}

/// Fails for any loss, any bridge that got stuck, and repeats beyond the bound.
pub fn judge(outcomes: &[Outcome]) {
    let mut rows = BTreeMap::<_, [usize; 5]>::new();
    for outcome in outcomes {
        let row = rows.entry((&outcome.fault, outcome.case)).or_default();
        for (sum, figure) in
            row.iter_mut().zip([outcome.faults, outcome.mails, outcome.lost, outcome.repeated, outcome.dead])
        {
            *sum += figure;
        }
    }
    println!("\n{:24} {:22} {:9} faults   mails  lost  repeated  dead letters", "fault", "direction", "broker");
    for ((fault, case), [faults, mails, lost, repeated, dead]) in rows {
        let (direction, broker) = (direction(case), case.broker.name());
        println!("{fault:24} {direction:22} {broker:9} {faults:6} {mails:7} {lost:5} {repeated:9} {dead:13}");
    }

    let failed: Vec<_> = outcomes.iter().filter(|outcome| outcome.has_failed()).collect();
    for Outcome { case, fault, lost, repeated, stuck, detail, .. } in &failed {
        println!("\nFAILED {fault}, {case:?}: {lost} lost, {repeated} repeated, stuck: {stuck}");
        detail.lines().take(20).for_each(|line| println!("    {line}"));
    }
    assert!(failed.is_empty(), "{} of {} trials failed", failed.len(), outcomes.len());
}

impl Outcome {
    fn has_failed(&self) -> bool {
        self.lost > 0 || self.stuck || self.repeated > self.bound.saturating_mul(self.faults)
    }
}

fn direction(case: Case) -> String {
    let mode = match case.mode {
        Mode::Default => "",
        Mode::Keep => ", keep",
        Mode::NoLedger => ", no ledger",
    };
    format!("{} {}{mode}", if case.is_inbound() { "in" } else { "out" }, case.route.name())
}
