//! What a process says of itself for `verbatim status`. It holds no keys and no payloads.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A process lists this many of its regions, and counts the rest.
pub const REGIONS_LISTED: usize = 1000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub program: String,
    pub devices: Vec<String>,
    /// The monotonic clock, from which rates follow.
    pub nanoseconds: u64,
    pub queue_pairs: Vec<QueuePair>,
    pub completion_queues: Vec<CompletionQueue>,
    pub regions: Vec<Region>,
    pub region_count: usize,
    /// Regions paged on demand do not count.
    pub registered_bytes: u64,
    pub listeners: Vec<String>,
    pub connections: Vec<Connection>,
    /// Dropped packets by reason, and the connection manager's messages. None is zero.
    pub counters: BTreeMap<String, u64>,
    /// What holds the process as a whole up.
    pub waiting: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct QueuePair {
    pub number: u32,
    pub service: String,
    pub state: String,
    pub peer: Option<Peer>,
    pub sends_outstanding: u32,
    pub send_depth: u32,
    pub receives_posted: u32,
    /// This and the next wrap at 2^32.
    pub sends_completed: u32,
    pub receives_used: u32,
    pub bytes_posted: u64,
    /// What it waits for at this instant, which under load is often nothing to worry about.
    pub waiting: Option<String>,
    /// Left for the command line, which looks twice.
    pub rates: Rates,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rates {
    pub sends_per_second: f64,
    pub receives_per_second: f64,
    pub bytes_per_second: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Peer {
    pub address: String,
    pub number: u32,
    pub link: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CompletionQueue {
    pub capacity: u32,
    pub unpolled: usize,
    pub overran: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Region {
    pub bytes: u64,
    pub access: String,
    pub unmapped: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Connection {
    pub local: String,
    pub remote: String,
    pub state: String,
    pub waiting: Option<String>,
}
