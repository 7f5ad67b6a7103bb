use verbatim_wire::mad::reason;

use crate::pair::*;

const CLOSED: [EventKind; 2] = [DISCONNECTED, EventKind::TimeWaitExit];

#[test]
fn the_reply_to_a_disconnection_waits_for_the_user_and_survives_loss() {
    let mut pair = Pair::listening();
    let (active, passive) = pair.established();
    pair.client.disconnect(pair.now, active).unwrap();
    assert_eq!((pair.forward(), pair.back()), (vec!["dreq"], vec![]));
    pair.server.disconnect(pair.now, passive).unwrap();
    assert_eq!(lose(&mut pair.server), ["drep"]);
    pair.settle();
    assert_eq!([events(&mut pair.client), events(&mut pair.server)], [CLOSED, CLOSED]);
}

#[test]
fn crossing_disconnections_give_each_end_one_event() {
    let mut pair = Pair::listening();
    let (active, passive) = pair.established();
    pair.client.disconnect(pair.now, active).unwrap();
    pair.server.disconnect(pair.now, passive).unwrap();
    assert_eq!(pair.settle(), TIME_WAIT);
    assert_eq!([events(&mut pair.client), events(&mut pair.server)], [CLOSED, CLOSED]);
}

#[test]
fn an_unanswered_disconnection_times_out() {
    let mut pair = Pair::listening();
    let (active, _) = pair.established();
    pair.client.disconnect(pair.now, active).unwrap();
    assert_eq!(pair.settle(), PATIENCE + TIME_WAIT);
    assert_eq!(events(&mut pair.client)[0], EventKind::Disconnected { timed_out: true });
}

#[test]
fn a_disconnection_stands_in_for_a_lost_rtu() {
    let mut pair = Pair::listening();
    let (active, _) = pair.replied();
    pair.client.establish(active).unwrap();
    lose(&mut pair.client);
    pair.client.disconnect(pair.now, active).unwrap();
    pair.forward();
    assert_eq!(events(&mut pair.server), [EventKind::Established, DISCONNECTED]);
}

#[test]
fn destroying_either_end_at_any_stage_tells_the_other_and_leaves_nothing() {
    for stage in [Pair::requested, Pair::replied, Pair::established] {
        for client_first in [true, false] {
            let mut pair = Pair::listening();
            let (active, passive) = stage(&mut pair);
            let now = pair.now;
            let mut ends = [(&mut pair.client, active), (&mut pair.server, passive)];
            ends.rotate_left(usize::from(!client_first));
            let [(first, first_id), (second, second_id)] = ends;
            first.destroy(now, first_id);
            sent(first).iter().for_each(|datagram| second.handle_datagram(now, datagram));
            assert!(matches!(second.state(second_id), Some(State::TimeWait | State::DreqReceived)));
            second.destroy(now, second_id);
            pair.assert_nothing_is_left();
        }
    }
}

#[test]
fn a_destroyed_listener_rejects_the_requests_that_it_had_not_taken() {
    let mut pair = Pair::listening();
    pair.connect();
    pair.forward();
    pair.server.destroy(pair.now, pair.listener);
    pair.settle();
    assert_eq!(rejection(&mut pair.client), reason::CONSUMER);
    assert!(pair.server.poll_event().is_none() && pair.server.is_empty());
}

#[test]
fn accepting_a_request_whose_withdrawal_was_lost_ends_in_a_rejection() {
    let mut pair = Pair::listening();
    let (active, passive) = pair.requested();
    pair.client.destroy(pair.now, active);
    lose(&mut pair.client);
    pair.accept(passive);
    pair.back();
    pair.forward();
    assert_eq!(rejection(&mut pair.server), reason::INVALID_COMMUNICATION_ID);
}

#[test]
fn a_dead_process_disconnects_or_rejects_and_spares_others() {
    let mut pair = Pair::listening();
    pair.established();
    pair.replied();
    pair.server.handle_death(pair.now, SERVER_IDS, |_| true);
    pair.server.handle_death(pair.now, CLIENT_IDS, |_| false);
    assert_eq!(events(&mut pair.server), []);
    pair.server.handle_death(pair.now, CLIENT_IDS, |_| true);
    let events = events(&mut pair.server);
    assert!(matches!(events[..], [DISCONNECTED, EventKind::Rejected { reason: 28, .. }]));
}
