//! No bytes make a parser panic, and whatever it takes comes back the same when emitted.

use verbatim_wire::mad::{IpHeader, MAD_SIZE, Mad};
use verbatim_wire::{ICRC_LENGTH, Icrc, Route, grh, parse_grh};

use super::damage;
use crate::check::Verdict;
use crate::world::Packet;
use crate::{Dice, require, setup};

const ROUNDS: usize = 300;

pub(super) fn run(dice: &mut Dice) -> Verdict {
    let ipv6 = std::net::IpAddr::from([0xfd00_u16, 0, 0, 0, 0, 0, 0, 1]).into();
    let routes =
        [setup::path(0, 1, 0).route, Route { source: ipv6, destination: ipv6, ..Route::default() }];
    for _ in 0..ROUNDS {
        let route = dice.pick(&routes);
        packet(route, dice)?;
        datagram(dice)?;
        let mut area = grh(&route, dice.skewed(4096), dice.chance(0.5));
        require!(Data, parse_grh(&area) == Some(route), "the GRH of {route:?} reads wrongly");
        damage(&mut area, dice);
        parse_grh(&area);
    }
    Ok(())
}

fn packet(route: Route, dice: &mut Dice) -> Verdict {
    let length = dice.skewed(1200) * dice.pick(&[1, 4, 4, 4]);
    let mut bytes = dice.bytes(length);
    if let ([_, version, ..], true) = (&mut bytes[..], dice.chance(0.9)) {
        *version &= 0xf0;
    }
    let icrc = Icrc::new(&route, dice.word() as u16, length);
    icrc.check(dice.word() as u16, &mut bytes);
    let Ok(packet) = Packet::parse(route, &bytes) else { return Ok(()) };
    require!(Data, packet.on_the_wire() == packet, "{packet:?} changes when it is emitted");

    let mut bytes = [packet.emit(), vec![0; ICRC_LENGTH]].concat();
    let icrc = Icrc::new(&route, dice.word() as u16, bytes.len());
    icrc.seal(dice.word() as u16, &mut bytes);
    require!(Data, icrc.check(0, &mut bytes).is_some(), "{packet:?} fails its own ICRC");
    Ok(())
}

/// Random bytes behind the header of one of the connection manager's messages.
pub(super) fn plausible_datagram(dice: &mut Dice) -> Vec<u8> {
    let mut bytes = dice.bytes(MAD_SIZE);
    bytes[..4].copy_from_slice(&[1, 7, 2, 3]);
    bytes[16..18].copy_from_slice(&[0, dice.within(0x10..=0x1a) as u8]);
    bytes
}

fn datagram(dice: &mut Dice) -> Verdict {
    let mut bytes = plausible_datagram(dice);
    if dice.chance(0.3) {
        damage(&mut bytes, dice);
        bytes.resize(dice.pick(&[0, 23, MAD_SIZE - 1, MAD_SIZE, MAD_SIZE, MAD_SIZE + 1]), 0);
    }
    let _ = IpHeader::parse(&bytes[dice.within(0..=bytes.len())..]);
    if let Ok(mad) = Mad::parse(&bytes) {
        require!(Data, Mad::parse(&mad.emit()) == Ok(mad), "{mad:?} changes when it is emitted");
    }
    Ok(())
}
