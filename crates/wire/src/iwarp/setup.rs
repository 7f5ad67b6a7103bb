//! MPA's request and reply, which open a stream.

use super::Fault;

const KEY_LENGTH: usize = 16;
const HEADER_LENGTH: usize = KEY_LENGTH + 4;

/// The room for private data, in which the read depths count too.
pub const PRIVATE_DATA_MOST: usize = 512;

const MARKERS: u8 = 0x80;
const CRC: u8 = 0x40;
const REJECTED: u8 = 0x20;
const ENHANCED: u8 = 0x10;
/// A reserved bit, sent only to another verbatim on the same host.
const NEARBY: u8 = 0x01;

const DEPTH_MASK: u16 = 0x3fff;
const HIGH: u16 = 0x8000;
const LOW: u16 = 0x4000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SetupKind {
    Request,
    Acceptance,
    Rejection,
}

/// The empty messages with which an initiator can say that it is ready to receive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ready {
    pub send: bool,
    pub write: bool,
    pub read: bool,
}

/// What revision 2 adds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Depths {
    /// How many reads the sender of the frame can serve at once, and how many it would ask for.
    pub inbound: u16,
    pub outbound: u16,
    /// Present in the peer-to-peer model, where either end may send first.
    pub ready: Option<Ready>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Setup<'a> {
    pub kind: SetupKind,
    pub revision: u8,
    /// Whether the sender of the frame wants to receive markers.
    pub markers: bool,
    pub crc: bool,
    pub depths: Option<Depths>,
    /// The sender's queue pair, if segments can go to it through shared memory.
    pub nearby: Option<u32>,
    pub private_data: &'a [u8],
}

fn key(is_request: bool) -> &'static [u8; KEY_LENGTH] {
    if is_request { b"MPA ID Req Frame" } else { b"MPA ID Rep Frame" }
}

fn bit<T: Default>(is_set: bool, bit: T) -> T {
    if is_set { bit } else { T::default() }
}

impl<'a> Setup<'a> {
    pub fn emit(&self, to: &mut Vec<u8>) {
        let mut data = Vec::new();
        if let Some(Depths { inbound, outbound, ready }) = self.depths {
            let Ready { send, write, read } = ready.unwrap_or_default();
            data.extend((inbound | bit(ready.is_some(), HIGH) | bit(send, LOW)).to_be_bytes());
            data.extend((outbound | bit(write, HIGH) | bit(read, LOW)).to_be_bytes());
        }
        data.extend(self.nearby.into_iter().flat_map(u32::to_be_bytes));
        data.extend(self.private_data);
        let flags = bit(self.markers, MARKERS)
            | bit(self.crc, CRC)
            | bit(self.kind == SetupKind::Rejection, REJECTED)
            | bit(self.depths.is_some(), ENHANCED)
            | bit(self.nearby.is_some(), NEARBY);
        to.extend(key(self.kind == SetupKind::Request));
        to.extend([flags, self.revision]);
        to.extend((data.len() as u16).to_be_bytes());
        to.extend(data);
    }

    /// The length of the frame that `bytes` start with, or if that is not yet known, a least one.
    pub fn length(bytes: &[u8], is_request: bool) -> Result<usize, Fault> {
        let data = bytes.first_chunk::<HEADER_LENGTH>();
        let data = data.map_or(0, |&[.., high, low]| u16::from_be_bytes([high, low]).into());
        let has_key = bytes.iter().zip(key(is_request)).all(|(byte, expected)| byte == expected);
        let is_sound = has_key && data <= PRIVATE_DATA_MOST;
        is_sound.then_some(HEADER_LENGTH + data).ok_or(Fault::BAD_SETUP)
    }

    /// Reads a frame of exactly [`Setup::length`].
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (header, mut data) = bytes.split_first_chunk::<HEADER_LENGTH>()?;
        let &[.., flags, revision, _, _] = header;
        let mut word = |is_present: bool| {
            let Some((word, rest)) = data.split_first_chunk().filter(|_| is_present) else {
                return (!is_present).then_some(None);
            };
            data = rest;
            Some(Some(u32::from_be_bytes(*word)))
        };
        let depths = word(revision == 2 && flags & ENHANCED != 0)?.map(|word| {
            let (first, second) = ((word >> 16) as u16, word as u16);
            let ready = Ready {
                send: first & LOW != 0,
                write: second & HIGH != 0,
                read: second & LOW != 0,
            };
            let ready = (first & HIGH != 0).then_some(ready);
            Depths { inbound: first & DEPTH_MASK, outbound: second & DEPTH_MASK, ready }
        });
        let nearby = word(flags & NEARBY != 0)?;
        let kind = match flags & REJECTED {
            _ if header.starts_with(key(true)) => SetupKind::Request,
            0 => SetupKind::Acceptance,
            _ => SetupKind::Rejection,
        };
        let (markers, crc) = (flags & MARKERS != 0, flags & CRC != 0);
        let setup = Self { kind, revision, markers, crc, depths, nearby, private_data: data };
        (1..=2).contains(&revision).then_some(setup)
    }
}
