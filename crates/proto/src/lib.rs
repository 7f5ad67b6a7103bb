//! RDMA as state machines. Callers bring the time, the packets, the memory and the seed.
#![forbid(unsafe_code)]

pub mod cm;
mod time;

pub use time::Time;
