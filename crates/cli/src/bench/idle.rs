//! What connections cost while nothing moves.

use std::thread::sleep;
use std::time::Duration;
use std::{fs, io};

use rustix::time::{ClockId, clock_gettime};

use super::Failure;
use super::channel::Channel;
use super::connection::{Connection, Operation};
use super::measure::{Batch, Shape, WORD, seconds_each};
use super::verbs::Adapter;

const CONNECTIONS: u64 = 1000;
const DEPTH: u32 = 16;
/// Outlasts the retransmission timers of the last requests, each of which still fires once.
const SETTLE: Duration = Duration::from_millis(1500);
const REST: Duration = Duration::from_secs(1);

/// Prints the figures of whichever side costs more.
pub fn print_costs(adapter: &Adapter, channel: Channel) -> Result<(), Failure> {
    // Traffic first touches the memory that all connections to one process share.
    let mut first = Connection::open(adapter, channel, DEPTH)?;
    seconds_each(&mut first, Operation::Send, Shape::Stream(1024))?;

    let before = resident_bytes()?;
    // Each is used once round its queues, since untouched memory would not count.
    let open_and_use = |_| {
        let mut connection = Connection::open(adapter, channel, DEPTH)?;
        Batch::new(&mut connection, Operation::Send, DEPTH.into()).run(Shape::Stream(WORD))?;
        Ok(connection)
    };
    let _connections = (0..CONNECTIONS).map(open_and_use).collect::<Result<Vec<_>, Failure>>()?;
    let bytes = resident_bytes()?.saturating_sub(before) / CONNECTIONS;

    sleep(SETTLE);
    let before = processor_nanoseconds();
    sleep(REST);
    let nanoseconds = processor_nanoseconds() - before;

    let [their_bytes, their_nanoseconds] = channel.exchange([bytes, nanoseconds])?;
    let percent = 100.0 * nanoseconds.max(their_nanoseconds) as f64 / REST.as_nanos() as f64;
    let kibibytes = bytes.max(their_bytes) as f64 / 1024.0;
    channel.side.print(&format!(
        "CPU     {percent:6.3} % of a core, with {CONNECTIONS} connections idle\n\
         memory  {kibibytes:6.2} KiB for each queue pair of depth {DEPTH}"
    ))
}

fn resident_bytes() -> Result<u64, Failure> {
    let kibibytes = fs::read_to_string("/proc/self/smaps_rollup").and_then(|table| {
        let field = table.lines().find_map(|line| line.strip_prefix("Rss:")?.strip_suffix("kB"));
        field.unwrap_or_default().trim().parse::<u64>().map_err(io::Error::other)
    });
    Ok(kibibytes.map_err(Failure::of("reading /proc/self/smaps_rollup"))? * 1024)
}

fn processor_nanoseconds() -> u64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
