//! The connection manager, as short exchanges between two hosts.

mod closing;
mod opening;
mod pair;
mod stress;
