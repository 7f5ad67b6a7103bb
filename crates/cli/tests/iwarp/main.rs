//! iWARP between two programs, over TCP and over shared memory.

mod ceph;
mod connections;
#[allow(dead_code, unused_imports)]
#[path = "../cm/meeting.rs"]
mod meeting;
mod stock;
