//! The ids of an iWARP device, and the events that their connections raise.

use std::net::SocketAddr;

use rustix::io::Errno;
use verbatim_proto::cm::{Event, EventKind, Id, Params, PrivateData};
use verbatim_proto::iwarp::{Greeting, PATIENCE, Refused};
use verbatim_proto::{AttributeMask as Mask, QpAttributes, QpChange, QpState, STREAM_ACCESS};

use super::CmEventKind;
use crate::engine::Engine;
use crate::faults;

fn params(greeting: &Greeting) -> Params {
    let &Greeting { responder_resources, initiator_depth, .. } = greeting;
    Params { responder_resources, initiator_depth, ..Params::default() }
}

/// What `rdma_init_qp_attr` gives. It has no address, and only the connection brings RTS.
pub(super) fn qp_change(state: QpState, port: u8) -> QpChange {
    let early = Mask::STATE | Mask::ACCESS_FLAGS;
    let mask = Mask::PORT | if state == QpState::ReadyToSend { Mask::empty() } else { early };
    let attributes = QpAttributes { state, port, access: STREAM_ACCESS, ..QpAttributes::default() };
    QpChange { mask, attributes }
}

impl Engine {
    /// Whether an id that exists belongs to an iWARP device.
    pub(super) fn is_stream(&self, id: Id) -> bool {
        self.cm.ids[&id].place.is_some_and(|place| self.port.is_iwarp(place.port))
    }

    /// Gives the request's new id, or the private data to reject it with.
    pub fn raise_stream_request(
        &mut self,
        listener: Option<Id>,
        (local, remote): (SocketAddr, SocketAddr),
        greeting: Greeting,
    ) -> Result<Id, Vec<u8>> {
        if let Some(fault) = faults::rejection(remote) {
            return Err(fault.data.to_vec());
        }
        let is_served = self.port.iwarp_place_of(local.ip().into()).is_some();
        let listener = listener.filter(|_| is_served && !faults::is_removed()).ok_or(Vec::new())?;
        let (id, params) = (self.cm.manager().create_id(), params(&greeting));
        let private_data = greeting.private_data;
        let kind = EventKind::Request { listener, local, remote, params, private_data };
        self.cm.dispatch(Event { id, kind });
        Ok(id)
    }

    pub fn raise_stream_opening(&mut self, id: Id, local: SocketAddr, reply: Option<Greeting>) {
        self.cm.ids.entry(id).and_modify(|entry| entry.local = Some(local));
        let params = reply.as_ref().map(params).unwrap_or_default();
        let private_data = reply.map(|reply| reply.private_data).unwrap_or_default();
        self.cm.raise(id, CmEventKind::StreamOpened { params, private_data });
    }

    pub fn raise_stream_closing(&mut self, id: Id) {
        self.cm.raise(id, CmEventKind::Connection(EventKind::Disconnected { timed_out: false }));
    }

    /// `errno` is the socket's, if it has failed.
    pub fn raise_stream_refusal(
        &mut self,
        id: Id,
        to: SocketAddr,
        why: Refused,
        errno: Option<Errno>,
    ) {
        let seconds = PATIENCE.as_secs();
        let (errno, advice) = match (&why, errno) {
            (Refused::Rejected(_), _) => (Errno::CONNREFUSED, String::new()),
            (Refused::Invalid, _) => (Errno::PROTO, String::new()),
            (Refused::TimedOut, _) => (Errno::TIMEDOUT, format!("no reply in {seconds} s; check that it runs, reads its events, and accepts or rejects")),
            (Refused::Closed, Some(Errno::CONNREFUSED)) => (Errno::CONNREFUSED, "nothing listens there; start the server first, and check its address".into()),
            (Refused::Closed, None | Some(Errno::CONNRESET)) => (Errno::CONNRESET, "it closed without a reply; check that it is an iWARP listener, or try --mpa-revision 1".into()),
            (Refused::Closed, Some(errno)) => (errno, format!("{errno}; check the address and the routes")),
        };
        if !advice.is_empty() {
            self.reporter
                .say(("refused", errno), format_args!("could not connect to {to}: {advice}"));
        }
        let private_data =
            if let Refused::Rejected(data) = why { data } else { PrivateData::default() };
        self.cm.raise(id, CmEventKind::StreamRefused { errno: errno.raw_os_error(), private_data });
    }
}
