//! The connection manager, as short exchanges between two hosts.

mod closing;
mod gsi;
mod opening;
mod pair;
mod stress;
