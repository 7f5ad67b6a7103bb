//! A quick share of `cargo xtask sim`, and tests of the simulator itself.

use clap::ValueEnum;
use verbatim_sim::check::Check;
use verbatim_sim::fuzz::Target;
use verbatim_sim::world::{Bug, Topology};
use verbatim_sim::{Mark, Scenario};

const SEEDS: u64 = 400;

#[test]
fn the_first_seeds_pass_and_reach_every_mark() {
    let mut missing = Mark::ALL.to_vec();
    for scenario in (0..SEEDS).map(Scenario::new) {
        let outcome = scenario.run();
        assert_eq!(outcome.verdict, Ok(()), "replay: {}", scenario.replay_command());
        missing.retain(|mark| outcome.log.marks.iter().all(|reached| reached != *mark));
    }
    assert_eq!(missing, []);
}

#[test]
fn a_seed_replays_exactly_and_another_differs() {
    let summary = |seed| {
        let outcome = Scenario::new(seed).run();
        (outcome.log.digest, outcome.log.packets_delivered, outcome.ended_at)
    };
    for seed in 0..20 {
        assert_eq!(summary(seed), summary(seed));
        assert_ne!(summary(seed), summary(seed + 1));
    }
}

#[test]
fn each_planted_bug_is_caught_by_its_checker() {
    for (bug, check) in [
        (Bug::SwapsCompletions, Check::Order),
        (Bug::RepeatsCompletions, Check::Once),
        (Bug::RunsAtomicsTwice, Check::Once),
        (Bug::CorruptsPayloads, Check::Data),
        (Bug::WritesPastTheEnd, Check::Bounds),
        (Bug::KeepsGrants, Check::Bounds),
        (Bug::KeepsRegions, Check::Leaks),
        (Bug::NeverRunsTimers, Check::Progress),
        (Bug::RushesTimers, Check::Status),
        (Bug::HasNoWatchdog, Check::Progress),
    ] {
        let can_show = |scenario: &Scenario| {
            let copies =
                matches!(scenario.links.topology, Topology::Rings { direct_copies: true, .. });
            copies || bug != Bug::KeepsGrants
        };
        let caught = (0..10_000).map(Scenario::new).filter(can_show).any(|mut scenario| {
            scenario.bug = Some(bug);
            scenario.run().verdict.is_err_and(|violation| violation.check == check)
        });
        assert!(caught, "{bug:?} got past the {check:?} check");
    }
}

#[test]
fn the_first_seeds_of_every_fuzz_target_pass() {
    for target in Target::value_variants() {
        for seed in 0..60 {
            assert_eq!(target.run(seed), Ok(()), "replay: {}", target.replay_command(seed));
        }
    }
}
