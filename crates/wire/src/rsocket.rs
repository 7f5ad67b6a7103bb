//! The formats of librdmacm's stream rsockets, which rdma-core describes in `librdmacm/docs/rsocket`.

use thiserror::Error;

const VERSION: u8 = 1;
const FLAG_BIG_ENDIAN: u8 = 1;
const FLAG_MAPPINGS: u8 = 2;

/// The byte order of a host's table. Its peer writes the entries in that order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Little,
    Big,
}

impl Order {
    pub const NATIVE: Self = if cfg!(target_endian = "big") { Self::Big } else { Self::Little };

    fn read(self, bytes: &[u8]) -> u64 {
        let append = |value: u64, byte: &u8| value << 8 | u64::from(*byte);
        match self {
            Self::Big => bytes.iter().fold(0, append),
            Self::Little => bytes.iter().rev().fold(0, append),
        }
    }

    fn write(self, value: u64, bytes: &mut [u8]) {
        bytes.copy_from_slice(&value.to_le_bytes()[..bytes.len()]);
        if self == Self::Big {
            bytes.reverse();
        }
    }
}

/// Registered memory that the peer may write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Target {
    pub address: u64,
    pub key: u32,
    pub length: u32,
}

impl Target {
    pub const LENGTH: usize = 16;

    pub fn parse(bytes: &[u8; Self::LENGTH], order: Order) -> Self {
        let [address, key, length] = [0..8, 8..12, 12..16].map(|field| order.read(&bytes[field]));
        Self { address, key: key as u32, length: length as u32 }
    }

    pub fn emit(&self, order: Order) -> [u8; Self::LENGTH] {
        let mut bytes = [0; Self::LENGTH];
        order.write(self.address, &mut bytes[..8]);
        order.write(self.key.into(), &mut bytes[8..12]);
        order.write(self.length.into(), &mut bytes[12..]);
        bytes
    }

    /// What is left after the first `count` bytes, which it must have.
    pub fn after(self, count: u32) -> Self {
        let address = self.address.wrapping_add(count.into());
        Self { address, length: self.length - count, ..self }
    }
}

/// Memory that `riomap` has placed at an offset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mapping {
    pub offset: u64,
    pub target: Target,
}

impl Mapping {
    pub const LENGTH: usize = 8 + Target::LENGTH;

    pub fn parse(bytes: &[u8; Self::LENGTH], order: Order) -> Self {
        let [_, _, _, _, _, _, _, _, target @ ..] = bytes;
        Self { offset: order.read(&bytes[..8]), target: Target::parse(target, order) }
    }

    pub fn emit(&self, order: Order) -> [u8; Self::LENGTH] {
        let mut bytes = [0; Self::LENGTH];
        order.write(self.offset, &mut bytes[..8]);
        bytes[8..].copy_from_slice(&self.target.emit(order));
        bytes
    }
}

/// A number of mappings in one byte: exact up to 128, and in units of 256 beyond.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MappingCount(u8);

impl MappingCount {
    pub fn at_most(count: u32) -> Self {
        Self(if count <= 128 { count as u8 } else { 128 | (count >> 8).min(127) as u8 })
    }

    pub fn get(self) -> u32 {
        if self.0 <= 128 { self.0.into() } else { u32::from(self.0 & 127) << 8 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Error)]
pub enum HelloError {
    #[error("the private data has only {0} bytes")]
    Short(usize),
    #[error("the version is {0}, not 1")]
    Version(u8),
    #[error("the table has {0} slots for buffers, not two or more")]
    Slots(u32),
}

/// The private data of a connection's request and of its reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hello {
    pub order: Order,
    /// How many messages may be sent before the first update.
    pub credits: u16,
    /// Slots for [`Target`]s, which its length counts, followed by slots for [`Mapping`]s.
    pub table: Target,
    pub mappings: MappingCount,
    /// Where the stream starts. It stands for the table's first slot.
    pub buffer: Target,
}

impl Hello {
    pub const LENGTH: usize = 40;

    pub fn parse(bytes: &[u8]) -> Result<Self, HelloError> {
        let whole: &[u8; Self::LENGTH] =
            bytes.first_chunk().ok_or(HelloError::Short(bytes.len()))?;
        let [version, flags, high, low, _, _, _, mappings, ref targets @ ..] = *whole;
        let (targets, _) = targets.as_chunks();
        let [table, buffer] = [0, 1].map(|index| Target::parse(&targets[index], Order::Big));
        if version != VERSION {
            return Err(HelloError::Version(version));
        }
        if table.length < 2 {
            return Err(HelloError::Slots(table.length));
        }
        Ok(Self {
            order: if flags & FLAG_BIG_ENDIAN != 0 { Order::Big } else { Order::Little },
            credits: u16::from_be_bytes([high, low]),
            table,
            mappings: MappingCount(if flags & FLAG_MAPPINGS != 0 { mappings } else { 0 }),
            buffer,
        })
    }

    pub fn emit(&self) -> [u8; Self::LENGTH] {
        let flags = FLAG_MAPPINGS | if self.order == Order::Big { FLAG_BIG_ENDIAN } else { 0 };
        let [high, low] = self.credits.to_be_bytes();
        let mut bytes = [0; Self::LENGTH];
        bytes[..8].copy_from_slice(&[VERSION, flags, high, low, 0, 0, 0, self.mappings.0]);
        bytes[8..24].copy_from_slice(&self.table.emit(Order::Big));
        bytes[24..].copy_from_slice(&self.buffer.emit(Order::Big));
        bytes
    }

    /// Where a slot for a buffer lies in the table.
    pub fn buffer_slot(&self, index: u32) -> u64 {
        u64::from(index) * Target::LENGTH as u64
    }

    /// Where a slot for a mapping lies in the table.
    pub fn mapping_slot(&self, index: u32) -> u64 {
        self.buffer_slot(self.table.length) + u64::from(index) * Mapping::LENGTH as u64
    }
}

/// The immediate data of a write: a type in the top three bits, and a number below.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message {
    /// So many bytes of the stream have been written.
    Data(u32),
    /// The count of messages at which the sender must stop. The write may have filled a slot.
    Credit(u16),
    /// The mapping in this slot has been written.
    Mapping(u32),
    Disconnect,
    KeepAlive,
    /// No more data will come.
    Shutdown,
}

impl Message {
    /// `None` for what the protocol reserves.
    #[inline]
    pub fn parse(immediate: u32) -> Option<Self> {
        Some(match (immediate >> 29, immediate & 0x1fff_ffff) {
            (0, length) => Self::Data(length),
            (4, limit) => Self::Credit(limit as u16),
            (6, index) => Self::Mapping(index),
            (7, 0) => Self::Disconnect,
            (7, 1) => Self::KeepAlive,
            (7, 2) => Self::Shutdown,
            _ => return None,
        })
    }

    #[inline]
    pub fn emit(self) -> u32 {
        let (kind, number) = match self {
            Self::Data(length) => (0, length),
            Self::Credit(limit) => (4, limit.into()),
            Self::Mapping(index) => (6, index),
            Self::Disconnect => (7, 0),
            Self::KeepAlive => (7, 1),
            Self::Shutdown => (7, 2),
        };
        kind << 29 | number
    }
}
