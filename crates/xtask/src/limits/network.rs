//! Limits of polled sockets, as a server and a client. An empty datagram ends a run.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::one_way_microseconds;

/// A base transport header and an ICRC.
const ROCE_OVERHEAD: usize = 16;
const DATAGRAM_MAX: usize = 65_507;

/// Round trips in a run.
const ROUNDS: u64 = 40_000;

fn open(address: SocketAddr) -> Result<UdpSocket> {
    let socket = UdpSocket::bind(address)?;
    socket.set_nonblocking(true)?;
    rustix::net::sockopt::set_socket_recv_buffer_size(&socket, 4 << 20)?;
    Ok(socket)
}

fn open_client() -> Result<UdpSocket> {
    open((Ipv4Addr::UNSPECIFIED, 0).into())
}

fn set_udp_option(socket: &UdpSocket, option: libc::c_int, value: libc::c_int) -> Result<()> {
    let (fd, size) = (socket.as_raw_fd(), size_of_val(&value) as libc::socklen_t);
    // SAFETY: the option's value is an int, given with its size.
    let result =
        unsafe { libc::setsockopt(fd, libc::SOL_UDP, option, (&raw const value).cast(), size) };
    ensure!(result == 0, "UDP option {option}: {}", io::Error::last_os_error());
    Ok(())
}

fn spin<T>(mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        match call() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            result => return result,
        }
    }
}

pub fn echo(address: SocketAddr) -> Result<()> {
    let (socket, mut packet) = (open(address)?, [0; 64]);
    while let (length @ 1.., client) = spin(|| socket.recv_from(&mut packet))? {
        socket.send_to(&packet[..length], client)?;
    }
    Ok(())
}

pub fn latency(server: SocketAddr) -> Result<f64> {
    let (socket, mut packet) = (open_client()?, [0; 8 + ROCE_OVERHEAD]);
    let start = Instant::now();
    for _ in 0..ROUNDS {
        socket.send_to(&packet, server)?;
        spin(|| socket.recv(&mut packet))?;
    }
    let seconds = start.elapsed().as_secs_f64();
    socket.send_to(&[], server)?;
    Ok(one_way_microseconds(seconds, ROUNDS))
}

fn polled(stream: TcpStream) -> io::Result<TcpStream> {
    stream.set_nodelay(true).and_then(|()| stream.set_nonblocking(true)).map(|()| stream)
}

pub fn echo_stream(address: SocketAddr) -> Result<()> {
    let (mut stream, mut bytes) = (polled(TcpListener::bind(address)?.accept()?.0)?, [0; 8]);
    while let length @ 1.. = spin(|| stream.read(&mut bytes))? {
        stream.write_all(&bytes[..length])?;
    }
    Ok(())
}

pub fn stream_latency(server: SocketAddr) -> Result<f64> {
    let (mut stream, mut bytes) = (polled(TcpStream::connect(server)?)?, [0; 8]);
    let start = Instant::now();
    for _ in 0..ROUNDS {
        stream.write_all(&bytes)?;
        ensure!(spin(|| stream.read(&mut bytes))? == bytes.len(), "the echo was cut short");
    }
    Ok(one_way_microseconds(start.elapsed().as_secs_f64(), ROUNDS))
}

/// Receives until the run ends, and answers with the number of bytes.
pub fn count(address: SocketAddr) -> Result<()> {
    let (socket, mut packets, mut total) = (open(address)?, vec![0; 1 << 16], 0u64);
    set_udp_option(&socket, libc::UDP_GRO, 1)?;
    loop {
        match spin(|| socket.recv_from(&mut packets))? {
            (0, client) => return Ok(socket.send_to(&total.to_be_bytes(), client).map(drop)?),
            (length, _) => total += length as u64,
        }
    }
}

/// The rate at which payload arrives when the sender never waits.
pub fn bandwidth(server: SocketAddr, payload: usize, batched: bool) -> Result<f64> {
    const SEGMENTS_MAX: usize = 64;
    let (socket, size) = (open_client()?, payload + ROCE_OVERHEAD);
    set_udp_option(&socket, libc::UDP_SEGMENT, size.try_into()?)?;
    let packets = vec![1; size * if batched { SEGMENTS_MAX.min(DATAGRAM_MAX / size) } else { 1 }];
    let start = Instant::now();
    while start.elapsed() < Duration::from_millis(500) {
        spin(|| socket.send_to(&packets, server))?;
    }
    let seconds = start.elapsed().as_secs_f64();

    // A full socket buffer may drop the empty datagram too.
    let mut total = [0; 8];
    while socket.recv(&mut total).is_err() {
        spin(|| socket.send_to(&[], server))?;
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(u64::from_be_bytes(total) as f64 * payload as f64 / size as f64 / seconds / 1e9)
}
