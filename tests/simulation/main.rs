//! The delivery loops against peers in memory, on a virtual clock, with faults chosen from a seed.
//!
//! `SEEDS=N` sets how many seeds each direction runs, and `SEED=N` replays one with its trace.

#[allow(dead_code)]
#[path = "../support/random.rs"]
mod random;

mod broker;
mod inbound;
mod mailbox;
mod outbound;
mod relay;
mod world;

use std::{env, thread};

use world::World;

/// Runs a scenario for each seed. The first to break a rule runs again, to print what happened.
fn explore(scenario: fn(&World)) {
    let number = |name| env::var(name).ok().map(|text: String| text.parse::<u64>().expect("not a number"));
    let all = || (0..number("SEEDS").unwrap_or(10_000)).collect();
    let seeds: Vec<u64> = number("SEED").map_or_else(all, |seed| vec![seed]);
    let run = |seed, traces| {
        let world = World::new(seed, traces);
        scenario(&world);
        world.finish()
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let failed = thread::scope(|scope| {
        let search = |share: &[u64]| share.iter().copied().find_map(|seed| Some((seed, run(seed, false).0?)));
        let shares = seeds.chunks(seeds.len().div_ceil(cores));
        let threads: Vec<_> = shares.map(|share| scope.spawn(move || search(share))).collect();
        threads.into_iter().find_map(|thread| thread.join().unwrap())
    });
    if let Some((seed, violation)) = failed {
        let (replayed, trace) = run(seed, true);
        assert_eq!(replayed.as_ref(), Some(&violation), "SEED={seed} does not replay");
        panic!("{}\nSEED={seed}: {violation}", trace.join("\n"));
    }
}

#[test]
fn inbound_keeps_its_promises() {
    explore(inbound::scenario);
}

#[test]
fn outbound_keeps_its_promises() {
    explore(outbound::scenario);
}

#[test]
fn a_seed_replays_exactly() {
    for (scenario, seed) in
        [inbound::scenario, outbound::scenario].into_iter().flat_map(|it| (0..20).map(move |seed| (it, seed)))
    {
        let [first, second] = [(); 2].map(|()| {
            let world = World::new(seed, true);
            scenario(&world);
            world.finish().1
        });
        assert!(first.len() > 3 && first == second, "SEED={seed}");
    }
}
