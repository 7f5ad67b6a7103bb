//! The status as text.

use verbatim_control::status::{QueuePair, Status};

use super::{Overview, Process};

/// The most rows of each kind for one process.
const ROWS_MOST: usize = 12;

const STUCK: &str = "  STUCK ";

pub fn page(overview: &Overview) -> String {
    lines(overview, ROWS_MOST).into_iter().map(|line| line + "\n").collect()
}

/// Redraws the terminal in place. No mode is changed, so Ctrl-C leaves nothing to restore.
pub fn screen(overview: &Overview) -> String {
    let (width, height) = terminal_size();
    let room = height.saturating_sub(3).max(1);
    let mut choices = (1..=ROWS_MOST).rev().map(|rows| lines(overview, rows));
    let mut shown = choices.find(|it| it.len() <= room).unwrap_or_else(|| lines(overview, 1));
    if shown.len() > room {
        shown.truncate(room - 1);
        shown.push("... more below; choose processes with `verbatim status --watch PID`".into());
    }
    let has_colour = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let mut text = String::from("\x1b[H");
    for line in
        ["verbatim status, each second; Ctrl-C ends it".into(), String::new()].iter().chain(&shown)
    {
        let style = match line {
            _ if has_colour && line.starts_with(STUCK) => "\x1b[31m",
            _ if line.starts_with("pid ") => "\x1b[1m",
            _ => "",
        };
        let fitted: String = line.chars().take(width - 1).collect();
        text += &format!("{style}{fitted}\x1b[0m\x1b[K\n");
    }
    text + "\x1b[J"
}

fn terminal_size() -> (usize, usize) {
    let mut size = libc::winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: the request fills in a `winsize`, or fails and leaves it.
    unsafe { libc::ioctl(libc::STDOUT_FILENO, libc::TIOCGWINSZ, &mut size) };
    if size.ws_col == 0 { (80, 24) } else { (size.ws_col.into(), size.ws_row.into()) }
}

fn lines(overview: &Overview, rows: usize) -> Vec<String> {
    if overview.processes.is_empty() {
        return vec!["No program of yours has a queue pair or a connection id here.".into()];
    }
    let mut processes: Vec<_> = overview.processes.iter().collect();
    processes.sort_by_key(|process| process.stuck.is_empty());
    let blocks: Vec<_> = processes.into_iter().map(|process| block(process, rows)).collect();
    // A program chooses its own name, and the terminal must not act on it.
    blocks.join(&String::new()).iter().map(|line| line.replace(char::is_control, "?")).collect()
}

/// At most `most` of the lines, and then how many were left out.
fn some(lines: impl ExactSizeIterator<Item = String>, most: usize) -> impl Iterator<Item = String> {
    let more = lines.len().checked_sub(most).filter(|more| *more > 0);
    lines.take(most).chain(more.map(|more| format!("  ... and {more} more")))
}

fn block(process: &Process, rows: usize) -> Vec<String> {
    let stuck = some(process.stuck.iter().map(|why| format!("{STUCK}{why}")), rows);
    let Some(status) = &process.status else {
        return [format!("pid {}", process.pid)].into_iter().chain(stuck).collect();
    };
    let Status { program, devices, listeners, connections, counters, .. } = status;
    let mut lines = vec![format!("pid {}  {program}  on {}", process.pid, devices.join(", "))];
    lines.extend(stuck);
    lines.push(format!(
        "  queue pairs {}   regions {} ({}B)   completion queues {} ({} unpolled)",
        status.queue_pairs.len(),
        status.region_count,
        scaled(status.registered_bytes as f64),
        status.completion_queues.len(),
        status.completion_queues.iter().map(|cq| cq.unpolled).sum::<usize>(),
    ));
    lines.extend(table(&status.queue_pairs, rows));
    lines.extend(some(listeners.iter().map(|address| format!("  listens on {address}")), rows));
    let connections =
        connections.iter().map(|it| format!("  {} to {}: {}", it.local, it.remote, it.state));
    lines.extend(some(connections, rows));
    let counters: Vec<_> = counters.iter().map(|(name, count)| format!("{name} {count}")).collect();
    lines.extend(counters.chunks(3).map(|some| format!("  {}", some.join("   "))));
    lines
}

/// The busiest come first.
fn table(queue_pairs: &[QueuePair], most: usize) -> Vec<String> {
    const HEADINGS: [&str; 8] = ["QP", "STATE", "PEER", "SQ", "RQ", "SEND/s", "RECV/s", "BYTES/s"];
    const TEXT_COLUMNS: usize = 3;
    let mut sorted: Vec<_> = queue_pairs.iter().collect();
    let load = |qp: &QueuePair| qp.rates.sends_per_second + qp.rates.receives_per_second;
    sorted.sort_by(|a, b| load(b).total_cmp(&load(a)));
    let cells = |qp: &QueuePair| {
        [
            format!("{:#x}", qp.number),
            format!("{} {}", qp.service, qp.state),
            qp.peer.as_ref().map_or("-".into(), |it| format!("{:#x} {}", it.number, it.address)),
            format!("{}/{}", qp.sends_outstanding, qp.send_depth),
            qp.receives_posted.to_string(),
            scaled(qp.rates.sends_per_second),
            scaled(qp.rates.receives_per_second),
            scaled(qp.rates.bytes_per_second),
        ]
    };
    let rows: Vec<_> =
        [HEADINGS.map(String::from)].into_iter().chain(sorted.into_iter().map(cells)).collect();
    let width = |column: usize| rows.iter().take(most + 1).map(|row| row[column].len()).max();
    let line = |row: &[String; 8]| {
        let pad = |(column, cell): (usize, &String)| match width(column).unwrap_or(0) {
            width if column < TEXT_COLUMNS => format!("  {cell:width$}"),
            width => format!("  {cell:>width$}"),
        };
        row.iter().enumerate().map(pad).collect()
    };
    if queue_pairs.is_empty() {
        Vec::new()
    } else {
        some(rows.iter().map(line), most + 1).collect()
    }
}

/// Three figures and a decimal prefix.
fn scaled(mut value: f64) -> String {
    let mut prefixes = ["k", "M", "G", "T", "P", "E"].into_iter();
    let mut prefix = "";
    while value >= 999.5
        && let Some(next) = prefixes.next()
    {
        (value, prefix) = (value / 1e3, next);
    }
    let decimals =
        if prefix.is_empty() { 0 } else { usize::from(value < 99.95) + usize::from(value < 9.995) };
    format!("{value:.decimals$}{prefix}")
}
