//! What this machine allows between two processes, with no library in the way.

mod connections;
mod memory;
mod network;

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result};
use clap::ValueEnum;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Limit {
    /// One way through a shared cache line, in microseconds
    CacheLine,
    /// One way by `process_vm_writev`, in microseconds
    CrossMemoryWrite,
    /// Waking a sleeping process, in microseconds
    WakeUp,
    /// `memcpy` of 64 KiB, in GB/s
    OneCopy,
    /// 64 KiB messages copied into a ring and out again, in GB/s
    Ring,
    /// 64 KiB messages, each side copying half with `process_vm_*`, in GB/s
    BothCopy,
    /// One way by polled UDP, in microseconds
    UdpLatency,
    /// RoCE-sized datagrams, one to a system call, in GB/s
    UdpSingle,
    /// RoCE-sized datagrams, as many to a system call as fit, in GB/s
    UdpBatched,
    /// One way by a polled TCP socket, in microseconds
    TcpLatency,
    /// TCP connections made and closed, in thousands a second
    TcpConnections,
}

impl Limit {
    /// Whether it runs as a server and a client. The others fork by themselves.
    pub fn uses_network(self) -> bool {
        matches!(
            self,
            Self::UdpLatency
                | Self::UdpSingle
                | Self::UdpBatched
                | Self::TcpConnections
                | Self::TcpLatency
        )
    }

    pub fn name(self) -> String {
        self.to_possible_value().expect("no variant is skipped").get_name().into()
    }
}

#[derive(clap::Args)]
pub struct Arguments {
    limit: Limit,
    /// The server's address
    #[arg(long)]
    address: Option<IpAddr>,
    #[arg(long, default_value_t = 0)]
    port: u16,
    /// Be the server
    #[arg(long)]
    listen: bool,
    /// The payload of a datagram
    #[arg(long, default_value_t = 4096)]
    payload: usize,
}

/// Prints the figure, unless this is a server.
pub fn run(arguments: &Arguments) -> Result<()> {
    let &Arguments { limit, address, port, listen, payload } = arguments;
    let server = || address.map(|it| SocketAddr::new(it, port)).context("--address is missing");
    let figure = match limit {
        Limit::UdpLatency if listen => return network::echo(server()?),
        Limit::UdpSingle | Limit::UdpBatched if listen => return network::count(server()?),
        Limit::TcpConnections if listen => return connections::accept(server()?),
        Limit::TcpConnections => connections::rate(server()?),
        Limit::TcpLatency if listen => return network::echo_stream(server()?),
        Limit::TcpLatency => network::stream_latency(server()?),
        Limit::UdpLatency => network::latency(server()?),
        Limit::UdpSingle => network::bandwidth(server()?, payload, false),
        Limit::UdpBatched => network::bandwidth(server()?, payload, true),
        Limit::CacheLine => memory::cache_line(),
        Limit::CrossMemoryWrite => memory::cross_memory_write(),
        Limit::WakeUp => memory::wake_up(),
        Limit::OneCopy => memory::one_copy(),
        Limit::Ring => memory::ring(),
        Limit::BothCopy => memory::both_copy(),
    };
    println!("{}", figure?);
    Ok(())
}

fn one_way_microseconds(seconds: f64, round_trips: u64) -> f64 {
    seconds / round_trips as f64 / 2.0 * 1e6
}
