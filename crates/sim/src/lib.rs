//! The protocol's own code on many hosts, under virtual time and seeded faults.
//!
//! A [`World`](world::World) has the clock, the network and the hosts, and knows nothing of what
//! runs on them. A [`Workload`](workload::Workload) plays the programs, and holds what it sees to
//! the checkers in [`check`]. A [`Scenario`] draws both from one seed.
#![forbid(unsafe_code)]

pub mod check;
mod dice;
pub mod fuzz;
mod marks;
pub mod pair;
mod scenario;
pub mod setup;
pub mod stream;
pub mod workload;
pub mod world;

pub use dice::Dice;
pub use marks::{Mark, Marks};
pub use scenario::{Outcome, Scenario};

/// A choice as the command line spells it.
fn name_of(choice: &impl clap::ValueEnum) -> String {
    choice.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
}
