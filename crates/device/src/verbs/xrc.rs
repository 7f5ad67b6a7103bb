//! XRC domains, their shared receive queues and their target queue pairs.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::fs::OFlags;
use rustix::io::Errno;
use verbatim_proto::{AttributeMask, QpAttributes, QpChange, Refusal, XrcPosition};

use crate::engine::{Engine, Subject, resolve};
use crate::local::Meeting;
use crate::lock::Guard;
use crate::reactor::Token;
use crate::xrc::{Member, Record, Table, reopen};
use crate::{CompletionQueue, Context, SharedReceiveQueue, system};

/// What to do about a domain that does, or does not, exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum XrcOpening {
    Existing,
    ExistingOrNew,
    New,
}

struct Domain {
    context: Context,
    member: usize,
    /// The engine's when the domain was opened.
    generation: u32,
    /// Keeps the inode's number from being used again.
    _inode: Option<OwnedFd>,
}

#[derive(Clone)]
pub struct XrcDomain(Arc<Domain>);

/// Finds the others that have opened `file`'s domain, or becomes the first.
fn meet(file: BorrowedFd<'_>, opening: XrcOpening) -> Result<Meeting, Refusal> {
    let action = "open the XRC domain";
    let refuse = |errno, remedy| Err(Refusal::System { action, errno, remedy });
    let Ok(status) = rustix::fs::fstat(file) else {
        return refuse(libc::EBADF, "set fd to an open file, or to -1");
    };
    let name = format!("xrc/{:x}/{:x}", status.st_dev, status.st_ino);
    // Others may found or leave it between the two steps.
    for _ in 0..1000 {
        match (Meeting::join(&name).map_err(system::refusal(action))?, opening) {
            (Some(_), XrcOpening::New) => return refuse(libc::EINVAL, "it exists, so drop O_EXCL"),
            (None, XrcOpening::Existing) => {
                return refuse(libc::EAGAIN, "the file has none, so add O_CREAT");
            }
            (Some(meeting), _) => return Ok(meeting),
            (None, _) => match Table::create_file().and_then(|file| Meeting::found(&name, file)) {
                Err(Errno::ADDRINUSE) => rustix::thread::sched_yield(),
                founded => return founded.map_err(system::refusal(action)),
            },
        }
    }
    Err(system::refusal(action)(Errno::ADDRINUSE))
}

impl Context {
    /// Opens the domain that this user's processes share through `file`, or else a private one.
    pub fn open_xrc_domain(
        &self,
        file: Option<BorrowedFd<'_>>,
        opening: XrcOpening,
    ) -> Result<XrcDomain, Refusal> {
        let (device, refusal) = (self.device(), system::refusal("map the XRC domain"));
        device.limits().features.need(crate::Features::XRC)?;
        device.unless_iwarp("XRC, as it is iWARP")?;
        device.node.start(&mut device.engine())?;
        let meeting = file.map(|file| meet(file, opening)).transpose()?;
        let table = match &meeting {
            Some(meeting) => Table::open(&meeting.shared),
            None => Table::create_file().and_then(|file| Table::open(&file)),
        };
        let (table, mut engine) = (table.map_err(&refusal)?, device.engine());
        if let (Some(meeting), Some(reactor)) = (&meeting, engine.duty.reactor()) {
            let token = Token::XrcDomain(engine.xrc.members.vacant_key() as u32);
            reactor.watch_edges(&meeting.listener, token).map_err(&refusal)?;
        }
        Ok(XrcDomain(Arc::new(Domain {
            context: self.clone(),
            member: engine.xrc.members.insert(Member {
                table,
                meeting,
                holders: Default::default(),
            }),
            generation: engine.generation,
            _inode: file.and_then(|file| reopen(file, OFlags::PATH).ok()),
        })))
    }
}

impl Domain {
    fn engine(&self) -> Result<Guard<'_, Engine>, Refusal> {
        let engine = self.context.device().engine();
        if engine.generation != self.generation {
            return Err(Refusal::ParentsObject { object: "XRC domain" });
        }
        Ok(engine)
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        if let Ok(mut engine) = self.engine()
            && let Some(meeting) = engine.xrc.members.remove(self.member).meeting
        {
            engine.duty.reactor().iter().for_each(|reactor| reactor.unwatch(&meeting.listener));
        }
    }
}

impl XrcDomain {
    pub fn check_unused(&self) -> Result<(), Refusal> {
        match Arc::strong_count(&self.0) - 1 {
            0 => Ok(()),
            count => {
                Err(Refusal::InUse { object: "XRC domain", count, users: "queues or queue pairs" })
            }
        }
    }

    /// Lets the domain's targets deliver to `srq`, and reach the memory of its protection domain.
    pub fn enrol(
        &self,
        srq: &SharedReceiveQueue,
        cq: &CompletionQueue,
    ) -> Result<XrcQueue, Refusal> {
        self.0.context.check_same(srq.pd().context(), "pd")?;
        self.0.context.check_same(cq.context(), "cq")?;
        let engine = &mut *self.0.engine()?;
        let number = engine.numbers.take(&mut engine.fabric.local, &mut engine.random)?;
        engine.adapter.hold_cq(cq.id(), true);
        engine.xrc.add_queue(number, self.0.member, srq.id(), cq.id());
        engine.after_change();
        Ok(XrcQueue { domain: self.clone(), number, cq: cq.clone(), _srq: srq.clone() })
    }

    pub fn create_target(&self, tag: usize) -> Result<XrcTarget, Refusal> {
        let engine = &mut *self.0.engine()?;
        let Member { table, holders, .. } = &engine.xrc.members[self.0.member];
        let number = loop {
            let number = engine.numbers.take(&mut engine.fabric.local, &mut engine.random)?;
            // A target may have outlived the process whose number it bears.
            if table.find(number).is_none() {
                break number;
            }
        };
        let slot = table.add(number, |slot| holders.contains_key(&slot));
        let slot = slot.inspect_err(|_| engine.numbers.give_back(number))?;
        Ok(self.handle_on((slot, number), true, tag, engine))
    }

    /// Another handle on a target that any process of the domain has made.
    pub fn open_target(&self, number: u32, tag: usize) -> Result<XrcTarget, Refusal> {
        let engine = &mut *self.0.engine()?;
        let Member { table, holders, .. } = &engine.xrc.members[self.0.member];
        let slot = table.find(number).filter(|slot| holders.contains_key(slot));
        let slot = slot.or_else(|| table.hold(number)).ok_or(Refusal::NoSuchTarget { number })?;
        Ok(self.handle_on((slot, number), false, tag, engine))
    }

    fn handle_on(
        &self,
        (slot, number): (usize, u32),
        created: bool,
        tag: usize,
        engine: &mut Engine,
    ) -> XrcTarget {
        let holders = engine.xrc.members[self.0.member].holders.entry(slot).or_default();
        let holder = holders.insert(self.0.context.owner(tag));
        XrcTarget { domain: self.clone(), slot, holder, number, created }
    }
}

/// A shared receive queue's place in a domain.
pub struct XrcQueue {
    domain: XrcDomain,
    number: u32,
    cq: CompletionQueue,
    _srq: SharedReceiveQueue,
}

impl XrcQueue {
    /// What senders name it by.
    pub fn number(&self) -> u32 {
        self.number
    }
}

impl Drop for XrcQueue {
    fn drop(&mut self) {
        if let Ok(engine) = self.domain.0.engine().as_deref_mut() {
            engine.xrc.remove_queue(self.number, &mut engine.adapter);
            engine.numbers.give_back(self.number);
        }
        self.cq.context().device().engine().adapter.hold_cq(self.cq.id(), false);
    }
}

/// A handle on an XRC_RECV queue pair, which lasts until the last handle of any process has gone.
pub struct XrcTarget {
    domain: XrcDomain,
    slot: usize,
    holder: usize,
    number: u32,
    created: bool,
}

impl XrcTarget {
    pub fn number(&self) -> u32 {
        self.number
    }

    pub fn query(&self) -> Result<QpAttributes, Refusal> {
        let engine = self.domain.0.engine()?;
        let table = &engine.xrc.members[self.domain.0.member].table;
        let (attributes, rq_psn) =
            (table.read(self.slot).1.attributes, table.position(self.slot).psn());
        Ok(QpAttributes { current_state: attributes.state, rq_psn, ..attributes })
    }

    /// Changes all of the attributes in the mask, or none.
    pub fn modify(&self, change: &QpChange) -> Result<(), Refusal> {
        let device = self.domain.0.context.device();
        device.check_change(change)?;
        let engine = &mut *self.domain.0.engine()?;
        engine.xrc.members[self.domain.0.member].table.change(self.slot, |before| {
            let attributes = engine.adapter.change_target(&before.attributes, change)?;
            let mut path = before.path;
            if change.mask.contains(AttributeMask::AV) {
                path = resolve(
                    &mut engine.port,
                    &mut engine.fabric,
                    device.index(),
                    &attributes.address,
                )?;
            }
            let starts = change.mask.contains(AttributeMask::RQ_PSN);
            let position = starts.then(|| XrcPosition::new(attributes.rq_psn, 0));
            Ok((Record { attributes, path, ..before }, position))
        })?;
        engine.after_change();
        Ok(())
    }
}

impl Drop for XrcTarget {
    fn drop(&mut self) {
        let Ok(mut engine) = self.domain.0.engine() else { return };
        let Member { table, holders, .. } = &mut engine.xrc.members[self.domain.0.member];
        let Some(handles) = holders.get_mut(&self.slot) else { return };
        let owner = handles.remove(self.holder);
        if handles.is_empty() {
            holders.remove(&self.slot);
            table.release(self.slot);
        }
        engine.sinks.forget(owner, Subject::Qp);
        if self.created {
            engine.numbers.give_back(self.number);
        }
    }
}
