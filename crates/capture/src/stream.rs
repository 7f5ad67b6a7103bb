//! Records an iWARP connection's bytes as TCP packets. Their sequence numbers count from 1.

use std::net::SocketAddr;
use std::sync::Arc;

use rustix::io::Result;
use verbatim_wire::{Route, ip_header};

use crate::block::{self, Direction};
use crate::{CaptureError, CaptureFile, FAR, HOP_LIMIT};

const TCP_LENGTH: usize = 20;
const PAYLOAD_MOST: usize = 65_000;

#[derive(Debug)]
pub struct StreamRecorder {
    file: Arc<CaptureFile>,
    local: SocketAddr,
    remote: SocketAddr,
    /// The next sequence numbers, out and in.
    next: (u32, u32),
    /// Bytes that are recorded and have yet to leave.
    ahead: usize,
    /// Whether the peer writes to this file, once that is known.
    peer_records: Option<bool>,
    failure: Option<CaptureError>,
}

fn tcp_header(from: SocketAddr, to: SocketAddr, (sequence, acknowledged): (u32, u32)) -> Vec<u8> {
    // Five words long, with ACK and PSH, the widest window and no checksum.
    const REST: [u8; 8] = [0x50, 0x18, 0xff, 0xff, 0, 0, 0, 0];
    let ports = [from.port(), to.port()].map(u16::to_be_bytes);
    let numbers = [sequence, acknowledged].map(u32::to_be_bytes);
    [ports.as_flattened(), numbers.as_flattened(), &REST].concat()
}

/// The IP header of `length` bytes of TCP.
fn ip(from: SocketAddr, to: SocketAddr, length: usize) -> Vec<u8> {
    const TCP: u8 = 6;
    const UDP: u16 = 17;
    let (source, destination) = (from.ip().into(), to.ip().into());
    let route = Route { source, destination, hop_limit: HOP_LIMIT, ..Route::default() };
    let mut header = ip_header(&route, length as u16, 0).to_vec();
    if from.is_ipv6() {
        header[6] = TCP;
        return header;
    }
    header.drain(..20);
    let (sum, carry) =
        u16::from_be_bytes([header[10], header[11]]).overflowing_add(UDP - u16::from(TCP));
    header[9] = TCP;
    header[10..12].copy_from_slice(&(sum + u16::from(carry)).to_be_bytes());
    header
}

impl StreamRecorder {
    pub fn new(file: Arc<CaptureFile>, local: SocketAddr, remote: SocketAddr) -> Self {
        Self { file, local, remote, next: (1, 1), ahead: 0, peer_records: None, failure: None }
    }

    /// To be called with all that waits to be written, before any of it leaves.
    pub fn sending(&mut self, bytes: &[u8]) {
        let new = &bytes[self.ahead.min(bytes.len())..];
        self.ahead += new.len();
        self.record(new, Direction::Out);
    }

    /// These bytes have left.
    pub fn sent(&mut self, bytes: &[u8]) {
        self.sending(bytes);
        self.ahead -= bytes.len();
    }

    pub fn received(&mut self, bytes: &[u8]) {
        let peer_records = self.peer_records.unwrap_or_else(|| self.has_peers_start() == Ok(true));
        self.peer_records = Some(peer_records);
        if peer_records {
            self.next.1 = self.next.1.wrapping_add(bytes.len() as u32);
        } else {
            self.record(bytes, Direction::In);
        }
    }

    fn has_peers_start(&self) -> Result<bool> {
        let (mut tail, start) = (Vec::new(), tcp_header(self.remote, self.local, (1, self.next.0)));
        self.file.turn()?.read_tail(FAR, &mut tail)?;
        Ok(memchr::memmem::rfind(&tail, &start).is_some())
    }

    fn record(&mut self, bytes: &[u8], direction: Direction) {
        let ((from, sequence), (to, acknowledged)) = match direction {
            Direction::Out => ((self.local, &mut self.next.0), (self.remote, self.next.1)),
            Direction::In => ((self.remote, &mut self.next.1), (self.local, self.next.0)),
        };
        let mut blocks = Vec::new();
        for payload in bytes.chunks(PAYLOAD_MOST) {
            let ip = ip(from, to, TCP_LENGTH + payload.len());
            let tcp = tcp_header(from, to, (*sequence, acknowledged));
            block::push_parts(&mut blocks, [&ip, &tcp, payload], direction);
            *sequence = sequence.wrapping_add(payload.len() as u32);
        }
        if !blocks.is_empty()
            && let Err(errno) = self.file.turn().and_then(|mut turn| turn.append(&blocks))
        {
            self.failure = Some(self.file.error(errno));
        }
    }

    /// Why packets were left out since the last call, if any were.
    pub fn take_failure(&mut self) -> Option<CaptureError> {
        self.failure.take()
    }
}
