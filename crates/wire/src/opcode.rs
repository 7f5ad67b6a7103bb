//! Opcodes of the base transport header: a service in the top three bits, then an operation.

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A transport service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Service {
    Rc = 0x00,
    Uc = 0x20,
    Ud = 0x60,
    Xrc = 0xa0,
}

impl Service {
    #[inline]
    pub fn is_reliable(self) -> bool {
        matches!(self, Self::Rc | Self::Xrc)
    }
}

impl std::fmt::Display for Service {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Rc => "RC",
            Self::Uc => "UC",
            Self::Ud => "UD",
            Self::Xrc => "XRC",
        })
    }
}

/// Where a packet stands in its message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub first: bool,
    pub last: bool,
}

impl Position {
    pub const FIRST: Self = Self { first: true, last: false };
    pub const MIDDLE: Self = Self { first: false, last: false };
    pub const LAST: Self = Self { first: false, last: true };
    pub const ONLY: Self = Self { first: true, last: true };
}

/// What a packet does. Immediate data and invalidation come with a message's last packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Send,
    SendWithImmediate,
    SendWithInvalidate,
    Write,
    WriteWithImmediate,
    ReadRequest,
    ReadResponse,
    Acknowledge,
    AtomicAcknowledge,
    Flush,
    AtomicWrite,
    CompareSwap,
    FetchAdd,
}

/// The first byte of a packet. Any value may arrive, so its meaning is an `Option`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Opcode(pub u8);

/// Indexed by the opcode's low five bits.
const MEANINGS: [Option<(Operation, Position)>; 32] = {
    use Operation::*;
    let mut table = [None; 32];
    table[0x00] = Some((Send, Position::FIRST));
    table[0x01] = Some((Send, Position::MIDDLE));
    table[0x02] = Some((Send, Position::LAST));
    table[0x03] = Some((SendWithImmediate, Position::LAST));
    table[0x04] = Some((Send, Position::ONLY));
    table[0x05] = Some((SendWithImmediate, Position::ONLY));
    table[0x06] = Some((Write, Position::FIRST));
    table[0x07] = Some((Write, Position::MIDDLE));
    table[0x08] = Some((Write, Position::LAST));
    table[0x09] = Some((WriteWithImmediate, Position::LAST));
    table[0x0a] = Some((Write, Position::ONLY));
    table[0x0b] = Some((WriteWithImmediate, Position::ONLY));
    table[0x0c] = Some((ReadRequest, Position::ONLY));
    table[0x0d] = Some((ReadResponse, Position::FIRST));
    table[0x0e] = Some((ReadResponse, Position::MIDDLE));
    table[0x0f] = Some((ReadResponse, Position::LAST));
    table[0x10] = Some((ReadResponse, Position::ONLY));
    table[0x11] = Some((Acknowledge, Position::ONLY));
    table[0x12] = Some((AtomicAcknowledge, Position::ONLY));
    table[0x13] = Some((CompareSwap, Position::ONLY));
    table[0x14] = Some((FetchAdd, Position::ONLY));
    table[0x16] = Some((SendWithInvalidate, Position::LAST));
    table[0x17] = Some((SendWithInvalidate, Position::ONLY));
    table[0x1c] = Some((Flush, Position::ONLY));
    table[0x1d] = Some((AtomicWrite, Position::ONLY));
    table
};

/// `MEANINGS` inverted: by operation, then by `first * 2 + last`.
const CODES: [[u8; 4]; Operation::FetchAdd as usize + 1] = {
    use Operation::*;
    let mut table = [[0; 4]; FetchAdd as usize + 1];
    let mut code = 0;
    while code < MEANINGS.len() {
        if let Some((operation, at)) = MEANINGS[code] {
            table[operation as usize][at.first as usize * 2 + at.last as usize] = code as u8;
        }
        code += 1;
    }
    let mut unfinished = 0;
    while unfinished < 4 {
        table[SendWithImmediate as usize][unfinished] = table[Send as usize][unfinished];
        table[SendWithInvalidate as usize][unfinished] = table[Send as usize][unfinished];
        table[WriteWithImmediate as usize][unfinished] = table[Write as usize][unfinished];
        unfinished += 2;
    }
    table
};

impl Opcode {
    /// RC's messages of one packet.
    pub const SEND_ONLY: Self = Self(0x04);
    pub const WRITE_ONLY: Self = Self(0x0a);
    /// RC's ACK and NAK.
    pub const ACKNOWLEDGE: Self = Self(0x11);
    /// Shared memory only, from RC's reserved codes: an iWARP segment.
    pub const SEGMENT: Self = Self(0x1f);
    /// RoCEv2's congestion notification packet.
    pub const CONGESTION: Self = Self(0x81);
    /// Shared memory only, from the range left to manufacturers: why a request was dropped.
    pub const EXPLANATION: Self = Self(0xc0);

    /// The opcode of the packet at `position` in a message that does `operation`.
    #[inline(always)]
    pub fn new(service: Service, operation: Operation, position: Position) -> Self {
        let column = usize::from(position.first) * 2 + usize::from(position.last);
        Self(service as u8 | CODES[operation as usize][column])
    }

    #[inline]
    pub fn is_reliable(self) -> bool {
        self.0 & 0xe0 == Service::Rc as u8 || self.is_xrc()
    }

    #[inline]
    pub fn is_xrc(self) -> bool {
        self.0 & 0xe0 == Service::Xrc as u8
    }

    /// Whether it is an ACK or a NAK, of either reliable service.
    #[inline]
    pub fn is_acknowledgement(self) -> bool {
        self.0 & !(Service::Xrc as u8) == Self::ACKNOWLEDGE.0
    }

    /// Whether an XRCETH names the shared receive queue that the packet is for.
    #[inline]
    pub fn is_xrc_request(self) -> bool {
        self.is_xrc() && self.meaning().is_some_and(|(_, operation, _)| !operation.is_reply())
    }

    /// The opcode's parts, if the service has such an operation.
    #[inline(always)]
    pub fn meaning(self) -> Option<(Service, Operation, Position)> {
        let service = match self.0 {
            0x00..=0x1f => Service::Rc,
            0x20..=0x2b => Service::Uc,
            0x64..=0x65 => Service::Ud,
            0xa0..=0xbf => Service::Xrc,
            _ => return None,
        };
        let (operation, position) = MEANINGS[usize::from(self.0 & 0x1f)]?;
        Some((service, operation, position))
    }
}

impl Operation {
    /// Whether a responder sends it.
    #[inline]
    pub fn is_reply(self) -> bool {
        matches!(self, Self::ReadResponse | Self::Acknowledge | Self::AtomicAcknowledge)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_meaning_gives_its_opcode_back() {
        let known: Vec<_> = (0..=255).map(Opcode).filter(|code| code.meaning().is_some()).collect();
        assert_eq!(known.len(), 25 + 12 + 2 + 25);
        for code in known {
            let (service, operation, position) = code.meaning().unwrap();
            assert_eq!(Opcode::new(service, operation, position), code);
        }
    }

    #[test]
    fn immediate_data_waits_for_the_last_packet() {
        let code = |position| Opcode::new(Service::Uc, Operation::WriteWithImmediate, position).0;
        assert_eq!([Position::FIRST, Position::MIDDLE, Position::LAST].map(code), [38, 39, 41]);
    }
}
