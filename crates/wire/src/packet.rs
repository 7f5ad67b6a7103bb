//! The transport headers of a RoCEv2 packet: what lies between its UDP header and its ICRC.

use thiserror::Error;

use crate::{Header, MASK_24, Opcode, Operation, Service};

/// The UDP port of RoCEv2.
pub const ROCE_PORT: u16 = 4791;

pub const UDP_LENGTH: usize = 8;
pub const BTH_LENGTH: usize = 12;

/// A UDP header as RoCE devices send it, with no checksum. `length` includes it.
pub fn udp_header(source_port: u16, length: u16) -> [u8; UDP_LENGTH] {
    let port = |port: u16, shift: u32| u64::from(port) << shift;
    (port(source_port, 48) | port(ROCE_PORT, 32) | u64::from(length) << 16).to_be_bytes()
}

/// The UDP port that Linux derives from a flow label. Its top two bits are set.
pub fn source_port(flow_label: u32) -> u16 {
    (flow_label ^ (flow_label & 0xf_c000) >> 14) as u16 | 0xc000
}

/// Bits of the BTH.
const SOLICITED: u8 = 0x80;
const MIGRATED: u8 = 0x40;
const BACKWARD_CONGESTION: u8 = 0x40;
const ACK_REQUEST: u8 = 0x80;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Error)]
pub enum PacketError {
    #[error("the packet is shorter than its headers and padding")]
    Truncated,
    #[error("the packet is not a whole number of four-byte words")]
    Ragged,
    #[error("the transport header has version {0}, not 0")]
    Version(u8),
    #[error("opcode {0:#04x} is unknown")]
    Opcode(u8),
}

/// Which extension headers follow the BTH, in their order.
#[derive(Clone, Copy, Default)]
struct Extensions {
    datagram: bool,
    xrc: bool,
    flush: bool,
    /// The address and key that a RETH and an AtomicETH start with.
    remote: bool,
    length: bool,
    acknowledgement: bool,
    immediate: bool,
}

impl Extensions {
    #[inline]
    fn of(opcode: Opcode) -> Option<Self> {
        use Operation::*;
        let Some((service, operation, position)) = opcode.meaning() else {
            return (opcode == Opcode::CONGESTION).then(Self::default);
        };
        let length =
            matches!(operation, Write | WriteWithImmediate | ReadRequest | Flush | AtomicWrite)
                && position.first;
        Some(Self {
            datagram: service == Service::Ud,
            xrc: service == Service::Xrc && !operation.is_reply(),
            flush: operation == Flush,
            remote: length || matches!(operation, CompareSwap | FetchAdd),
            length,
            acknowledgement: operation.is_reply() && (position.first || position.last),
            immediate: matches!(
                operation,
                SendWithImmediate | SendWithInvalidate | WriteWithImmediate
            ),
        })
    }

    #[inline]
    fn bytes(self) -> usize {
        let words = 2 * u8::from(self.datagram)
            + u8::from(self.xrc)
            + u8::from(self.flush)
            + 3 * u8::from(self.remote)
            + u8::from(self.length)
            + u8::from(self.acknowledgement)
            + u8::from(self.immediate);
        4 * usize::from(words)
    }
}

impl Header {
    /// The bytes that it takes on the wire.
    #[inline]
    pub fn wire_length(&self) -> usize {
        BTH_LENGTH + Extensions::of(self.opcode).unwrap_or_default().bytes()
    }

    /// Fills `out`, which has [`Header::wire_length`] bytes, for a payload of `length` bytes.
    #[inline]
    pub fn emit(&self, length: usize, out: &mut [u8]) {
        let bit = |set: bool, bit: u8| if set { bit } else { 0 };
        let padding = (length.wrapping_neg() % 4) as u8;
        let flags = bit(self.has(Self::SOLICITED), SOLICITED) | MIGRATED | padding << 4;
        let congestion = bit(self.opcode == Opcode::CONGESTION, BACKWARD_CONGESTION);
        let above = |byte: u8, low: u32| u32::from(byte) << 24 | low & MASK_24;
        let mut words = out.as_chunks_mut().0.iter_mut();
        let mut put = |present: bool, word: u32| {
            if let Some(slot) = present.then(|| words.next()).flatten() {
                *slot = word.to_be_bytes();
            }
        };
        let has = Extensions::of(self.opcode).unwrap_or_default();
        put(true, above(self.opcode.0, u32::from(flags) << 16 | u32::from(self.pkey)));
        put(true, above(congestion, self.dest_qp));
        put(true, above(bit(self.has(Self::ACK_REQUEST), ACK_REQUEST), self.psn));
        put(has.datagram, self.key);
        put(has.datagram, above(0, self.source_qp));
        put(has.xrc, above(0, self.acknowledgement));
        put(has.flush, self.immediate);
        put(has.remote, (self.address >> 32) as u32);
        put(has.remote, self.address as u32);
        put(has.remote, self.key);
        put(has.length, self.length);
        put(has.acknowledgement, self.acknowledgement);
        put(has.immediate, self.immediate);
    }

    /// Splits a packet, less its ICRC, into its header and its payload.
    #[inline]
    pub fn parse(packet: &[u8]) -> Result<(Self, &[u8]), PacketError> {
        let bth: &[u8; BTH_LENGTH] = packet.first_chunk().ok_or(PacketError::Truncated)?;
        let (opcode, flags) = (Opcode(bth[0]), bth[1]);
        let has = Extensions::of(opcode).ok_or(PacketError::Opcode(opcode.0))?;
        if flags & 0xf != 0 {
            return Err(PacketError::Version(flags & 0xf));
        }
        if !packet.len().is_multiple_of(4) {
            return Err(PacketError::Ragged);
        }
        let padding = usize::from(flags >> 4 & 3);
        let payload = packet.get(BTH_LENGTH + has.bytes()..packet.len() - padding);
        let payload = payload.ok_or(PacketError::Truncated)?;

        let mut words = packet.as_chunks().0.iter();
        let mut take = |present: bool| {
            present.then(|| words.next()).flatten().map_or(0, |word| u32::from_be_bytes(*word))
        };
        let flag = |set: u8, flag: u8| if set != 0 { flag } else { 0 };
        let (pkey, dest_qp, psn) = (take(true) as u16, take(true) & MASK_24, take(true) & MASK_24);
        let (qkey, source_qp) = (take(has.datagram), take(has.datagram) & MASK_24);
        let (srq, feth) = (take(has.xrc) & MASK_24, take(has.flush));
        let header = Self {
            opcode,
            flags: flag(flags & SOLICITED, Self::SOLICITED)
                | flag(bth[8] & ACK_REQUEST, Self::ACK_REQUEST),
            pkey,
            dest_qp,
            psn,
            source_qp,
            address: u64::from(take(has.remote)) << 32 | u64::from(take(has.remote)),
            key: qkey | take(has.remote),
            length: take(has.length),
            acknowledgement: srq | take(has.acknowledgement),
            immediate: feth | take(has.immediate),
        };
        Ok((header, payload))
    }
}
