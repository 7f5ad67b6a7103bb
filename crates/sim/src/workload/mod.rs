//! Programs to run in a world.

mod connections;
mod incast;
mod traffic;

use std::time::Duration;

pub use self::connections::Connections;
pub use self::incast::Incast;
pub use self::traffic::Traffic;
use crate::check::Verdict;
use crate::require;
use crate::world::{Wake, World};

/// No run takes this long, or this many steps, unless it is going round in circles.
const TIME_MAX: Duration = Duration::from_secs(3600);
const STEPS_MAX: usize = 20_000_000;

/// What the programs must put up with, for checkers to judge their errors by.
#[derive(Clone, Copy, Debug)]
pub struct Climate {
    /// Packets arrive at most once, and in order.
    pub keeps_order: bool,
    /// And every one arrives.
    pub keeps_packets: bool,
    /// The faults may outlast a connection's retries.
    pub harsh: bool,
}

/// The programs of all hosts.
pub trait Workload {
    /// Runs one host's program. A host that has crashed is never woken.
    fn wake(&mut self, world: &mut World, host: usize, wake: Wake) -> Verdict;

    /// Called when the world has come to rest. Checks that the work is done, and starts to close.
    fn wind_down(&mut self, world: &mut World) -> Verdict;

    /// Called when the world has come to rest again. Destroys what is left.
    fn finish(&mut self, world: &mut World) -> Verdict;
}

/// Runs a workload to its end.
pub fn run(world: &mut World, workload: &mut dyn Workload) -> Verdict {
    run_to_rest(world, workload)?;
    workload.wind_down(world)?;
    run_to_rest(world, workload)?;
    workload.finish(world)
}

fn run_to_rest(world: &mut World, workload: &mut dyn Workload) -> Verdict {
    let (end, mut steps) = (world.now() + TIME_MAX, 0);
    loop {
        while let Some((host, wake)) = world.next_wake() {
            workload.wake(world, host, wake)?;
        }
        if !world.step() {
            return Ok(());
        }
        steps += 1;
        require!(Progress, world.now() < end && steps < STEPS_MAX, "the world never comes to rest");
    }
}
