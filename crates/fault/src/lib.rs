//! Decides when faults fire. Callers bring the time and the seed, and carry the faults out.
//!
//! A driver describes each thing that happens as an [`Occasion`] and asks the [`Injector`] for a
//! fault. Packets that a fault keeps back wait in a [`Siding`].
#![forbid(unsafe_code)]

mod injector;
mod occasion;
mod siding;

pub use injector::{Armed, Injector};
pub use occasion::{Occasion, What, packet_name, request_name};
pub use siding::{SIDING_BYTES, Siding, Wait};
pub use verbatim_settings::fault::{Direction, FAULTS_MOST, Fault, Kind, parse_list};
