//! The process's end of the control channel. The progress thread serves it, and never waits on it.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rand::RngCore;
use rustix::io::{Errno, Result};
use rustix::net::{self, RecvFlags, SendFlags, SocketAddrUnix, SocketFlags, SocketType};
use verbatim_control::{GREETING, REQUEST_MOST, Request, Response, socket_name};

use crate::engine::Engine;
use crate::local::{PeerSocket, unix_socket};
use crate::reactor::{Reactor, Token};

/// One more caller displaces the oldest, so none can keep the others out or use up descriptors.
const CALLERS_MOST: usize = 16;

/// The listener's key. Callers get those after it.
const LISTENER: u32 = 0;

pub struct Control {
    reactor: Arc<Reactor>,
    listener: OwnedFd,
    callers: BTreeMap<u32, Caller>,
    last_key: u32,
}

struct Caller {
    socket: PeerSocket,
    request: Vec<u8>,
    /// With how much of it has been sent.
    response: Option<(Vec<u8>, usize)>,
}

impl Control {
    fn open(reactor: Arc<Reactor>, nonce: u64) -> Result<Self> {
        let listener = unix_socket(SocketType::STREAM)?;
        net::bind(&listener, &SocketAddrUnix::new_abstract_name(socket_name(nonce).as_bytes())?)?;
        net::listen(&listener, CALLERS_MOST as i32)?;
        reactor.watch_edges(&listener, Token::Control(LISTENER))?;
        Ok(Self { reactor, listener, callers: BTreeMap::new(), last_key: LISTENER })
    }

    /// Takes a backlog's worth. Anyone who came later has raised a new edge.
    fn accept(&mut self) {
        for _ in 0..=CALLERS_MOST {
            let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
            let Ok(socket) = net::accept_with(&self.listener, flags).map(PeerSocket::new) else {
                return;
            };
            self.last_key = self.last_key.wrapping_add(1).max(LISTENER + 1);
            if socket.same_user
                && net::send(&socket, GREETING.as_bytes(), SendFlags::NOSIGNAL).is_ok()
                && self.reactor.watch_both_ways(&socket, Token::Control(self.last_key)).is_ok()
            {
                if self.callers.len() == CALLERS_MOST {
                    self.callers.pop_first().inspect(|(_, old)| self.reactor.unwatch(&old.socket));
                }
                let caller = Caller { socket, request: Vec::new(), response: None };
                self.callers.insert(self.last_key, caller);
            }
        }
    }
}

impl Caller {
    /// `EAGAIN` says that the exchange is not over.
    fn serve(&mut self, answer: impl FnOnce(Request) -> Response) -> Result<()> {
        if self.response.is_none() {
            self.read_request()?;
            let response = serde_json::from_slice(&self.request).map_or_else(
                |error| Response::Refused(format!("it does not know this request: {error}")),
                answer,
            );
            self.response = serde_json::to_vec(&response).ok().zip(Some(0));
        }
        while let Some((bytes, sent)) = self.response.as_mut().filter(|it| it.1 < it.0.len()) {
            *sent += net::send(&self.socket, &bytes[*sent..], SendFlags::NOSIGNAL)?;
        }
        Ok(())
    }

    fn read_request(&mut self) -> Result<()> {
        let mut piece = [0; 4096];
        while !self.request.ends_with(b"\n") {
            let (length, _) = net::recv(&self.socket, &mut piece, RecvFlags::empty())?;
            if length == 0 || self.request.len() + length > REQUEST_MOST {
                return Err(Errno::MSGSIZE);
            }
            self.request.extend(&piece[..length]);
        }
        Ok(())
    }
}

impl Engine {
    pub(crate) fn open_control(&mut self, reactor: Arc<Reactor>) {
        let opened = Control::open(reactor, self.random.next_u64());
        let complain = |errno: &Errno| {
            let message = format_args!("the command line will not find this process: {errno}");
            self.reporter.say("control", message);
        };
        self.control = opened.inspect_err(complain).ok();
    }

    pub(crate) fn on_control(&mut self, key: u32) {
        let Some(mut control) = self.control.take() else { return };
        if key == LISTENER {
            control.accept();
        } else if let Some(caller) = control.callers.get_mut(&key)
            && caller.serve(|request| self.answer(request)) != Err(Errno::AGAIN)
        {
            control.reactor.unwatch(&caller.socket);
            control.callers.remove(&key);
        }
        self.control = Some(control);
    }

    fn answer(&mut self, request: Request) -> Response {
        match request {
            Request::Status => Response::Status(Box::new(self.status())),
            Request::AddFaults { .. } | Request::ClearFaults { .. } | Request::ListFaults => {
                self.change_faults(&request)
            }
        }
    }
}
