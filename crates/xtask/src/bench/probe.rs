//! Runs one program and reads its figure.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use verbatim_lab::cm::cmtime;
use verbatim_lab::stock::perftest_rows;
use verbatim_lab::{
    Host, Lan, PATIENCE, Pair, Place, Setup, User, Verbatim, cores, mpi, ucx, words,
};

use crate::limits::Limit;

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    /// 10^9 bytes a second. Both perftest and UCX print 2^20 bytes as "MB".
    Gigabytes,
    /// Millions of messages a second.
    Millions,
    /// Thousands of connections a second.
    Thousands,
    /// Mean latency, one way.
    Microseconds,
    PercentOfCore,
    Kibibytes,
}

impl Unit {
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Gigabytes => "GB/s",
            Self::Millions => "M/s",
            Self::Thousands => "k/s",
            Self::Microseconds => "us",
            Self::PercentOfCore => "%",
            Self::Kibibytes => "KiB",
        }
    }

    pub fn more_is_better(self) -> bool {
        matches!(self, Self::Gigabytes | Self::Millions | Self::Thousands)
    }
}

/// What every program of a row runs under.
#[derive(Clone, Copy, Default)]
pub struct Conditions {
    pub network: Network,
    pub no_cross_memory: bool,
    /// The percentage of UDP packets lost. With any value, even 0, the kernel carries them singly.
    pub loss: Option<f64>,
    /// Whether sockets' buffers stay at 208 KiB.
    pub small_buffers: bool,
    /// The options of `verbatim run`.
    pub options: &'static str,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Network {
    /// One host, with shared memory allowed.
    #[default]
    None,
    /// One host, where UCX is held to TCP.
    Loopback { mtu: u32 },
    /// Two hosts on a bridge.
    Lan { mtu: u32 },
}

impl Network {
    /// The most payload in a RoCE packet, on the interfaces that the rows use.
    pub fn roce_mtu(self) -> usize {
        match self {
            Self::Loopback { mtu: ..4200 } | Self::Lan { mtu: ..4200 } => 1024,
            _ => 4096,
        }
    }
}

pub enum Probe {
    /// A perftest command line, over verbatim.
    Perftest(String),
    /// `cmtime` with this many connections, counting all of its steps.
    Cmtime(usize),
    /// The line of `verbatim bench --idle` that starts with this word.
    Idle(&'static str),
    /// A figure of `verbatim bench`, through the plain calls or the extended ones.
    Calls {
        operation: &'static str,
        extended: bool,
    },
    Ucx {
        test: &'static str,
        size: usize,
        iterations: usize,
    },
    /// Open MPI's latency for 8 bytes, over these transports of UCX.
    Mpi(&'static str),
    /// One TCP stream.
    Iperf,
    Limit(Limit),
    /// A perftest command line again, in other conditions than the row's.
    Baseline {
        label: &'static str,
        line: String,
        conditions: Conditions,
    },
}

impl Probe {
    pub fn label(&self) -> String {
        match self {
            Self::Perftest(_) | Self::Cmtime(_) | Self::Idle(_) => "verbatim".into(),
            Self::Ucx { test, .. } => format!("UCX {test}"),
            Self::Calls { extended: true, .. } => "extended calls".into(),
            Self::Calls { extended: false, .. } => "plain calls".into(),
            Self::Mpi(mpi::OVER_VERBS) => "verbatim".into(),
            Self::Mpi(transports) => format!("MPI over {transports}"),
            Self::Iperf => "iperf3".into(),
            Self::Limit(limit) => limit.name(),
            Self::Baseline { label, .. } => (*label).into(),
        }
    }
}

/// The programs to measure, and the two cores that they get.
pub struct Bench {
    verbatim: Verbatim,
    xtask: String,
    cores: [usize; 2],
}

impl Bench {
    /// `build` is the folder that holds `verbatim` and `xtask`.
    pub fn new(build: &Path) -> Result<Self> {
        let [first, second, ..] = cores()?[..] else { bail!("the benchmark needs two cores") };
        let verbatim = Verbatim::stage(build.join("verbatim"))?;
        let xtask = verbatim.add(build.join("xtask"))?.display().to_string();
        Ok(Self { verbatim, xtask, cores: [first, second] })
    }

    /// The hardware and versions, to quote with the figures.
    pub fn describe(&self) -> Result<String> {
        let processors = std::fs::read_to_string("/proc/cpuinfo")?;
        let model = processors.lines().find_map(|it| it.strip_prefix("model name\t: "));
        let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease")?;
        let (model, kernel) = (model.unwrap_or(std::env::consts::ARCH), kernel.trim());
        let owner = Place { user: User::Owner, ..Place::default() };
        let info = owner.start(&[ucx::prefix()?.join("bin/ucx_info"), "-v".into()])?;
        let info = info.finish(PATIENCE)?.success()?.stdout;
        let ucx = info.lines().next().and_then(|it| it.rsplit(' ').next()).unwrap_or_default();
        Ok(format!("{model}, cores {:?}, Linux {kernel}, UCX {ucx}", self.cores))
    }

    pub fn measure(&self, probe: &Probe, unit: Unit, conditions: Conditions) -> Result<f64> {
        let Conditions { no_cross_memory, small_buffers, .. } = conditions;
        if small_buffers {
            let default = std::fs::read_to_string("/proc/sys/net/core/rmem_default")?;
            ensure!(default.trim().parse::<u32>()? <= 208 << 10, "rmem_default is above 208 KiB");
        }
        let plain =
            Place { no_cross_memory, default_socket_buffers: small_buffers, ..Place::default() };
        let run = |place, pair| self.run_pair(place, pair, conditions);
        let figure = match probe {
            Probe::Baseline { line, conditions, .. } => {
                self.measure(&Probe::Perftest(line.clone()), unit, *conditions)
            }
            Probe::Perftest(line) => {
                let (verbatim, options) = (Some(self.verbatim.clone()), words(conditions.options));
                // The table rounds latency to 0.01 us, a tenth of the figure; this prints it in full.
                let output = if unit == Unit::Microseconds { "--output=latency" } else { "" };
                let pair = Pair::symmetric(words(&format!("{line} -F {output}")));
                perftest_figure(&run(Place { verbatim, options, ..plain }, pair)?, unit)
            }
            &Probe::Cmtime(connections) => {
                let (verbatim, options) = (Some(self.verbatim.clone()), words(conditions.options));
                let host = Host::loopback_only()?;
                let setup = self.pinned(Place { verbatim, options, ..plain }).between(&host, &host);
                Ok(connections as f64 / cmtime(&setup, connections)?.as_secs_f64() / 1e3)
            }
            Probe::Idle(word) => {
                let bench = self.verbatim.start(&plain, &["bench", "--idle"])?;
                let report = bench.finish(PATIENCE)?.success()?.stdout;
                number_after(&report, word)
            }
            &Probe::Calls { operation, extended } => {
                let line = &["bench", "--extended"][..1 + usize::from(extended)];
                let report = self.verbatim.start(&plain, line)?.finish(PATIENCE)?.success()?.stdout;
                figure_in(&report, operation, unit)
            }
            &Probe::Ucx { test, size, iterations } => {
                let mut line = vec![ucx::prefix()?.join("bin/ucx_perftest").display().to_string()];
                let warm_up = iterations / 10;
                line.extend(words(&format!(
                    "-t {test} -s {size} -n {iterations} -w {warm_up} -f -v"
                )));
                // It lives in our own cache folder, which another user may be unable to reach.
                let place =
                    Place { user: User::Owner, environment: ucx_settings(conditions), ..plain };
                ucx_figure(&run(place, Pair::symmetric(line))?, size, unit)
            }
            Probe::Mpi(transports) => {
                // Open MPI passes over UCX unless it finds a card there.
                let options = "-np 2 --oversubscribe --mca opal_common_ucx_tls any";
                let line = mpi::line(&self.verbatim, options, transports, "200000")?;
                let place = Place { verbatim: Some(self.verbatim.clone()), ..plain };
                number_after(&place.start(&line)?.finish(PATIENCE)?.success()?.stdout, "latency")
            }
            Probe::Iperf => {
                let server = words("iperf3 --server --one-off --bind {server} --port {port}");
                let client = words("iperf3 --client {server} --port {port} --time 1 --format m");
                iperf_figure(&run(plain, Pair::new(server, client))?)
            }
            Probe::Limit(limit) => {
                let line = |rest: &str| {
                    [vec![self.xtask.clone()], words(&format!("limit {} {rest}", limit.name()))]
                        .concat()
                };
                let report = if limit.uses_network() {
                    let payload = conditions.network.roce_mtu();
                    let both = format!("--address {{server}} --port {{port}} --payload {payload}");
                    run(plain, Pair::new(line(&format!("{both} --listen")), line(&both)))?
                } else {
                    plain.start(&line(""))?.finish(PATIENCE)?.success()?.stdout
                };
                number_after(&report, "")
            }
        }?;
        // perftest prints 0 or inf when it cannot time the processor's clock.
        let plausible = figure.is_finite() && (figure > 0.0 || matches!(probe, Probe::Idle(_)));
        ensure!(plausible, "{} reported {figure}", probe.label());
        Ok(figure)
    }

    fn pinned(&self, place: Place) -> Setup {
        let mut setup = Setup::both(place);
        [setup.server.core, setup.client.core] = self.cores.map(Some);
        setup
    }

    /// Runs each side on its own core, in a private network, and gives what the client printed.
    fn run_pair(&self, place: Place, pair: Pair, conditions: Conditions) -> Result<String> {
        let setup = self.pinned(place);
        let outcome = match conditions.network {
            Network::Lan { mtu } => {
                let lan = Lan::new(2, mtu)?;
                conditions.loss.map(|percent| lan.lose_udp(percent)).transpose()?;
                pair.run(&setup.between(&lan.hosts[0], &lan.hosts[1]))?
            }
            Network::Loopback { mtu } => {
                let host = Host::loopback_only()?;
                host.configure(&format!("ip link set lo mtu {mtu}"))?;
                conditions.loss.map(|percent| host.lose_udp(percent)).transpose()?;
                pair.run(&setup.between(&host, &host))?
            }
            Network::None => pair.run(&setup)?,
        };
        Ok(outcome.client.stdout)
    }
}

fn ucx_settings(conditions: Conditions) -> Vec<(String, String)> {
    let (transports, devices) = match conditions.network {
        // UCX does not notice that the calls are forbidden until a transfer fails.
        Network::None if conditions.no_cross_memory => ("posix,sysv,self", "all"),
        Network::None => ("sm,self", "all"),
        Network::Loopback { .. } => ("tcp", "lo"),
        Network::Lan { .. } => ("tcp", Host::INTERFACE),
    };
    vec![("UCX_TLS".into(), transports.into()), ("UCX_NET_DEVICES".into(), devices.into())]
}

/// The first number on the first line that has one and starts with `word`.
fn number_after(report: &str, word: &str) -> Result<f64> {
    let lines = report.lines().filter_map(|line| line.strip_prefix(word));
    let figure = lines.flat_map(str::split_whitespace).find_map(|word| word.parse().ok());
    figure.with_context(|| format!("no figure in:\n{report}"))
}

/// The number before the unit's symbol, on the line that starts with `word`.
fn figure_in(report: &str, word: &str, unit: Unit) -> Result<f64> {
    let line = report.lines().find(|line| line.starts_with(word)).unwrap_or_default();
    let before = line.split_once(unit.symbol()).and_then(|it| it.0.split_whitespace().next_back());
    number_after(before.unwrap_or_default(), "").context(report.to_owned())
}

/// Derives bandwidth from the message rate, which has more digits and only one meaning.
fn throughput(messages_per_second: f64, size: f64, unit: Unit) -> f64 {
    if unit == Unit::Gigabytes {
        messages_per_second * size / 1e9
    } else {
        messages_per_second / 1e6
    }
}

fn perftest_figure(report: &str, unit: Unit) -> Result<f64> {
    if unit == Unit::Microseconds {
        return number_after(report.lines().last().unwrap_or_default(), "");
    }
    match perftest_rows(report).pop().as_deref() {
        Some(&[size, _, _, _, millions]) => Ok(throughput(millions * 1e6, size, unit)),
        _ => bail!("no figure in:\n{report}"),
    }
}

fn ucx_figure(report: &str, size: usize, unit: Unit) -> Result<f64> {
    let fields = |line: &str| line.split(',').map(|it| it.trim().parse().ok()).collect();
    match report.lines().filter_map::<Vec<f64>, _>(fields).next_back().as_deref() {
        Some(&[_, _, _, latency, ..]) if unit == Unit::Microseconds => Ok(latency),
        Some(&[_, _, _, _, _, _, _, rate]) => Ok(throughput(rate, size as f64, unit)),
        _ => bail!("no figure in:\n{report}"),
    }
}

fn iperf_figure(report: &str) -> Result<f64> {
    let total = report.lines().find(|line| line.ends_with("receiver"));
    let rate = total.and_then(|line| line.split(" Mbits/sec").next()?.rsplit(' ').next());
    Ok(number_after(rate.unwrap_or_default(), "").context(report.to_owned())? / 8e3)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_program_is_read_in_decimal_gigabytes() -> Result<()> {
        let perftest = " #bytes #iterations BW peak[MB/sec] BW average[MB/sec] MsgRate[Mpps]\n \
                        65536 40000 0.00 6250.00 0.100000\n-----\n";
        let ucx = "iterations,50.0_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_mr\n\
                   2000,6.540,9.000,10.000,6944.44,6250.00,111111,100000\n";
        let iperf =
            "[  5]   0.00-1.00   sec  6.10 GBytes  52429 Mbits/sec                  receiver\n";
        for figure in [
            perftest_figure(perftest, Unit::Gigabytes)?,
            ucx_figure(ucx, 65536, Unit::Gigabytes)?,
            iperf_figure(iperf)?,
        ] {
            assert!((figure - 6.5536).abs() < 1e-3, "{figure}");
        }
        assert_eq!(ucx_figure(ucx, 65536, Unit::Microseconds)?, 10.0);
        assert_eq!(ucx_figure(ucx, 65536, Unit::Millions)?, 0.1);
        Ok(())
    }
}
