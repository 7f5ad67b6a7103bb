use std::time::Duration;

use proptest::prelude::*;

use crate::pair::*;

/// Plays both programs: accepts, confirms, disconnects and destroys. Returns the ids that ended.
fn react(pair: &mut Pair) -> usize {
    let (now, mut ended) = (pair.now, 0);
    while let Some(Event { id, kind }) = pair.server.poll_event() {
        match kind {
            // A request may have been withdrawn already.
            EventKind::Request { params, .. } => {
                if pair.server.accept(now, id, params, &[]).is_err() {
                    pair.server.destroy(now, id);
                }
            }
            EventKind::Established => {}
            _ => pair.server.destroy(now, id),
        }
    }
    while let Some(Event { id, kind }) = pair.client.poll_event() {
        if matches!(kind, EventKind::Response { .. }) && pair.client.establish(id).is_ok() {
            pair.client.disconnect(now, id).unwrap();
        } else {
            pair.client.destroy(now, id);
            ended += 1;
        }
    }
    ended
}

#[test]
fn a_flood_of_requests_fits_a_receive_queue_of_512_and_is_sent_once() {
    const COUNT: usize = 25_000;
    let mut pair = Pair::listening();
    for _ in 0..COUNT {
        pair.connect();
    }
    let mut ended = 0;
    while ended < COUNT {
        let bursts = [pair.forward().len(), pair.back().len()];
        assert!(bursts.iter().all(|&burst| burst <= 512), "{bursts:?}");
        ended += react(&mut pair);
    }
    pair.assert_nothing_is_left();
    assert_eq!(pair.client.counters().sent, 3 * COUNT as u64);
    assert_eq!(pair.server.counters().sent, 2 * COUNT as u64);
}

#[test]
fn a_server_that_accepts_nothing_until_it_has_every_request_gets_them_all() {
    let mut pair = Pair::listening();
    for _ in 0..10 * WINDOW {
        pair.connect();
    }
    let mut requests = 0;
    while requests < 10 * WINDOW {
        pair.forward();
        pair.back();
        while let Some(event) = pair.server.poll_event() {
            pair.server.take_request(event.id);
            requests += 1;
        }
        assert!(pair.tick());
    }
    assert!(pair.now - Time(0) < Duration::from_secs(1));
}

proptest! {
    #[test]
    fn after_any_loss_duplication_and_reordering_every_id_ends(
        steps in prop::collection::vec((0..6u8, any::<prop::sample::Index>()), 0..200),
    ) {
        let mut pair = Pair::new(Transport::Rc, 2);
        let (mut network, mut open) = (Vec::new(), 0);
        for (step, index) in steps {
            network.extend(sent(&mut pair.client).into_iter().map(|datagram| (true, datagram)));
            network.extend(sent(&mut pair.server).into_iter().map(|datagram| (false, datagram)));
            match step {
                0 => {
                    pair.connect();
                    open += 1;
                }
                1 => drop(pair.tick()),
                _ if network.is_empty() => {}
                2 => drop(network.swap_remove(index.index(network.len()))),
                3 => network.push(*index.get(&network)),
                _ => {
                    let (forward, datagram) = network.swap_remove(index.index(network.len()));
                    let to = if forward { &mut pair.server } else { &mut pair.client };
                    to.handle_datagram(pair.now, &datagram);
                }
            }
            open -= react(&mut pair);
        }
        loop {
            open -= react(&mut pair);
            if pair.forward().len() + pair.back().len() == 0 && !pair.tick() {
                break;
            }
        }
        prop_assert_eq!(open, 0);
        pair.assert_nothing_is_left();
    }
}
