//! Multicast between the processes of one host, with no network behind it.
//!
//! A process that attaches to any group takes a numbered name. A sender copies each datagram to
//! every such process, which picks out its own groups, as hosts on a hub do. Senders remember the
//! members for [`MEMBERS_FRESH_FOR`], so a new member waits that long before it counts on them.

use std::os::fd::OwnedFd;
use std::time::Duration;

use rustc_hash::FxHashMap;
use rustix::io::Errno;
use verbatim_proto::{Full, Outgoing, Refusal, Time};

use super::{LocalLink, Name, Prober};
use crate::system;

const MEMBERS_FRESH_FOR: Duration = Duration::from_millis(10);

#[derive(Debug, Default)]
pub(super) struct Multicast {
    /// This process's mark, and when every sender will have seen it.
    membership: Option<(OwnedFd, Time)>,
    members: Vec<u8>,
    probed_at: Option<Time>,
    /// For each queue pair that met a full ring, the datagram's number and the member to go on from.
    unfinished: FxHashMap<u32, (u32, u8)>,
}

impl LocalLink {
    /// Has multicast datagrams sent here. Returns the time from which none will be missed.
    pub fn join_multicast(&mut self) -> Result<Time, Refusal> {
        if let Some((_, known_at)) = self.multicast.membership {
            return Ok(known_at);
        }
        let refusal = system::refusal("join a multicast group");
        for name in (0..=u8::MAX).map(Name::Member) {
            match name.mark().and_then(|mark| self.claim(name).map(|_| mark)) {
                Ok(mark) => {
                    let known_at = system::now() + MEMBERS_FRESH_FOR;
                    self.multicast.membership = Some((mark, known_at));
                    return Ok(known_at);
                }
                Err(Errno::ADDRINUSE) => {}
                Err(errno) => return Err(refusal(errno)),
            }
        }
        Err(Refusal::System {
            action: "join a multicast group",
            errno: libc::ENOMEM,
            remedy: "256 processes on this host use multicast, so end some",
        })
    }

    #[inline(never)]
    pub fn send_multicast(&mut self, packet: &Outgoing<'_>) -> Result<(), Full> {
        let (now, multicast) = (system::now(), &mut self.multicast);
        if multicast.probed_at.is_none_or(|probed_at| now - probed_at >= MEMBERS_FRESH_FOR)
            && let Ok(prober) = Prober::new()
        {
            let members = (0..=u8::MAX).filter(|&number| prober.is_marked(Name::Member(number)));
            (multicast.members, multicast.probed_at) = (members.collect(), Some(now));
        }
        let (qp, psn) = (packet.header.source_qp, packet.header.psn);
        let unfinished = multicast.unfinished.remove(&qp).filter(|(its, _)| *its == psn);
        let first = unfinished.map_or(0, |(_, member)| member);
        for index in 0..multicast.members.len() {
            let member = self.multicast.members[index];
            if member >= first && self.send(Name::Member(member), packet).is_err() {
                self.multicast.unfinished.insert(qp, (psn, member));
                return Err(Full);
            }
        }
        Ok(())
    }
}
