//! A client and a server on a network that the test controls.

use std::net::SocketAddr;
use std::time::Duration;

pub use verbatim_proto::Time;
pub use verbatim_proto::cm::*;
use verbatim_wire::Route;

pub const SPACE: u16 = 0x106;
pub const CLIENT_IDS: std::ops::RangeInclusive<u32> = 0x10_0000..=0x1f_ffff;
pub const SERVER_IDS: std::ops::RangeInclusive<u32> = 0x20_0000..=0x2f_ffff;

pub struct Pair {
    pub now: Time,
    pub client: Manager,
    pub server: Manager,
    pub listener: Id,
    last_qp: u32,
}

pub fn target(transport: Transport, port: u16) -> Target {
    let source: SocketAddr = "192.0.2.1:40000".parse().unwrap();
    let destination = SocketAddr::new([192, 0, 2, 2].into(), port);
    let route = Route {
        source: source.ip().into(),
        destination: destination.ip().into(),
        mtu: 1024,
        ..Route::default()
    };
    Target { transport, space: SPACE, source, destination, route, ack_timeout: 14 }
}

pub fn binding(address: &str) -> Binding {
    Binding { space: SPACE, address: address.parse().unwrap(), v6_only: false }
}

pub fn sent(manager: &mut Manager) -> Vec<Datagram> {
    std::iter::from_fn(|| manager.poll_transmit()).collect()
}

/// Takes what a manager has to send, and loses it.
pub fn lose(manager: &mut Manager) -> Vec<&'static str> {
    sent(manager).iter().map(|datagram| datagram.mad.message.name()).collect()
}

pub fn events(manager: &mut Manager) -> Vec<EventKind> {
    std::iter::from_fn(|| manager.poll_event()).map(|event| event.kind).collect()
}

pub fn rejection(manager: &mut Manager) -> u16 {
    match events(manager)[..] {
        [EventKind::Rejected { reason, .. }] => reason,
        ref other => panic!("{other:?}"),
    }
}

fn deliver(now: Time, from: &mut Manager, to: &mut Manager) -> Vec<&'static str> {
    let datagrams = sent(from);
    datagrams.iter().for_each(|datagram| to.handle_datagram(now, datagram));
    datagrams.iter().map(|datagram| datagram.mad.message.name()).collect()
}

pub const DISCONNECTED: EventKind = EventKind::Disconnected { timed_out: false };

impl Pair {
    /// The server listens on port 7.
    pub fn new(transport: Transport, backlog: usize) -> Self {
        let client = Manager::new(Config { guid: 1, comm_ids: CLIENT_IDS, seed: 1 });
        let mut server = Manager::new(Config { guid: 2, comm_ids: SERVER_IDS, seed: 2 });
        let listener = server.create_id();
        server.listen(listener, binding("0.0.0.0:7"), transport, backlog).unwrap();
        Self { now: Time(0), client, server, listener, last_qp: 100 }
    }

    pub fn listening() -> Self {
        Self::new(Transport::Rc, 0)
    }

    pub fn params(&mut self) -> Params {
        self.last_qp += 1;
        Params { qp: self.last_qp, ..Params::default() }
    }

    pub fn connect(&mut self) -> Id {
        let (id, params) = (self.client.create_id(), self.params());
        self.client.connect(self.now, id, target(Transport::Rc, 7), params, &[]).unwrap();
        id
    }

    pub fn accept(&mut self, id: Id) {
        let params = self.params();
        self.server.accept(self.now, id, params, &[]).unwrap();
    }

    /// The client's id and the server's, once the server has the request.
    pub fn requested(&mut self) -> (Id, Id) {
        let active = self.connect();
        assert_eq!(self.forward(), ["req"]);
        (active, self.server.poll_event().unwrap().id)
    }

    /// The same, once the client has the reply.
    pub fn replied(&mut self) -> (Id, Id) {
        let (active, passive) = self.requested();
        self.accept(passive);
        assert_eq!(self.back(), ["rep"]);
        assert!(matches!(events(&mut self.client)[..], [EventKind::Response { .. }]));
        (active, passive)
    }

    pub fn established(&mut self) -> (Id, Id) {
        let (active, passive) = self.replied();
        self.client.establish(active).unwrap();
        assert_eq!(self.forward(), ["rtu"]);
        assert_eq!(events(&mut self.server), [EventKind::Established]);
        (active, passive)
    }

    /// Delivers from the client to the server.
    pub fn forward(&mut self) -> Vec<&'static str> {
        deliver(self.now, &mut self.client, &mut self.server)
    }

    pub fn back(&mut self) -> Vec<&'static str> {
        deliver(self.now, &mut self.server, &mut self.client)
    }

    /// Moves to the next timer, if there is one.
    pub fn tick(&mut self) -> bool {
        let timers = [self.client.poll_timeout(), self.server.poll_timeout()];
        let Some(next) = timers.into_iter().flatten().min() else { return false };
        self.now = self.now.max(next);
        self.client.handle_timeout(self.now);
        self.server.handle_timeout(self.now);
        true
    }

    /// Delivers everything until no timer is left, and says how long that took.
    pub fn settle(&mut self) -> Duration {
        let start = self.now;
        while self.forward().len() + self.back().len() > 0 || self.tick() {}
        self.now - start
    }

    pub fn assert_nothing_is_left(&mut self) {
        self.server.destroy(self.now, self.listener);
        self.settle();
        assert!(self.client.is_empty() && self.server.is_empty());
    }
}
