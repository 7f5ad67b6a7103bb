//! An XRC domain's target queue pairs, in memory that all of its members map.
//!
//! Packets never wait for another member, which may be stopped or dead. Who holds a target is kept
//! in file locks, which the kernel drops at a crash.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use libc::{F_RDLCK, F_UNLCK, F_WRLCK};
use rustix::fs::{Mode, OFlags};
use verbatim_proto::{QpState, Refusal, XrcPosition};

use super::record::{Record, WORDS};
use crate::local::{Mapping, Shareable};
use crate::system;

const TARGETS: usize = 1 << 14;

/// How long to wait for a member that is changing the same target.
const PATIENCE: Duration = Duration::from_secs(1);

#[repr(C)]
struct Slot {
    /// Counts changes. Its low bit says which of `records` is the current one.
    version: AtomicU64,
    /// The version under which a request broke the connection.
    failed_in: AtomicU64,
    position: AtomicU64,
    records: [[AtomicU64; WORDS]; 2],
}

#[repr(C)]
pub struct Contents {
    /// The number of each slot's target, or 0.
    numbers: [AtomicU32; TARGETS],
    slots: [Slot; TARGETS],
}

// SAFETY: as its fields show.
unsafe impl Shareable for Contents {}

/// Changes whenever what [`Table::read`] gives does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Version {
    count: u64,
    failed: bool,
}

#[derive(Debug)]
pub struct Table {
    contents: Mapping<Contents>,
    /// This member's own opening of the file. It locks byte `slot` for reading while it holds that
    /// target, and byte `TARGETS + slot` for writing while it changes it.
    locks: OwnedFd,
}

impl Table {
    /// The file of an empty table.
    pub fn create_file() -> rustix::io::Result<OwnedFd> {
        Mapping::<Contents>::create().map(|(_, file)| file)
    }

    pub fn open(file: &OwnedFd) -> rustix::io::Result<Self> {
        Ok(Self { contents: Mapping::open(file)?, locks: reopen(file, OFlags::RDWR)? })
    }

    fn try_lock(&self, byte: usize, kind: i32) -> bool {
        // SAFETY: all zeros is a valid `flock`, which the kernel only reads. It does not wait.
        unsafe {
            let (l_type, l_start) = (kind as _, byte as _);
            let lock = libc::flock { l_type, l_start, l_len: 1, ..std::mem::zeroed() };
            libc::fcntl(self.locks.as_raw_fd(), libc::F_OFD_SETLK, &lock) == 0
        }
    }

    pub fn number(&self, slot: usize) -> u32 {
        self.contents.numbers[slot].load(Acquire)
    }

    pub fn find(&self, number: u32) -> Option<usize> {
        (0..TARGETS).find(|slot| self.number(*slot) == number).filter(|_| number != 0)
    }

    /// Adds a target in RESET, and holds it. `is_held` says which slots this member holds already.
    pub fn add(&self, number: u32, is_held: impl Fn(usize) -> bool) -> Result<usize, Refusal> {
        let empty = (0..TARGETS).filter(|slot| self.number(*slot) == 0);
        // When none is empty, those of members that crashed are taken over.
        let slot =
            empty.chain(0..TARGETS).find(|slot| !is_held(*slot) && self.try_lock(*slot, F_WRLCK));
        let objects = "XRC_RECV queue pairs in one domain";
        let slot = slot.ok_or(Refusal::TooMany { objects, limit: TARGETS as u32 })?;
        self.write(slot, Record::default(), Some(XrcPosition::default()));
        self.contents.numbers[slot].store(number, Release);
        self.try_lock(slot, F_RDLCK);
        Ok(slot)
    }

    /// Holds a target that another member holds.
    pub fn hold(&self, number: u32) -> Option<usize> {
        let slot = self.find(number)?;
        if self.free_if_alone(slot) || !self.try_lock(slot, F_RDLCK) {
            return None;
        }
        if self.number(slot) != number {
            self.release(slot);
            return None;
        }
        Some(slot)
    }

    /// The target ends with its last holder.
    pub fn release(&self, slot: usize) {
        self.try_lock(slot, F_UNLCK);
        self.free_if_alone(slot);
    }

    fn free_if_alone(&self, slot: usize) -> bool {
        let alone = self.try_lock(slot, F_WRLCK);
        if alone {
            self.contents.numbers[slot].store(0, Release);
            self.try_lock(slot, F_UNLCK);
        }
        alone
    }

    pub fn version(&self, slot: usize) -> Version {
        let slot = &self.contents.slots[slot];
        let count = slot.version.load(Acquire);
        Version { count, failed: slot.failed_in.load(Acquire) == count }
    }

    pub fn read(&self, index: usize) -> (Version, Record) {
        let mut tries = 0..100;
        loop {
            let version = self.version(index);
            let words = &self.contents.slots[index].records[version.count as usize % 2];
            let mut record = Record::from_words(words.each_ref().map(|word| word.load(Acquire)));
            // Any words make a record, so a member that never stops writing harms only the connection.
            if self.version(index) == version || tries.next().is_none() {
                if version.failed {
                    record.attributes.state = QpState::Error;
                }
                return (version, record);
            }
        }
    }

    /// Replaces a target's record with what `change` makes of it, and perhaps its position.
    pub fn change(
        &self,
        slot: usize,
        change: impl FnOnce(Record) -> Result<(Record, Option<XrcPosition>), Refusal>,
    ) -> Result<(), Refusal> {
        let start = system::now();
        while !self.try_lock(TARGETS + slot, F_WRLCK) {
            if system::now() - start > PATIENCE {
                let remedy = "let the stopped process that is changing it go on";
                return Err(Refusal::System {
                    action: "lock the queue pair",
                    errno: libc::EBUSY,
                    remedy,
                });
            }
            rustix::thread::sched_yield();
        }
        let changed = change(self.read(slot).1).map(|(record, at)| self.write(slot, record, at));
        self.try_lock(TARGETS + slot, F_UNLCK);
        changed
    }

    fn write(&self, slot: usize, mut record: Record, position: Option<XrcPosition>) {
        let slot = &self.contents.slots[slot];
        let version = slot.version.load(Acquire).wrapping_add(1);
        if record.attributes.state == QpState::Reset {
            record.reset_in = version;
        }
        for (word, value) in slot.records[version as usize % 2].iter().zip(record.to_words()) {
            word.store(value, Release);
        }
        if let Some(position) = position {
            slot.position.store(position.0, Relaxed);
        }
        slot.version.store(version, Release);
    }

    pub fn position(&self, slot: usize) -> XrcPosition {
        XrcPosition(self.contents.slots[slot].position.load(Acquire))
    }

    /// Only the member that has the expected packet can move on, so this races only with a reset.
    pub fn advance(&self, slot: usize, from: XrcPosition, to: XrcPosition) {
        let _ = self.contents.slots[slot].position.compare_exchange(from.0, to.0, SeqCst, Relaxed);
    }

    pub fn fail(&self, slot: usize, version: Version) {
        self.contents.slots[slot].failed_in.store(version.count, Release);
    }
}

/// Opens a file again, so that no lock or offset is shared.
pub fn reopen(file: impl AsFd, flags: OFlags) -> rustix::io::Result<OwnedFd> {
    let path = format!("/proc/thread-self/fd/{}", file.as_fd().as_raw_fd());
    rustix::fs::open(path, flags | OFlags::CLOEXEC, Mode::empty())
}
