//! Connections between two devices whose management queue pairs lose signals at random.

use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use verbatim_device::cm_protocol::{EventKind, Params, Signal, Transport};
use verbatim_device::{CmChannel, CmEvent, CmEventKind, CmId, Device, Settings, wait_for_event};

const TCP: u16 = 0x106;
const CONNECTIONS: usize = 10_000;

fn channel_losing(lost: Signal, rate: f64, seed: u64) -> CmChannel {
    let device = Device::new(Settings { quiet: true, ..Settings::default() }).unwrap();
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    device.sabotage_gsi(Some(Box::new(move |signal| signal == lost && random.random_bool(rate))));
    device.create_cm_channel().unwrap()
}

fn next(channel: &CmChannel) -> CmEvent {
    let mut woken = false;
    loop {
        match channel.next_event(woken, drop) {
            Some(event) => return event,
            None => woken = wait_for_event(channel.fd()).is_ok(),
        }
    }
}

fn listen(channel: &CmChannel) -> (CmId, SocketAddr) {
    let listener = channel.create_id(TCP, Transport::Rc, 0).unwrap();
    listener.bind(([127, 0, 0, 1], 0).into()).unwrap();
    listener.listen(0).unwrap();
    let address = listener.addresses().unwrap().local.unwrap();
    (listener, address)
}

fn connect(channel: &CmChannel, address: SocketAddr, tag: usize) -> CmId {
    let id = channel.create_id(TCP, Transport::Rc, tag).unwrap();
    id.resolve_address(None, address).unwrap();
    id.resolve_route().unwrap();
    id.connect(Params { qp: tag as u32, ..Params::default() }, &[]).unwrap();
    id
}

fn serve(channel: &CmChannel) {
    let (mut ids, mut closed) = (Vec::new(), 0);
    while closed < CONNECTIONS {
        let CmEvent { tag, kind: CmEventKind::Connection(kind), request } = next(channel) else {
            panic!("not an event of a connection");
        };
        match (kind, request) {
            (EventKind::Request { params, .. }, Some(id)) => {
                id.set_tag(ids.len()).unwrap();
                id.accept(params, &[]).unwrap();
                ids.push(Some(id));
            }
            (EventKind::Established, _) => {}
            (EventKind::Disconnected { timed_out: false }, _) => {
                ids[tag].take().unwrap();
                closed += 1;
            }
            (other, _) => panic!("{other:?}"),
        }
    }
    assert_eq!(ids.len(), CONNECTIONS);
}

/// As `cmtime` does: asks for every connection at once, and then closes them all.
fn connect_all(channel: &CmChannel, address: SocketAddr) {
    let ids: Vec<_> = (0..CONNECTIONS).map(|tag| connect(channel, address, tag)).collect();
    let wait_for_all = |is_due: &dyn Fn(&CmId, EventKind) -> bool| {
        let mut left = CONNECTIONS;
        while left > 0 {
            if let CmEvent { tag, kind: CmEventKind::Connection(kind), .. } = next(channel) {
                left -= usize::from(is_due(&ids[tag], kind));
            }
        }
    };
    wait_for_all(&|id, _| id.establish().map(|()| true).unwrap());
    ids.iter().for_each(|id| id.disconnect().unwrap());
    wait_for_all(&|_, kind| kind == EventKind::Disconnected { timed_out: false });
}

fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "it never happened");
        thread::sleep(Duration::from_millis(10));
    }
}

fn survives(lost: Signal) {
    let (server, client) = (channel_losing(lost, 0.02, 1), channel_losing(lost, 0.02, 2));
    let (_listener, address) = listen(&server);
    thread::scope(|scope| {
        scope.spawn(|| serve(&server));
        connect_all(&client, address);
    });
    for device in [server.device(), client.device()] {
        assert!(device.cm_status().gsi.restarts > 0);
        eventually(|| {
            let status = device.cm_status();
            let only_receives = status.gsi.posted - status.gsi.completed == 512;
            status.connections.is_empty() && status.stall.is_none() && only_receives
        });
    }
}

#[test]
fn ten_thousand_connections_survive_lost_doorbells() {
    survives(Signal::Doorbell);
}

#[test]
fn ten_thousand_connections_survive_lost_interrupts() {
    survives(Signal::Interrupt);
}

#[test]
fn ten_thousand_connections_survive_lost_completions() {
    survives(Signal::Completion);
}

#[test]
fn with_the_watchdog_off_a_stall_lasts_and_still_an_id_can_be_destroyed() {
    let (server, client) =
        (channel_losing(Signal::Doorbell, 0.0, 1), channel_losing(Signal::Doorbell, 1.0, 2));
    client.device().set_gsi_watchdog(false);
    let (_listener, address) = listen(&server);
    let id = connect(&client, address, 1);
    eventually(|| client.device().cm_status().counters.resent >= 2);
    drop(id);
    assert_eq!(client.device().cm_status().stall, Some(Signal::Doorbell));
    assert_eq!(server.device().cm_status().counters.received, 0);
}

#[test]
fn a_panic_in_the_progress_thread_does_not_end_it() {
    let (server, client) =
        (channel_losing(Signal::Doorbell, 0.0, 1), channel_losing(Signal::Doorbell, 0.0, 2));
    let (_listener, address) = listen(&server);
    let (sender, panicked) = std::sync::mpsc::channel();
    let mut sender = Some(sender);
    server.device().sabotage_gsi(Some(Box::new(move |_| {
        if let Some(sender) = sender.take() {
            sender.send(thread::current().name().map(str::to_owned)).unwrap();
            panic!("a planted bug");
        }
        false
    })));
    let _first = connect(&client, address, 1);
    assert_eq!(panicked.recv().unwrap().as_deref(), Some("verbatim"));
    // Only the thread takes on a new peer's ring.
    let _second = connect(&channel_losing(Signal::Doorbell, 0.0, 3), address, 2);
    eventually(|| server.device().cm_status().connections.len() == 2);
}
