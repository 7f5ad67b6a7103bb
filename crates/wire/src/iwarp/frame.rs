//! MPA's frames: a length, a DDP segment, padding and a CRC, with markers if the receiver wants them.

use super::{Fault, Segment};

/// The most that a frame adds to its payload, markers and padding aside.
pub const FRAME_OVERHEAD: usize = 2 + 18 + CRC_LENGTH;

const CRC_LENGTH: usize = 4;
const MARKER_INTERVAL: usize = 512;

/// How the two directions of a stream are framed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Framing {
    pub crc: bool,
    /// If the peer wants markers, how many bytes are to be sent before the next.
    pub until_marker: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    pub segment: Segment,
    pub payload: &'a [u8],
}

impl Framing {
    /// Adds a frame to `to`. `payload` adds at most 60 KiB.
    pub fn emit(
        &mut self,
        segment: &Segment,
        to: &mut Vec<u8>,
        payload: impl FnOnce(&mut Vec<u8>),
    ) {
        let start = to.len();
        to.extend([0; 2]);
        segment.emit(to);
        payload(to);
        let length = to.len() - start;
        to[start..start + 2].copy_from_slice(&(length as u16 - 2).to_be_bytes());
        to.resize(start + length.next_multiple_of(4) + CRC_LENGTH, 0);
        if let Some(until_marker) = &mut self.until_marker {
            let plain = to.split_off(start);
            add_markers(&plain, until_marker, to);
        }
        if self.crc {
            let end = to.len() - CRC_LENGTH;
            let crc = crc32c::crc32c(&to[start..end]);
            to[end..].copy_from_slice(&crc.to_le_bytes());
        }
    }

    /// The length of the frame that `bytes` start with, or if that is not yet known, a least one.
    pub fn length(bytes: &[u8]) -> usize {
        let length = bytes.first_chunk().map_or(0, |length| u16::from_be_bytes(*length));
        (2 + usize::from(length)).next_multiple_of(4) + CRC_LENGTH
    }

    /// Reads a frame of exactly [`Framing::length`]. It has no markers, which are never asked for.
    pub fn parse<'a>(&self, bytes: &'a [u8]) -> Result<Frame<'a>, Fault> {
        let (body, crc) = bytes.split_last_chunk().ok_or(Fault::STREAM_BROKEN)?;
        if self.crc && crc32c::crc32c(body) != u32::from_le_bytes(*crc) {
            return Err(Fault::CRC);
        }
        let parsed = body.split_first_chunk().and_then(|(length, rest)| {
            Segment::parse(rest.get(..u16::from_be_bytes(*length).into())?)
        });
        parsed.map(|(segment, payload)| Frame { segment, payload }).ok_or(Fault::STREAM_BROKEN)
    }
}

/// Each marker holds its distance from the frame's length field, or 0 if it comes just before that.
fn add_markers(mut plain: &[u8], until_marker: &mut usize, to: &mut Vec<u8>) {
    let mut start = None;
    while !plain.is_empty() {
        if *until_marker == 0 {
            to.extend((start.map_or(0, |start| to.len() - start) as u32).to_be_bytes());
            *until_marker = MARKER_INTERVAL - 4;
        }
        start.get_or_insert(to.len());
        let (piece, rest) = plain.split_at(plain.len().min(*until_marker));
        to.extend_from_slice(piece);
        (plain, *until_marker) = (rest, *until_marker - piece.len());
    }
}
