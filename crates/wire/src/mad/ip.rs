//! IP addresses and ports in connection requests (InfiniBand, annex A11).

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use super::MadError;
use super::field::Field;

/// A port in a port space, such as 0x0106 for TCP's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ServiceId {
    pub space: u16,
    pub port: u16,
}

impl ServiceId {
    /// `None` for the services that have no IP port.
    pub fn parse(service: u64) -> Option<Self> {
        let low = u32::try_from(service).ok()?;
        Some(Self { space: (low >> 16) as u16, port: low as u16 })
    }

    pub fn emit(self) -> u64 {
        u64::from(self.space) << 16 | u64::from(self.port)
    }
}

/// What precedes the user's private data in a REQ or a SIDR_REQ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IpHeader {
    pub source: SocketAddr,
    /// Of the same family as `source`.
    pub destination: IpAddr,
}

impl IpHeader {
    pub const SIZE: usize = 36;

    /// Splits a request's private data into the header and the user's part.
    pub fn parse(private_data: &[u8]) -> Result<(Self, &[u8]), MadError> {
        let (bytes, rest) = private_data
            .split_at_checked(Self::SIZE)
            .ok_or(MadError::Length(private_data.len()))?;
        let unsupported = |field, value: u8| MadError::Unsupported { field, value: value.into() };
        if bytes[0] != 0 {
            return Err(unsupported("IP header version", bytes[0]));
        }
        let address = |byte: usize| match bytes[1] >> 4 {
            4 => Ok(IpAddr::from(Ipv4Addr::from(u32::read(bytes, (byte + 12) * 8, 32)))),
            6 => Ok(IpAddr::from(<[u8; 16]>::read(bytes, byte * 8, 128))),
            version => Err(unsupported("IP version", version)),
        };
        let source = SocketAddr::new(address(4)?, u16::read(bytes, 2 * 8, 16));
        Ok((Self { source, destination: address(20)? }, rest))
    }

    pub fn emit(&self) -> [u8; Self::SIZE] {
        let mut bytes = [0; Self::SIZE];
        bytes[1] = if self.source.is_ipv4() { 4 << 4 } else { 6 << 4 };
        self.source.port().write(&mut bytes, 2 * 8, 16);
        for (byte, address) in [(4, self.source.ip()), (20, self.destination)] {
            let address = match address {
                IpAddr::V4(address) => address.to_ipv6_compatible(),
                IpAddr::V6(address) => address,
            };
            address.octets().write(&mut bytes, byte * 8, 128);
        }
        bytes
    }
}
