//! Why a stream ended: RDMAP's terminate message.

use std::fmt;

use super::Segment;

/// A layer, an error type and an error code, as the first two bytes of a terminate message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fault(pub u16);

macro_rules! faults {
    ($($name:ident = $code:literal, $text:literal;)*) => {
        impl Fault {
            $(#[doc = $text] pub const $name: Self = Self($code);)*

            fn text(self) -> &'static str {
                match self.0 {
                    $($code => $text,)*
                    _ => "another error",
                }
            }
        }
    };
}

faults! {
    LOCAL_FAILURE = 0x0000, "a request failed at the end that terminated";
    SOURCE_TAG = 0x0100, "a read or atomic named an invalid rkey";
    SOURCE_BOUNDS = 0x0101, "a read or atomic went outside its region";
    ACCESS_RIGHTS = 0x0102, "the region lacks the access flag for the request";
    SOURCE_FOREIGN = 0x0103, "a read or atomic named an rkey of another connection or domain";
    CANNOT_INVALIDATE = 0x0109, "the rkey cannot be invalidated";
    RDMAP_VERSION = 0x0205, "the RDMAP version is not 1";
    OPCODE = 0x0206, "the opcode was not expected";
    STREAM_BROKEN = 0x0207, "a message was malformed";
    SINK_TAG = 0x1100, "a write or read response named an invalid rkey";
    SINK_BOUNDS = 0x1101, "a write or read response went outside its region";
    SINK_FOREIGN = 0x1102, "a write named an rkey of another connection or domain";
    TAGGED_VERSION = 0x1104, "the DDP version is not 1";
    QUEUE = 0x1201, "the queue number is wrong";
    NO_BUFFER = 0x1202, "no receive was posted, or too many reads were outstanding; iWARP does not retry, so post receives first";
    SEQUENCE = 0x1203, "the message sequence number is wrong";
    OFFSET = 0x1204, "the message offset is wrong";
    TOO_LONG = 0x1205, "the message is longer than the posted receive";
    UNTAGGED_VERSION = 0x1206, "the DDP version is not 1";
    STREAM_LOST = 0x2001, "the TCP connection was lost, or stopped within a frame";
    CRC = 0x2002, "a frame's CRC is wrong";
    BAD_SETUP = 0x2004, "the MPA request or reply is invalid";
    TOO_FEW_READS = 0x2006, "the peer wants more outstanding reads than the device can serve";
    NO_READY_MESSAGE = 0x2007, "the two ends have no ready-to-receive message in common";
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (layer, kind, code) = (self.0 >> 12, self.0 >> 8 & 0xf, self.0 & 0xff);
        write!(f, "{} (layer {layer}, type {kind}, code {code:#04x})", self.text())
    }
}

/// The payload of a terminate message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terminate {
    pub fault: Fault,
    /// The segment at fault, and the length of its payload.
    pub culprit: Option<(Segment, usize)>,
}

/// The M and D bits: a segment's length and its DDP header follow.
const HAS_LENGTH: u8 = 0x80;
const HAS_HEADER: u8 = 0x40;

impl Terminate {
    /// With every header that may be quoted.
    pub const LENGTH_MOST: usize = 4 + 2 + 18 + 52;

    pub fn emit(&self) -> Vec<u8> {
        let mut bytes = [self.fault.0.to_be_bytes(), [0; 2]].concat();
        if let Some((segment, length)) = self.culprit {
            bytes[2] = HAS_LENGTH | HAS_HEADER;
            bytes.extend(((segment.length() + length) as u16).to_be_bytes());
            segment.emit(&mut bytes);
        }
        bytes
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (&[high, low, flags, _], rest) = bytes.split_first_chunk()?;
        let culprit = rest.split_first_chunk().filter(|_| flags & HAS_HEADER != 0).and_then(
            |(length, header)| {
                let (segment, _) = Segment::parse(header)?;
                let length = usize::from(u16::from_be_bytes(*length));
                Some((segment, length.saturating_sub(segment.length())))
            },
        );
        Some(Self { fault: Fault(u16::from_be_bytes([high, low])), culprit })
    }
}
