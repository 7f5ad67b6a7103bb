//! How fast TCP makes and ends connections, as a server and a client.

use std::io::Read;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::Instant;

use anyhow::{Result, ensure};

const CONNECTIONS: usize = 10_000;
/// Open at once, as `cmtime` overlaps its connections too. It fits the default backlog.
const BATCH: usize = 100;

pub fn accept(address: SocketAddr) -> Result<()> {
    let listener = TcpListener::bind(address)?;
    Ok((0..CONNECTIONS).try_for_each(|_| listener.accept().map(drop))?)
}

/// Thousands a second, each connected, accepted and closed by both ends.
pub fn rate(server: SocketAddr) -> Result<f64> {
    let start = Instant::now();
    for _ in 0..CONNECTIONS / BATCH {
        let batch: Result<Vec<_>, _> = (0..BATCH).map(|_| TcpStream::connect(server)).collect();
        for mut stream in batch? {
            ensure!(stream.read(&mut [0])? == 0, "the server sent data");
        }
    }
    Ok(CONNECTIONS as f64 / start.elapsed().as_secs_f64() / 1e3)
}
