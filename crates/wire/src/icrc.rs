//! RoCEv2's invariant CRC, for a sender and a receiver that never see the IP header.
//!
//! It covers the IP and UDP headers, with the fields that routers change set to ones. A sender on an
//! unconnected socket knows them all. A receiver cannot see IPv4's identification, but a CRC is
//! linear, so it can work out the only one that fits. That leaves 16 bits of protection.

use crc32fast::Hasher;

use crate::grh::IPV4_OFFSET;
use crate::{BTH_LENGTH, Route, UDP_LENGTH, ip_header, udp_header};

pub const ICRC_LENGTH: usize = 4;

/// The byte of the BTH that holds the congestion bits.
const VARIANT_BYTE: usize = 4;

/// The bytes of the IPv4 and UDP headers from the identification on.
const FROM_IDENTIFICATION: usize = 16 + UDP_LENGTH;

/// Polynomials modulo CRC-32's, with x^0 in the top bit as the CRC register has it.
const POLYNOMIAL: u32 = 0xedb8_8320;
const ONE: u32 = 1 << 31;

const fn times_x(value: u32) -> u32 {
    value >> 1 ^ POLYNOMIAL & (value & 1).wrapping_neg()
}

const fn multiply(mut left: u32, mut right: u32) -> u32 {
    let mut product = 0;
    while left != 0 {
        product ^= right & (left >> 31).wrapping_neg();
        (left, right) = (left << 1, times_x(right));
    }
    product
}

/// Entry `k` undoes the passage of 2^k bytes through the register.
const UNDO: [u32; 17] = {
    // x times this is one.
    let mut power = (ONE ^ POLYNOMIAL) << 1 | 1;
    let (mut table, mut step) = ([0; 17], 0);
    while step < 3 + table.len() {
        if step >= 3 {
            table[step - 3] = power;
        }
        (power, step) = (multiply(power, power), step + 1);
    }
    table
};

/// What each value of each byte of the identification does to the register by the start of the BTH.
const IDENTIFICATION: [[u32; 256]; 2] = {
    let (mut shift, mut bit) = (ONE, 0);
    while bit < 8 * FROM_IDENTIFICATION {
        (shift, bit) = (times_x(shift), bit + 1);
    }
    let (mut table, mut byte) = ([[0; 256]; 2], 0);
    while byte < 256 {
        table[0][byte] = multiply(byte as u32, shift);
        table[1][byte] = multiply((byte as u32) << 8, shift);
        byte += 1;
    }
    table
};

/// The CRC of the IP and UDP headers of packets of one length on one route.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Icrc {
    state: u32,
    has_identification: bool,
}

impl Icrc {
    /// For UDP payloads of `length` bytes, ICRC included.
    pub fn new(route: &Route, source_port: u16, length: usize) -> Self {
        let (is_ipv4, udp_length) = (route.source.is_ipv4(), (UDP_LENGTH + length) as u16);
        let masked = Route { flow_label: !0, traffic_class: !0, hop_limit: !0, ..*route };
        // Eight bytes of ones stand in for InfiniBand's local route header.
        let mut bytes = [0xff; 8 + 40 + UDP_LENGTH];
        bytes[8..48].copy_from_slice(&ip_header(&masked, udp_length, 0));
        // All but the checksum.
        bytes[48..54].copy_from_slice(&udp_header(source_port, udp_length)[..6]);
        let covered = if is_ipv4 { &mut bytes[IPV4_OFFSET..] } else { &mut bytes[..] };
        if is_ipv4 {
            covered[..8].fill(0xff);
            // The header checksum.
            covered[8 + 10..][..2].fill(0xff);
        }
        Self { state: crc32fast::hash(covered), has_identification: is_ipv4 }
    }

    /// The ICRC of `body`, which holds at least a BTH and is left as it was.
    #[inline]
    fn of(&self, identification: u16, body: &mut [u8]) -> u32 {
        let [high, low] =
            if self.has_identification { identification.to_be_bytes() } else { [0; 2] };
        let effect = IDENTIFICATION[0][usize::from(high)] ^ IDENTIFICATION[1][usize::from(low)];
        let mut hasher = Hasher::new_with_initial(self.state ^ effect);
        let variant = std::mem::replace(&mut body[VARIANT_BYTE], 0xff);
        hasher.update(body);
        body[VARIANT_BYTE] = variant;
        hasher.finalize()
    }

    /// Writes the ICRC into the last four bytes of `packet`.
    #[inline]
    pub fn seal(&self, identification: u16, packet: &mut [u8]) {
        let (body, icrc) = packet.split_at_mut(packet.len() - ICRC_LENGTH);
        icrc.copy_from_slice(&self.of(identification, body).to_le_bytes());
    }

    /// The identification with which `packet` is sound, if there is one. A right `guess` is quicker.
    #[inline]
    pub fn check(&self, guess: u16, packet: &mut [u8]) -> Option<u16> {
        let (body, icrc) = packet.split_last_chunk_mut::<ICRC_LENGTH>()?;
        if !(BTH_LENGTH..=usize::from(u16::MAX)).contains(&body.len()) {
            return None;
        }
        let difference = self.of(guess, body) ^ u32::from_le_bytes(*icrc);
        if difference == 0 || !self.has_identification {
            return (difference == 0).then_some(guess);
        }
        let distance = body.len() + FROM_IDENTIFICATION;
        let steps = UNDO.iter().enumerate().filter(|(bit, _)| distance >> bit & 1 != 0);
        let cause = steps.fold(difference, |value, (_, undo)| multiply(value, *undo));
        u16::try_from(cause).ok().map(|cause| guess ^ cause.swap_bytes())
    }
}
