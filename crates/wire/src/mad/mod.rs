//! Management datagrams of the communication management class (InfiniBand, chapter 12).

mod field;
mod ip;
mod messages;

pub use ip::{IpHeader, ServiceId};
pub use messages::*;

use field::Field;

/// Every management datagram has this many bytes.
pub const MAD_SIZE: usize = 256;
/// The general services queue pair, on every port.
pub const GSI_QP: u32 = 1;
/// The Q_Key of the general services queue pair.
pub const GSI_QKEY: u32 = 0x8001_0000;

const HEADER_SIZE: usize = 24;
/// The first bytes of the header, which never vary.
const PREFIX: [(&str, u8); 4] =
    [("base version", 1), ("management class", 7), ("class version", 2), ("method", 3)];

/// Why some bytes are not a connection manager's message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MadError {
    #[error("a management datagram has 256 bytes, not {0}")]
    Length(usize),
    #[error("the {field} of a management datagram is {value:#x}, which is not supported")]
    Unsupported { field: &'static str, value: u16 },
}

/// A message and the values of its header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mad {
    pub transaction: u64,
    /// The options of enhanced connection establishment, in requests and replies.
    pub modifier: u32,
    pub message: Message,
}

impl Mad {
    pub fn new(transaction: u64, message: impl Into<Message>) -> Self {
        Self { transaction, modifier: 0, message: message.into() }
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, MadError> {
        if bytes.len() != MAD_SIZE {
            return Err(MadError::Length(bytes.len()));
        }
        for (&(field, expected), &value) in PREFIX.iter().zip(bytes) {
            if value != expected {
                return Err(MadError::Unsupported { field, value: value.into() });
            }
        }
        let attribute = u16::read(bytes, 16 * 8, 16);
        let message = Message::parse(attribute, &bytes[HEADER_SIZE..])
            .ok_or(MadError::Unsupported { field: "attribute", value: attribute })?;
        Ok(Self {
            transaction: u64::read(bytes, 8 * 8, 64),
            modifier: u32::read(bytes, 20 * 8, 32),
            message,
        })
    }

    pub fn emit(&self) -> [u8; MAD_SIZE] {
        let mut bytes = [0; MAD_SIZE];
        bytes[..PREFIX.len()].copy_from_slice(&PREFIX.map(|(_, value)| value));
        self.transaction.write(&mut bytes, 8 * 8, 64);
        self.message.attribute().write(&mut bytes, 16 * 8, 16);
        self.modifier.write(&mut bytes, 20 * 8, 32);
        self.message.emit(&mut bytes[HEADER_SIZE..]);
        bytes
    }
}
