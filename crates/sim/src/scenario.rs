//! From a seed to a world, its faults and its workload.

use std::time::Duration;

use verbatim_proto::Time;

use crate::Dice;
use crate::check::{self, Verdict};
use crate::workload::{self, Climate, Connections, Traffic, Workload};
use crate::world::{Bug, Faults, Links, Log, Topology, Upset, World};

/// Well within the eight time-outs of 67 ms that the workloads' connections allow, and beyond them.
const MILD_CUT_MAX: Duration = Duration::from_millis(200);
const HARSH_CUT_MAX: Duration = Duration::from_secs(3);

#[derive(Clone, Debug)]
pub struct Scenario {
    pub seed: u64,
    pub hosts: usize,
    pub links: Links,
    pub lag_max: Duration,
    pub faults: Faults,
    pub upsets: Vec<(Time, Upset)>,
    pub climate: Climate,
    pub bug: Option<Bug>,
    pub trace: bool,
    dice: Dice,
}

#[derive(Debug)]
pub struct Outcome {
    pub verdict: Verdict,
    pub log: Log,
    pub ended_at: Time,
}

fn draw_links(dice: &mut Dice) -> Links {
    let topology = if dice.chance(0.4) {
        Topology::Rings { segment: dice.pick(&[4096, 16_384]), direct_copies: dice.chance(0.6) }
    } else {
        Topology::Switch {
            queue: dice.pick(&[6000, 20_000, 1 << 20]),
            marks_congestion: dice.chance(0.5),
        }
    };
    Links {
        topology,
        room: dice.pick(&[5000, 40_000, 256 << 10]),
        bytes_per_microsecond: dice.pick(&[125, 1250, 12_500]),
        latency: Duration::from_micros(dice.pick(&[0, 1, 10, 100, 5000])),
    }
}

fn draw_faults(dice: &mut Dice, harsh: bool) -> Faults {
    let rates: &[f64] = if harsh { &[0.0, 0.1, 0.3] } else { &[0.0, 0.0, 0.005, 0.03] };
    Faults {
        loss: dice.pick(rates),
        duplication: dice.pick(rates),
        reordering: dice.pick(rates),
        delay: dice.pick(rates),
        lateness_max: Duration::from_micros(dice.pick(&[20, 1000, 20_000])),
    }
}

impl Scenario {
    pub fn new(seed: u64) -> Self {
        // Neighbouring seeds are to share nothing.
        let mut dice = Dice::new(seed).fork();
        let (hosts, mut links, harsh) =
            (dice.within(2..=5), draw_links(&mut dice), dice.chance(0.2));
        let mut faults = draw_faults(&mut dice, harsh);
        // Rings lose packets only to a user's injected faults, which turn direct copies off.
        if let Topology::Rings { direct_copies, .. } = &mut links.topology {
            if dice.chance(0.7) {
                (faults.loss, faults.duplication, faults.reordering) = (0.0, 0.0, 0.0);
            }
            *direct_copies &= faults.keep_packets();
        }

        let moment = |dice: &mut Dice| {
            Time(0) + dice.duration(links.latency * 20 + Duration::from_millis(2))
        };
        let mut upsets =
            vec![(Time(0) + Duration::from_millis(dice.pick(&[5, 500, 10_000])), Upset::Heal)];
        if dice.chance(0.3) {
            let longest = if harsh { HARSH_CUT_MAX } else { MILD_CUT_MAX };
            let duration = longest / dice.pick(&[1, 2, 10, 1000]);
            upsets.push((moment(&mut dice), Upset::CutOff { host: dice.below(hosts), duration }));
        }
        if dice.chance(0.1) {
            upsets.push((moment(&mut dice), Upset::Crash { host: dice.below(hosts) }));
        }
        let keeps_packets = faults.keep_packets() && !links.is_switched();
        let climate = Climate { keeps_order: faults.keep_order(), keeps_packets, harsh };
        let lag_max = Duration::from_micros(dice.pick(&[0, 5, 300]));
        Self { seed, hosts, links, lag_max, faults, upsets, climate, bug: None, trace: false, dice }
    }

    /// Runs the workload that the seed chooses.
    pub fn run(&self) -> Outcome {
        self.run_with(|world, climate, mut dice| {
            Ok(if dice.chance(0.25) {
                Box::new(Connections::new(world, climate, dice)?)
            } else {
                Box::new(Traffic::new(world, climate, dice)?)
            })
        })
    }

    /// Runs a workload of the caller's in this scenario's world.
    pub fn run_with(
        &self,
        start: impl FnOnce(&mut World, Climate, Dice) -> Verdict<Box<dyn Workload>>,
    ) -> Outcome {
        let mut dice = self.dice.clone();
        let mut world = World::new(self.hosts, self.links, dice.fork());
        (world.network.faults, world.lag_max, world.log.trace) =
            (self.faults, self.lag_max, self.trace);
        world.plant(self.bug);
        self.upsets.iter().for_each(|(at, upset)| world.schedule(*at, *upset));
        let verdict = check::without_panic(|| {
            let mut workload = start(&mut world, self.climate, dice)?;
            workload::run(&mut world, workload.as_mut())
        });
        Outcome { verdict, ended_at: world.now(), log: world.log }
    }

    /// The command that runs this again, and prints every step.
    pub fn replay_command(&self) -> String {
        let bug =
            self.bug.map(|bug| format!(" --bug {}", crate::name_of(&bug))).unwrap_or_default();
        format!("cargo xtask sim --seed {}{bug}", self.seed)
    }
}
