//! What an acknowledgement says: the top byte of the AETH.

use crate::MASK_24;

/// Why a responder refused a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nak {
    Sequence = 0,
    InvalidRequest = 1,
    RemoteAccess = 2,
    RemoteOperation = 3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syndrome {
    Ack,
    /// No receive was posted. `timer` is the five-bit code of the time to wait.
    NotReady {
        timer: u8,
    },
    Nak(Nak),
}

/// The credit count of a responder that does not use end-to-end flow control.
const NO_CREDIT_COUNT: u8 = 0x1f;

impl Syndrome {
    /// The AETH with this syndrome and message sequence number.
    #[inline]
    pub fn with_msn(self, msn: u32) -> u32 {
        let byte = match self {
            Self::Ack => NO_CREDIT_COUNT,
            Self::NotReady { timer } => 0x20 | timer & 0x1f,
            Self::Nak(nak) => 0x60 | nak as u8,
        };
        u32::from(byte) << 24 | msn & MASK_24
    }

    /// The syndrome of an AETH, unless it is a reserved one.
    #[inline]
    pub fn of(acknowledgement: u32) -> Option<Self> {
        Some(match (acknowledgement >> 24) as u8 & 0x7f {
            0x00..=0x1f => Self::Ack,
            byte @ 0x20..=0x3f => Self::NotReady { timer: byte & 0x1f },
            0x60 => Self::Nak(Nak::Sequence),
            0x61 => Self::Nak(Nak::InvalidRequest),
            0x62 => Self::Nak(Nak::RemoteAccess),
            0x63 => Self::Nak(Nak::RemoteOperation),
            _ => return None,
        })
    }
}
