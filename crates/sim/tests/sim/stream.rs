//! iWARP connections: how they open, and the terminate code for each way that they break.

use verbatim_proto::iwarp::{Event, Greeting, Options, PATIENCE, Refused};
use verbatim_proto::{Action, QpState, Remote, Status, Time};
use verbatim_sim::Dice;
use verbatim_sim::stream::{self, BUFFER, End, TERMS};
use verbatim_wire::iwarp::{Depths, Fault, Ready, Setup, SetupKind};

const OPTIONS: Options = Options { crc: true, revision: 2 };
const SEND: Action = Action::Send { immediate: None };
const ALL: usize = usize::MAX;

fn connect() -> [End; 2] {
    let mut ends = stream::connect(OPTIONS, &mut Dice::new(1)).unwrap();
    ends.iter_mut().for_each(|end| drop(end.events()));
    ends
}

fn unconnected(options: Options) -> [End; 2] {
    stream::ends(options, &mut Dice::new(1)).unwrap()
}

/// Checks that `receiver` has terminated with `expected`, and that `sender` hears so.
#[track_caller]
fn assert_terminated([sender, receiver]: &mut [End; 2], expected: Fault) {
    sender.hear(&receiver.say(ALL));
    for (end, is_sender) in [(sender, true), (receiver, false)] {
        let events = end.events();
        let [Event::Terminated { fault, by_peer, .. }, Event::Closed] = events[..] else {
            panic!("{events:?}")
        };
        assert_eq!((fault, by_peer), (expected, is_sender));
        assert_eq!(end.adapter.query_qp(end.qp).state, QpState::Error);
    }
}

/// The bytes of one request of the first end's.
fn request(ends: &mut [End; 2], action: Action, length: usize) -> Vec<u8> {
    ends[0].post(0, action, ends[0].part(0, length)).unwrap();
    ends[0].say(ALL)
}

#[test]
fn traffic_cut_anywhere_arrives_whole_and_in_order() {
    (0..150).for_each(|seed| {
        assert_eq!(stream::run(seed).map_err(|it| it.to_string()), Ok(()), "{seed}")
    });
}

#[test]
fn each_bad_request_has_its_code() {
    let good = connect()[1].remote(0);
    let (unknown, outside) =
        (Remote { key: good.key ^ 1, ..good }, connect()[1].remote(BUFFER - 7));
    let write = |remote| Action::Write { remote, immediate: None };
    let misaligned = Remote { address: good.address + 1, ..good };
    for (action, fault, status) in [
        (write(unknown), Fault::SINK_TAG, Status::Success),
        (write(outside), Fault::SINK_BOUNDS, Status::Success),
        (SEND, Fault::NO_BUFFER, Status::Success),
        (Action::SendInvalidate { key: good.key }, Fault::CANNOT_INVALIDATE, Status::Success),
        (Action::Read { remote: unknown }, Fault::SOURCE_TAG, Status::RemoteAccess),
        (Action::Read { remote: outside }, Fault::SOURCE_BOUNDS, Status::RemoteAccess),
        (
            Action::FetchAdd { remote: misaligned, add: 1 },
            Fault::STREAM_BROKEN,
            Status::RemoteInvalidRequest,
        ),
    ] {
        let mut ends = connect();
        let bytes = request(&mut ends, action, 8);
        ends[1].hear(&bytes);
        assert_terminated(&mut ends, fault);
        assert_eq!(ends[0].completions().unwrap()[0].status, status, "{action:?}");
        assert_eq!(ends[1].socket.memory.written, []);
    }
}

#[test]
fn a_send_longer_than_its_receive_is_too_long() {
    let mut ends = connect();
    let (bytes, room) = (request(&mut ends, SEND, 9), ends[1].part(0, 8));
    ends[1].adapter.post(ends[1].qp).receive(0, &[room]).unwrap();
    ends[1].hear(&bytes);
    assert_terminated(&mut ends, Fault::TOO_LONG);
    assert_eq!(ends[1].completions().unwrap()[0].status, Status::LocalLength);
}

#[test]
fn a_bad_crc_places_nothing() {
    let mut ends = connect();
    let write = Action::Write { remote: ends[1].remote(0), immediate: None };
    let mut bytes = request(&mut ends, write, 50);
    bytes[30] ^= 1;
    ends[1].hear(&bytes);
    assert_terminated(&mut ends, Fault::CRC);
    assert_eq!(ends[1].socket.memory.written, []);
}

#[test]
fn a_frame_cut_short_by_a_close_or_by_silence_loses_the_stream() {
    for closes in [true, false] {
        let mut ends = connect();
        let bytes = request(&mut ends, SEND, 50);
        ends[1].hear(&bytes[..30]);
        let End { socket, adapter, .. } = &mut ends[1];
        socket.connection.on_tick(Time(0), adapter);
        socket.connection.on_tick(Time(0) + PATIENCE / 2, adapter);
        assert!(!socket.connection.is_over());
        match closes {
            true => socket.connection.on_end_of_stream(adapter),
            false => socket.connection.on_tick(Time(0) + PATIENCE, adapter),
        }
        assert_terminated(&mut ends, Fault::STREAM_LOST);
    }
}

#[test]
fn an_unanswered_request_times_out_and_a_rejected_one_has_the_reason() {
    let [mut active, _] = unconnected(OPTIONS);
    for now in [Time(0), Time(0) + PATIENCE] {
        active.socket.connection.on_tick(now, &mut active.adapter);
    }
    assert_eq!(active.events(), [Event::Refused(Refused::TimedOut)]);

    let [mut active, mut passive] = unconnected(OPTIONS);
    passive.hear(&active.say(ALL));
    passive.socket.connection.reject(b"full").unwrap();
    active.hear(&passive.say(ALL));
    assert_eq!(active.events(), [Event::Refused(Refused::Rejected(b"full"[..].into()))]);
}

#[test]
fn a_peer_that_says_nothing_is_reminded_a_few_times_and_takes_no_harm() {
    let [mut active, mut passive] = connect();
    active.socket.connection.remind_peer();
    let mut bytes = Vec::new();
    for tick in 0..10 {
        active.socket.connection.on_tick(Time(0) + PATIENCE * tick, &mut active.adapter);
        bytes.extend(active.say(ALL));
    }
    passive.hear(&bytes);
    assert_eq!((bytes.len(), active.events(), passive.events()), (4 * 20, vec![], vec![]));
}

#[test]
fn without_a_ready_message_the_passive_end_waits_for_the_first_segment() {
    let mut ends = stream::connect(Options { revision: 1, ..OPTIONS }, &mut Dice::new(1)).unwrap();
    ends[1].post(0, SEND, ends[1].part(0, 8)).unwrap();
    assert_eq!(ends[1].say(ALL), []);
    let write = Action::Write { remote: ends[1].remote(0), immediate: None };
    let bytes = request(&mut ends, write, 8);
    ends[1].hear(&bytes);
    assert_eq!(ends[1].say(ALL).len(), 2 + 18 + 8 + 4);
}

#[test]
fn a_peer_gets_the_depth_ready_message_and_markers_that_it_asks_for() {
    let [mut active, mut passive] = unconnected(Options { crc: false, revision: 1 });
    let ready = Some(Ready { send: true, write: false, read: true });
    let depths = Some(Depths { inbound: 2, outbound: 1000, ready });
    let (kind, private_data, mut bytes) = (SetupKind::Request, &b"hi"[..], Vec::new());
    Setup { kind, revision: 2, markers: true, crc: false, depths, nearby: None, private_data }
        .emit(&mut bytes);
    passive.hear(&bytes);
    let private_data = private_data.into();
    let greeting = Greeting { responder_resources: 128, initiator_depth: 2, private_data };
    assert_eq!(passive.events(), [Event::Requested(greeting)]);
    passive.socket.connection.accept(TERMS, &[], &mut passive.adapter).unwrap();
    let ready = Some(Ready { read: true, ..Ready::default() });
    let reply = passive.say(ALL);
    assert_eq!(
        Setup::parse(&reply).unwrap().depths,
        Some(Depths { inbound: 4, outbound: 2, ready })
    );
    assert_eq!(passive.adapter.query_qp(passive.qp).max_rd_atomic, 2);

    // An empty read, from an end that was given a plain reply.
    active.say(ALL);
    active.hear(b"MPA ID Rep Frame\0\x01\0\0");
    active.post(0, Action::Read { remote: Remote::default() }, active.part(0, 0)).unwrap();
    passive.hear(&active.say(ALL));
    assert_eq!(passive.say(ALL)[..8], [0, 0, 0, 0, 0, 14, 0xc1, 0x42]);
}
