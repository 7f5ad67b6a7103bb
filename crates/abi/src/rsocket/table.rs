//! Which descriptors are rsockets. Each holds a real descriptor open, so that its number is its own.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicPtr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock};

use rustc_hash::FxHashMap;
use verbatim_device::Refusal;
use verbatim_rsocket::{Socket, Stack};

use super::routine;
use crate::process::DeviceShare;

/// The values of options that are only given back, by level and name.
pub type Remembered = BTreeMap<(c_int, c_int), c_int>;

pub struct Descriptor {
    pub socket: Arc<Socket>,
    pub family: c_int,
    /// Those of `F_GETFL` and `F_GETFD`.
    pub status_flags: AtomicI32,
    pub descriptor_flags: AtomicI32,
    remembered: Mutex<Remembered>,
}

impl Descriptor {
    /// `flags` are those of `socket`'s type.
    pub fn new(socket: Arc<Socket>, family: c_int, flags: c_int, remembered: Remembered) -> Self {
        let flag = |from, to| AtomicI32::new(if flags & from != 0 { to } else { 0 });
        Self {
            socket,
            family,
            status_flags: flag(libc::SOCK_NONBLOCK, libc::O_NONBLOCK),
            descriptor_flags: flag(libc::SOCK_CLOEXEC, libc::FD_CLOEXEC),
            remembered: remembered.into(),
        }
    }

    pub fn blocks(&self) -> bool {
        self.status_flags.load(Relaxed) & libc::O_NONBLOCK == 0
    }

    pub fn remembered(&self) -> MutexGuard<'_, Remembered> {
        self.remembered.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Default)]
struct Table {
    stack: Mutex<Option<(Arc<Stack>, DeviceShare)>>,
    open: RwLock<FxHashMap<c_int, (Arc<Descriptor>, OwnedFd)>>,
}

/// NULL, or a table that is never freed. A forked child leaves its parent's, locks and all.
static TABLE: AtomicPtr<Table> = AtomicPtr::new(null_mut());

extern "C" fn in_child() {
    TABLE.store(null_mut(), Release);
}

fn existing() -> Option<&'static Table> {
    // SAFETY: as `TABLE` says.
    unsafe { TABLE.load(Acquire).as_ref() }
}

fn table() -> &'static Table {
    existing().unwrap_or_else(|| {
        // SAFETY: the handler is a function of this library, which is never unloaded.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        let _ = TABLE.compare_exchange(null_mut(), Box::into_raw(Box::default()), AcqRel, Acquire);
        table()
    })
}

pub fn stack() -> Result<Arc<Stack>, Refusal> {
    let mut running = table().stack.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((stack, _)) = &*running {
        return Ok(stack.clone());
    }
    let share = DeviceShare::take()?;
    Ok(running.insert((Stack::start(&share.0)?, share)).0.clone())
}

pub fn insert(fd: OwnedFd, descriptor: Descriptor) -> c_int {
    let number = fd.as_raw_fd();
    let mut open = table().open.write().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, stale)) = open.insert(number, (descriptor.into(), fd)) {
        // The program closed it with `close`, and the number now belongs to the new socket.
        std::mem::forget(stale);
    }
    number
}

pub fn get(fd: c_int) -> Option<Arc<Descriptor>> {
    let open = existing()?.open.read().unwrap_or_else(PoisonError::into_inner);
    open.get(&fd).map(|(descriptor, _)| descriptor.clone())
}

pub fn find(fd: c_int) -> Result<Arc<Descriptor>, Refusal> {
    get(fd).ok_or(routine(libc::EBADF))
}

pub fn remove(fd: c_int) -> Result<(Arc<Descriptor>, OwnedFd), Refusal> {
    let mut open = table().open.write().unwrap_or_else(PoisonError::into_inner);
    open.remove(&fd).ok_or(routine(libc::EBADF))
}
