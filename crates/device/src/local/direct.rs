//! Copying straight to and from a peer's memory, for a target that is making no verbs call.
//!
//! The target writes grants into the page that it shares with the copier. To take them back it
//! moves the epoch on and zeroes the remote `iovec`, which lives in that page too: the kernel reads
//! it at the start of the copy, so even a copier that was stopped after its last check copies nothing.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicU64, AtomicUsize};
use std::time::Duration;

use arrayvec::ArrayVec;
use libc::iovec;
use verbatim_proto::{Access, Direct, Grant, Remote, SGE_MAX, Source, Time};
use verbatim_ring::Apart;

use super::socket::PeerSocket;
use crate::{memory, system};

const GRANTS: usize = 61;

/// Longer copies use the ring, so that taking a grant back never waits long.
const COPY_MOST: usize = 1 << 20;

/// The target's identity is checked again after this long, well before its thread id could be reused.
const RECOGNISED_FOR: Duration = Duration::from_millis(10);

/// How long to wait for a copier that claims to be copying and is not seen to be stopped.
const COPIER_PATIENCE: Duration = Duration::from_secs(2);

/// Written by the target, and only while `qps` is 0.
#[repr(C)]
struct GrantSlot {
    /// The requester's number above the target's.
    qps: AtomicU64,
    key: AtomicU32,
    access: AtomicU32,
    iova: AtomicU64,
    address: AtomicU64,
    length: AtomicU64,
}

#[repr(C)]
struct Copying {
    /// The copier's thread, or 0.
    thread: AtomicI32,
    /// A `struct iovec`.
    remote: [AtomicUsize; 2],
}

#[repr(C)]
pub struct DirectPage {
    copying: Apart<Copying>,
    epoch: AtomicU32,
    /// The target's progress thread, which dies at `exec`; 0 if it allows no direct copies.
    thread: AtomicI32,
    pid: AtomicI32,
    cookie_address: AtomicUsize,
    cookie: AtomicU64,
    grants: [GrantSlot; GRANTS],
}

impl DirectPage {
    fn slot(&self, (source, target): (u32, u32), key: u32) -> (&GrantSlot, u64) {
        (
            &self.grants[(target ^ key) as usize % GRANTS],
            u64::from(source) << 32 | u64::from(target),
        )
    }
}

thread_local! {
    static THREAD: Cell<i32> = const { Cell::new(0) };
}

fn this_thread() -> i32 {
    if THREAD.get() == 0 {
        THREAD.set(rustix::thread::gettid().as_raw_nonzero().get());
    }
    THREAD.get()
}

/// A forked child's thread has a new id.
pub fn forget_thread() {
    THREAD.set(0);
}

/// The side whose memory is copied.
#[derive(Debug)]
pub struct Target {
    /// The copier reads this back, to be sure that the thread id names this process.
    _cookie: Box<u64>,
    has_granted: bool,
    /// Whether the copier has outlasted [`COPIER_PATIENCE`], which it may do only once.
    is_shunned: bool,
}

impl Target {
    /// Invites direct copies. To be called on the progress thread.
    pub fn new(page: &DirectPage, cookie: u64) -> Self {
        let cookie = Box::new(cookie);
        page.cookie.store(*cookie, Relaxed);
        page.cookie_address.store(&raw const *cookie as usize, Relaxed);
        page.pid.store(rustix::process::getpid().as_raw_nonzero().get(), Relaxed);
        page.thread.store(this_thread(), Release);
        Self { _cookie: cookie, has_granted: false, is_shunned: false }
    }

    pub fn grant(&mut self, page: &DirectPage, peer: &PeerSocket, qp: u32, key: u32, grant: Grant) {
        let (slot, qps) = page.slot((grant.source_qp, qp), key);
        match slot.qps.load(Relaxed) {
            0 => {}
            held if held == qps && slot.key.load(Relaxed) == key => return,
            _ => self.revoke(page, peer),
        }
        if self.is_shunned {
            return;
        }
        slot.key.store(key, Release);
        slot.access.store(grant.access.bits(), Release);
        slot.iova.store(grant.iova, Release);
        slot.address.store(grant.span.address, Release);
        slot.length.store(grant.span.length as u64, Release);
        slot.qps.store(qps, Release);
        self.has_granted = true;
    }

    /// Takes back every grant. No copy touches this process's memory after it returns.
    pub fn revoke(&mut self, page: &DirectPage, peer: &PeerSocket) {
        if !std::mem::take(&mut self.has_granted) {
            return;
        }
        page.grants.iter().for_each(|slot| slot.qps.store(0, Relaxed));
        page.epoch.fetch_add(1, SeqCst);
        let Copying { thread, remote } = &page.copying.0;
        remote[1].store(0, SeqCst);
        let start = system::now();
        while let copier @ 1.. = thread.load(SeqCst) {
            let waited = system::now() - start;
            self.is_shunned = waited > COPIER_PATIENCE;
            if self.is_shunned
                || waited > Duration::from_micros(200) && !may_be_copying(peer.pid, copier)
            {
                break;
            }
            rustix::thread::sched_yield();
        }
    }
}

/// False if the thread is stopped or dead. A signal stops it only outside the system call.
fn may_be_copying(pid: i32, thread: i32) -> bool {
    system::without_cancellation(|| {
        match std::fs::read(format!("/proc/{pid}/task/{thread}/stat")) {
            // The state follows the name, which is in brackets and may hold anything.
            Ok(stat) => !matches!(
                stat.rsplit(|byte| *byte == b')').next(),
                Some([b' ', b'T' | b't' | b'Z' | b'X', ..])
            ),
            Err(_) => {
                let no_signal = [pid as usize, thread as usize, 0, 0, 0, 0];
                // SAFETY: with signal 0 the call only looks the thread up.
                let found = unsafe { system::call(libc::SYS_tgkill, no_signal) };
                pid > 0 && found != Err(rustix::io::Errno::SRCH)
            }
        }
    })
}

/// The side that copies.
#[derive(Debug, Default)]
pub struct Copier {
    /// The target's thread, and when it was last seen to be the target's.
    recognised: Option<(i32, Time)>,
    /// Whether the kernel or the namespaces rule direct copies out.
    pub impossible: bool,
}

impl Copier {
    pub fn copy(
        &mut self,
        (page, peer): (&DirectPage, &PeerSocket),
        qps: (u32, u32),
        (access, remote): (Access, Remote),
        local: Source<'_>,
        now: Time,
    ) -> Direct {
        let (pieces, length) = pieces_of(local);
        if length > COPY_MOST {
            return Direct::Declined;
        }
        let epoch = page.epoch.load(Acquire);
        let (slot, qps) = page.slot(qps, remote.key);
        if slot.qps.load(Acquire) != qps || slot.key.load(Acquire) != remote.key {
            return Direct::NeedsGrant;
        }
        let offset = remote.address.wrapping_sub(slot.iova.load(Acquire));
        let fits =
            slot.length.load(Acquire).checked_sub(offset).is_some_and(|room| room >= length as u64);
        if !fits || slot.access.load(Acquire) & access.bits() == 0 {
            return Direct::Declined;
        }
        let Some(target) = self.recognise(page, peer, now) else { return Direct::Declined };

        let Copying { thread, remote } = &page.copying.0;
        remote[0].store(slot.address.load(Acquire).wrapping_add(offset) as usize, Relaxed);
        remote[1].store(length, Relaxed);
        // Either the target sees this, or the next line sees its new epoch.
        thread.store(this_thread(), SeqCst);
        let copied = (page.epoch.load(SeqCst) == epoch).then(|| {
            let call = if access == Access::REMOTE_WRITE {
                libc::SYS_process_vm_writev
            } else {
                libc::SYS_process_vm_readv
            };
            // SAFETY: the local pieces passed a key check, and the kernel checks the remote one.
            unsafe { copy_across(call, target, &pieces, remote.as_ptr().cast()) }
        });
        thread.store(0, Release);
        if copied == Some(length) {
            return Direct::Done;
        }
        self.recognised = None;
        Direct::Declined
    }

    /// The thread through which to reach the target, once it is sure to be the target's.
    fn recognise(&mut self, page: &DirectPage, peer: &PeerSocket, now: Time) -> Option<i32> {
        if let Some((thread, _)) = self.recognised.filter(|(_, at)| now - *at < RECOGNISED_FOR) {
            return Some(thread);
        }
        let (thread, mut cookie) = (page.thread.load(Acquire), 0u64);
        let here = [iovec { iov_base: (&raw mut cookie).cast(), iov_len: 8 }];
        let there = iovec { iov_base: page.cookie_address.load(Relaxed) as _, iov_len: 8 };
        // In another pid namespace the peer's own idea of its pid is not the kernel's word to us.
        let found = page.pid.load(Relaxed) == peer.pid
            // SAFETY: the only local memory written is `cookie`.
            && unsafe { copy_across(libc::SYS_process_vm_readv, thread, &here, &there) } == 8
            && cookie == page.cookie.load(Relaxed);
        self.impossible = !found;
        self.recognised = found.then_some((thread, now));
        found.then_some(thread)
    }
}

/// The pieces and their total length. The last word is a piece of its own, so that it lands last.
fn pieces_of(local: Source<'_>) -> (ArrayVec<iovec, { SGE_MAX + 1 }>, usize) {
    let (mut pieces, mut total) = (ArrayVec::new(), 0);
    memory::for_each_piece(local, |start, length| {
        pieces.push(iovec { iov_base: start.cast_mut().cast(), iov_len: length });
        total += length;
    });
    if let Some(last) = pieces.last_mut().filter(|last| last.iov_len > 8) {
        last.iov_len -= 8;
        let end = iovec { iov_base: last.iov_base.wrapping_byte_add(last.iov_len), iov_len: 8 };
        pieces.push(end);
    }
    (pieces, total)
}

/// `process_vm_readv` or `process_vm_writev`. Returns the bytes copied.
///
/// # Safety
/// `remote` points to an `iovec`, and `local` may be read or written as `call` does.
pub unsafe fn copy_across(
    call: libc::c_long,
    thread: i32,
    local: &[iovec],
    remote: *const iovec,
) -> usize {
    let arguments = [thread as usize, local.as_ptr() as usize, local.len(), remote as usize, 1, 0];
    // SAFETY: the caller's promise.
    unsafe { system::call(call, arguments) }.unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use verbatim_proto::Span;

    use super::super::Mapping;
    use super::*;

    /// Whether a region is granted again after a copier claimed, for ever, to be in `thread`.
    fn grants_after_waiting_for(thread: i32) -> bool {
        let (segment, _): (Mapping, _) = Mapping::create().unwrap();
        let page = &segment.direct;
        let peer = PeerSocket::new(std::os::unix::net::UnixStream::pair().unwrap().0.into());
        let (mut target, span) = (Target::new(page, 1), Span { address: 0, length: 0 });
        let grant = || Grant { source_qp: 2, access: Access::FULL, iova: 0, span };
        target.grant(page, &peer, 3, 4, grant());
        page.copying.0.thread.store(thread, SeqCst);
        target.revoke(page, &peer);
        target.grant(page, &peer, 3, 4, grant());
        page.slot((2, 3), 4).0.qps.load(SeqCst) != 0
    }

    #[test]
    fn a_copier_that_never_finishes_is_waited_for_only_once() {
        assert!(grants_after_waiting_for(0));
        assert!(!grants_after_waiting_for(this_thread()));
    }

    #[test]
    fn a_thread_that_its_process_lacks_is_not_copying() {
        let pid = std::process::id() as i32;
        assert!(may_be_copying(pid, this_thread()) && !may_be_copying(pid, i32::MAX));
    }
}
