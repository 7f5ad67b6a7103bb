//! No datagram makes a connection manager panic, or keep anything once its ids are destroyed.

use std::net::SocketAddr;
use std::time::Duration;

use verbatim_proto::Time;
use verbatim_proto::cm::{Binding, Config, Datagram, Id, Manager, Params, Target, Transport};
use verbatim_wire::mad::{Mad, reason};

use super::damage;
use super::parsers::plausible_datagram;
use crate::check::Verdict;
use crate::{Dice, require, setup};

const ROUNDS: usize = 400;
const SPACE: u16 = 0x106;

/// A listener of each kind, with its port.
const SERVICES: [(Transport, u16); 2] = [(Transport::Rc, 7), (Transport::Ud, 8)];

pub(super) fn run(dice: &mut Dice) -> Verdict {
    let address = |host, port| SocketAddr::new(setup::gid(host).ip(), port);
    let mut managers =
        [0, 1].map(|guid| Manager::new(Config { guid, comm_ids: 1..=200, seed: dice.word() }));
    let mut ids: [Vec<Id>; 2] = Default::default();
    for (host, manager) in managers.iter_mut().enumerate() {
        for (transport, port) in SERVICES {
            let (id, address) = (manager.create_id(), address(host, port));
            manager.listen(id, Binding { space: SPACE, address, v6_only: false }, transport, 4)?;
            ids[host].push(id);
        }
    }

    let (mut now, mut seen) = (Time(0), [Vec::<Datagram>::new(), Vec::new()]);
    for _ in 0..ROUNDS {
        let host = dice.below(2);
        let (manager, route) = (&mut managers[host], setup::path(host, 1 - host, 1024).route);
        let latest = ids[host][SERVICES.len()..].iter().rev().nth(dice.skewed(4)).copied();
        let params = Params { qp: dice.below(30) as u32, ..Params::default() };
        // A call in the wrong state is refused, which is all that is asked of it.
        let _ = match (dice.below(12), latest) {
            (0, _) => {
                let ((transport, port), id) = (dice.pick(&SERVICES), manager.create_id());
                let (source, destination) = (address(host, 9000), address(1 - host, port));
                ids[host].push(id);
                let target =
                    Target { transport, space: SPACE, source, destination, route, ack_timeout: 14 };
                manager.connect(now, id, target, params, &[])
            }
            (1..=3, Some(id)) => {
                manager.take_request(id);
                manager.accept(now, id, params, &[]).or_else(|_| manager.establish(id))
            }
            (4, Some(id)) if dice.chance(0.5) => manager.disconnect(now, id),
            (4, Some(id)) if dice.chance(0.5) => manager.reject(now, id, reason::CONSUMER, &[]),
            (4, Some(id)) => {
                manager.destroy(now, id);
                Ok(())
            }
            _ => Ok(()),
        };
        now = now + dice.duration(Duration::from_millis(100));
        manager.handle_timeout(now);

        let mut arriving: Vec<_> = std::iter::from_fn(|| manager.poll_transmit()).collect();
        seen[host].extend(&arriving);
        if let Some(old) = seen[host].iter().rev().nth(dice.skewed(20)) {
            let mut bytes =
                if dice.chance(0.1) { plausible_datagram(dice) } else { old.mad.emit().to_vec() };
            // Another message with the same ids.
            bytes[17] = if dice.chance(0.3) { plausible_datagram(dice)[17] } else { bytes[17] };
            if dice.chance(0.7) {
                damage(&mut bytes[8..], dice);
            }
            arriving.extend(Mad::parse(&bytes).map(|mad| Datagram { route, mad }));
        }
        let peer = &mut managers[1 - host];
        arriving.iter().filter(|_| dice.chance(0.8)).for_each(|it| peer.handle_datagram(now, it));
        ids[1 - host].extend(std::iter::from_fn(|| peer.poll_event()).map(|event| event.id));
    }

    for (manager, ids) in managers.iter_mut().zip(ids) {
        ids.into_iter().for_each(|id| manager.destroy(now, id));
        while let Some(deadline) = manager.poll_transmit().map(|_| now).or(manager.poll_timeout()) {
            now = now.max(deadline);
            manager.handle_timeout(now);
        }
        require!(
            Leaks,
            manager.is_empty(),
            "{:?} are left",
            manager.connections().collect::<Vec<_>>()
        );
    }
    Ok(())
}
