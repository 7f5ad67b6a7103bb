//! What is measured, and what it is held to.

use verbatim_lab::mpi;

use super::probe::{Conditions, Network, Probe, Unit};
use crate::limits::Limit;

pub struct Row {
    pub name: String,
    pub unit: Unit,
    pub conditions: Conditions,
    pub subject: Probe,
    /// A bound on the subject's own figure.
    pub target: Target,
    pub comparisons: Vec<Comparison>,
}

pub struct Comparison {
    pub yardstick: Probe,
    /// A bound on the subject's figure divided by the yardstick's.
    pub target: Target,
}

/// The worst that is acceptable, and what to aim for. The unit says whether more is better.
#[derive(Clone, Copy, Default)]
pub struct Target {
    pub floor: Option<f64>,
    pub goal: Option<f64>,
}

fn floor(floor: f64) -> Target {
    Target { floor: Some(floor), goal: None }
}

impl Target {
    const NONE: Self = Self { floor: None, goal: None };

    fn goal(self, goal: f64) -> Self {
        Self { goal: Some(goal), ..self }
    }
}

impl Row {
    pub fn new(name: impl Into<String>, unit: Unit, subject: Probe) -> Self {
        let (name, conditions) = (name.into(), Conditions::default());
        Self { name, unit, conditions, subject, target: Target::NONE, comparisons: Vec::new() }
    }

    pub fn beside(mut self, yardstick: Probe, target: Target) -> Self {
        self.comparisons.push(Comparison { yardstick, target });
        self
    }

    fn within(self, target: Target) -> Self {
        Self { target, ..self }
    }

    fn under(self, conditions: Conditions) -> Self {
        Self { conditions, ..self }
    }

    pub fn has_floor(&self) -> bool {
        self.target.floor.is_some() || self.comparisons.iter().any(|it| it.target.floor.is_some())
    }
}

fn perftest(line: &str) -> Probe {
    Probe::Perftest(line.into())
}

fn ucx(test: &'static str, size: usize, iterations: usize) -> Probe {
    Probe::Ucx { test, size, iterations }
}

pub fn all() -> Vec<Row> {
    let mut rows = one_host();
    rows.extend(one_host().into_iter().map(without_cross_memory));
    rows.extend([
        Row::new("idle/cpu", Unit::PercentOfCore, Probe::Idle("CPU")).within(floor(1.0)),
        Row::new("idle/queue-pair", Unit::Kibibytes, Probe::Idle("memory")).within(floor(8.0)),
    ]);
    for mtu in [1500, 9000] {
        rows.extend(on_the_wire("wire", Network::Loopback { mtu }, "--wire"));
        rows.extend(on_the_wire("lan", Network::Lan { mtu }, ""));
    }
    rows.extend(iwarp());
    rows.extend([10_000, 25_000].map(connections));
    rows.extend(other_verbs());
    rows.push(
        Row::new("mpi/send-lat-8", Unit::Microseconds, Probe::Mpi(mpi::OVER_VERBS))
            .beside(Probe::Mpi("sm,self"), Target::NONE),
    );
    rows.extend(sweep());
    rows.extend(limits());
    rows
}

fn one_host() -> Vec<Row> {
    let bandwidth = |verb| {
        let subject = perftest(&format!("ib_{verb}_bw -s 65536 -n 40000 -N"));
        Row::new(format!("host/{verb}-bw-64k"), Unit::Gigabytes, subject)
            .beside(ucx("tag_bw", 65536, 40_000), floor(1.4).goal(2.0))
    };
    let latency = |name, line| Row::new(name, Unit::Microseconds, perftest(line));
    vec![
        bandwidth("send"),
        bandwidth("write"),
        bandwidth("read"),
        Row::new(
            "host/write-rate-8",
            Unit::Millions,
            perftest("ib_write_bw -s 8 -l 32 -n 3200000 -N"),
        )
        .beside(ucx("tag_bw", 8, 3_200_000), floor(1.0).goal(2.0)),
        latency("host/send-lat-8", "ib_send_lat -s 8 -n 200000")
            .beside(ucx("tag_lat", 8, 200_000), floor(1.5).goal(1.0)),
        latency("host/write-lat-8", "ib_write_lat -s 8 -n 20000")
            .beside(Probe::Limit(Limit::CrossMemoryWrite), floor(1.3)),
    ]
}

fn connections(count: usize) -> Row {
    Row::new(format!("connect/{count}"), Unit::Thousands, Probe::Cmtime(count))
        .within(floor(10.0))
        .beside(Probe::Limit(Limit::TcpConnections), Target::NONE)
        .under(Conditions { network: Network::Loopback { mtu: 65_536 }, ..Conditions::default() })
}

/// The other ways to move the same bytes, each beside the plain one.
fn other_verbs() -> Vec<Row> {
    use Unit::*;
    let extended = |name: &str, unit, operation| {
        let calls = |extended| Probe::Calls { operation, extended };
        Row::new(format!("verbs/extended-{name}"), unit, calls(true))
            .beside(calls(false), Target::NONE.goal(1.0))
    };
    let mut rows = vec![
        extended("send-lat-8", Microseconds, "send"),
        extended("send-rate-8", Millions, "send"),
        extended("write-rate-8", Millions, "write"),
    ];
    for (name, option) in [("ud", "-c UD"), ("srq", "--use-srq"), ("events", "-e")] {
        for (measure, unit, line) in [
            ("lat-8", Microseconds, "ib_send_lat -s 8 -n 50000"),
            ("rate-8", Millions, "ib_send_bw -s 8 -n 1000000 -N"),
        ] {
            let (label, conditions) = ("RC, polling", Conditions::default());
            let row = Row::new(
                format!("verbs/{name}-{measure}"),
                unit,
                perftest(&format!("{line} {option}")),
            );
            rows.push(
                row.beside(Probe::Baseline { label, line: line.into(), conditions }, Target::NONE),
            );
        }
    }
    rows
}

/// The same row as in a container that forbids `process_vm_*`, where no floor applies.
fn without_cross_memory(mut row: Row) -> Row {
    row.name = row.name.replace("host/", "ring-only/");
    for comparison in &mut row.comparisons {
        comparison.target = Target::NONE;
        // A target that spins on its own memory is then served by a thread that must be woken.
        if matches!(comparison.yardstick, Probe::Limit(Limit::CrossMemoryWrite)) {
            comparison.yardstick = Probe::Limit(Limit::WakeUp);
            row.subject = perftest("ib_write_lat -s 8 -n 2000");
        }
    }
    row.under(Conditions { no_cross_memory: true, ..Conditions::default() })
}

/// RoCEv2, beside TCP and bare UDP on the same network.
fn on_the_wire(place: &str, network: Network, options: &'static str) -> Vec<Row> {
    let clean = Conditions { network, options, ..Conditions::default() };
    let row = |name: &str, unit, line: &str| {
        let name = format!("roce/{place}-{}/{name}", network.roce_mtu());
        Row::new(name, unit, perftest(line)).under(clean)
    };
    let stream = |verb: &str, count: u32| format!("ib_{verb}_bw -s 65536 -n {count} -N");
    let bandwidth = |verb| {
        row(&format!("{verb}-bw-64k"), Unit::Gigabytes, &stream(verb, 20_000))
            .beside(ucx("tag_bw", 65536, 10_000), floor(2.0))
            .beside(Probe::Limit(Limit::UdpBatched), floor(0.6).goal(0.8))
            .beside(Probe::Iperf, Target::NONE.goal(1.0))
    };
    let (short, long) = (stream("write", 2000), stream("write", 20_000));
    let baseline =
        |label, line: &str, conditions| Probe::Baseline { label, line: line.into(), conditions };
    vec![
        bandwidth("send"),
        bandwidth("write"),
        bandwidth("read"),
        row("send-lat-8", Unit::Microseconds, "ib_send_lat -s 8 -n 40000")
            .beside(Probe::Limit(Limit::UdpLatency), floor(1.3)),
        row("write-rate-8", Unit::Millions, "ib_write_bw -s 8 -l 32 -n 1600000 -N")
            .beside(ucx("tag_bw", 8, 100_000), floor(5.0)),
        // Losing single packets takes the kernel's batching away, which has a cost of its own.
        row("write-bw-64k-loss", Unit::Gigabytes, &short)
            .under(Conditions { loss: Some(1.0), ..clean })
            .beside(
                baseline("no loss", &short, Conditions { loss: Some(0.0), ..clean }),
                floor(0.25).goal(0.5),
            )
            .beside(baseline("no loss, batched", &long, clean), Target::NONE),
        row("write-bw-64k-small-buffers", Unit::Gigabytes, &long)
            .under(Conditions { small_buffers: true, ..clean })
            .beside(baseline("large buffers", &long, clean), floor(0.5)),
    ]
}

/// iWARP on loopback, beside TCP there, and then through shared memory.
fn iwarp() -> Vec<Row> {
    let row = |name: &str, unit, line: &str| Row::new(name, unit, perftest(&format!("{line} -R")));
    let rows = |place: &str, options| {
        let network = Network::Loopback { mtu: 65_536 };
        let bandwidth = |verb| {
            let line = format!("ib_{verb}_bw -s 65536 -n 20000 -N");
            row(&format!("iwarp/{place}/{verb}-bw-64k"), Unit::Gigabytes, &line)
        };
        let name = format!("iwarp/{place}/send-lat-8");
        let latency = row(&name, Unit::Microseconds, "ib_send_lat -s 8 -n 40000");
        let rows = ["send", "write", "read"].map(bandwidth).into_iter().chain([latency]);
        rows.map(|row| row.under(Conditions { network, options, ..Conditions::default() }))
            .collect::<Vec<_>>()
    };
    let on_tcp = rows("wire", "--transport iwarp --wire").into_iter().map(|row| match row.unit {
        Unit::Microseconds => row.beside(Probe::Limit(Limit::TcpLatency), floor(1.2)),
        _ => row.beside(Probe::Iperf, floor(0.9)).beside(ucx("tag_bw", 65536, 10_000), floor(2.0)),
    });
    on_tcp.chain(rows("host", "--transport iwarp")).collect()
}

/// 1 B to 8 MiB, by factors of eight.
fn sweep() -> Vec<Row> {
    let sizes = || (0..=21).step_by(3).chain([23]).map(|power| 1usize << power);
    let mut rows = Vec::new();
    for verb in ["send", "write", "read"] {
        rows.extend(sizes().map(|size| {
            let count = ((1 << 30) / size).min(1_000_000);
            let subject = perftest(&format!("ib_{verb}_bw -s {size} -n {count} -N"));
            Row::new(format!("sweep/{verb}-bw-{size}"), Unit::Gigabytes, subject)
                .beside(ucx("tag_bw", size, count), Target::NONE)
        }));
    }
    rows.extend(sizes().map(|size| {
        let count = ((1 << 29) / size).min(100_000);
        let subject = perftest(&format!("ib_send_lat -s {size} -n {count}"));
        Row::new(format!("sweep/send-lat-{size}"), Unit::Microseconds, subject)
            .beside(ucx("tag_lat", size, count), Target::NONE)
    }));
    rows
}

/// The machine alone.
fn limits() -> Vec<Row> {
    use Limit::*;
    let row =
        |unit, limit: Limit| Row::new(format!("limit/{}", limit.name()), unit, Probe::Limit(limit));
    let mut rows = Vec::new();
    rows.extend([CacheLine, CrossMemoryWrite, WakeUp].map(|it| row(Unit::Microseconds, it)));
    rows.extend([OneCopy, Ring, BothCopy].map(|it| row(Unit::Gigabytes, it)));
    for (place, network) in [
        ("loopback", Network::Loopback { mtu: 65536 }),
        ("lan-1500", Network::Lan { mtu: 1500 }),
        ("lan-9000", Network::Lan { mtu: 9000 }),
    ] {
        let on_network = [
            row(Unit::Microseconds, UdpLatency).beside(ucx("tag_lat", 8, 20_000), Target::NONE),
            row(Unit::Gigabytes, UdpSingle),
            row(Unit::Gigabytes, UdpBatched)
                .beside(ucx("tag_bw", 65536, 10_000), Target::NONE)
                .beside(Probe::Iperf, Target::NONE),
        ];
        rows.extend(on_network.map(|row| {
            let conditions = Conditions { network, ..Conditions::default() };
            Row { name: format!("{}-{place}", row.name), ..row }.under(conditions)
        }));
    }
    rows
}
