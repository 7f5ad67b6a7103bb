//! Opening and ending connections, as the connection manager reports on them.

use std::sync::{Arc, Weak};
use std::task::Wake;

use rustix::io::Errno;
use verbatim_device::cm_protocol::{EventKind, Params, reason};
use verbatim_device::{CmEvent, CmEventKind, CmId, Refusal};
use verbatim_wire::rsocket::Hello;

use crate::link::Link;
use crate::socket::{Stage, State};
use crate::{Socket, explained, lock, routine};

fn params(qp: u32) -> Params {
    Params { qp, retry_count: 7, rnr_retry_count: 7, flow_control: true, ..Params::default() }
}

impl Socket {
    pub(crate) fn on_event(self: &Arc<Self>, event: CmEvent) {
        if let (Some(id), CmEventKind::Connection(EventKind::Request { private_data, .. })) =
            (event.request, &event.kind)
        {
            // Dropping its id rejects a request.
            if let Err(refusal) = self.answer(id, private_data) {
                let line = format_args!("raccept: a connection was refused: {refusal}");
                self.stack.context.device().reporter().say("raccept", line);
            }
            return;
        }
        let mut state = lock(&self.state);
        if let Err(refusal) = self.advance(&mut state, event.kind) {
            let _ = self.id.reject(reason::CONSUMER, &[]);
            state.stage = Stage::Failed(Some(refusal));
        }
        let is_open = matches!(state.stage, Stage::Open(_));
        let listener = if is_open || matches!(state.stage, Stage::Failed(_)) {
            std::mem::take(&mut state.listener)
        } else {
            Weak::new()
        };
        drop(state);
        self.sleepers.wake_by_ref();
        listener.upgrade().into_iter().for_each(|listener| listener.on_answered(self, is_open));
    }

    fn new_link(&self, state: &State) -> Result<Box<Link>, Refusal> {
        let waker = self.sleepers.clone().into();
        Link::new(&self.stack.context, &self.id, &state.sizes, waker).map(Box::new)
    }

    fn hello(private_data: &[u8]) -> Result<Hello, Refusal> {
        let remedy = "the peer is not an rsocket; check its address and port";
        Hello::parse(private_data).map_err(|_| explained("greet the peer", Errno::PROTO, remedy))
    }

    fn advance(&self, state: &mut State, event: CmEventKind) -> Result<(), Refusal> {
        use CmEventKind::{AddressError, AddressResolved, Connection};
        let (stage, id) = (std::mem::replace(&mut state.stage, Stage::Closed), &self.id);
        let open = |mut link: Box<Link>| {
            link.pump();
            link
        };
        state.stage = match (stage, event) {
            (Stage::Resolving, AddressError(refusal)) => return Err(refusal),
            (Stage::Resolving, AddressResolved) => {
                id.resolve_route()?;
                let link = self.new_link(state)?;
                let (qp, hello) = link.introduction();
                id.connect(params(qp), &hello)?;
                Stage::Opening(link)
            }
            (Stage::Opening(mut link), Connection(EventKind::Response { private_data, .. })) => {
                link.meet(id, Self::hello(&private_data)?)?;
                id.establish()?;
                Stage::Open(open(link))
            }
            (Stage::Opening(link), Connection(EventKind::Established)) => Stage::Open(open(link)),
            (Stage::Opening(_), Connection(EventKind::Rejected { .. })) => {
                return Err(routine(Errno::CONNREFUSED));
            }
            (Stage::Opening(_), Connection(EventKind::TimedOut)) => {
                return Err(routine(Errno::TIMEDOUT));
            }
            (
                Stage::Opening(link) | Stage::Open(link),
                Connection(EventKind::Disconnected { .. } | EventKind::Rejected { .. }),
            ) => {
                let mut link = open(link);
                link.has_ended = true;
                // The peer waits for this answer.
                let _ = id.disconnect();
                Stage::Open(link)
            }
            (stage, _) => stage,
        };
        Ok(())
    }

    /// Accepts a request at once, as a kernel does, so that its sender need not wait for `raccept`.
    fn answer(self: &Arc<Self>, id: CmId, private_data: &[u8]) -> Result<(), Refusal> {
        let state = &mut *lock(&self.state);
        let Stage::Listening(backlog) = &mut state.stage else { return Ok(()) };
        if backlog.opening.len() + backlog.open.len() >= backlog.limit {
            let remedy = "call raccept sooner, or give rlisten a longer backlog";
            return Err(explained("queue it", Errno::NOBUFS, remedy));
        }
        let peer = Self::hello(private_data)?;
        let socket = self.stack.adopt(id, state.sizes)?;
        let mut its = lock(&socket.state);
        let mut link = socket.new_link(&its)?;
        link.meet(&socket.id, peer)?;
        let (qp, hello) = link.introduction();
        socket.id.accept(params(qp), &hello)?;
        (its.stage, its.listener) = (Stage::Opening(link), Arc::downgrade(self));
        backlog.opening.insert(socket.tag, socket.clone());
        Ok(())
    }

    fn on_answered(&self, socket: &Socket, is_open: bool) {
        if let Stage::Listening(backlog) = &mut lock(&self.state).stage {
            backlog.open.extend(backlog.opening.remove(&socket.tag).filter(|_| is_open));
        }
        self.sleepers.wake_by_ref();
    }
}
