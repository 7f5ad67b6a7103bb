//! A mutex that costs its usual owner no atomic instruction.
//!
//! An atomic instruction waits for the stores before it, and a store to a ring waits for a cache
//! line from another core; an ordinary mutex would put that wait into every call. So a thread that
//! takes this lock many times in a row becomes its resident, and from then on only sets a flag.
//! Another thread evicts it with `membarrier`, which runs the missing fence on the resident's core.

use std::cell::UnsafeCell;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, compiler_fence};
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};
use std::time::Duration;

use arrayvec::ArrayVec;
use rustix::thread::{MembarrierCommand, membarrier};
use verbatim_ring::Apart;

/// Threads that can ever be resident. Each has a flag of its own, because an evicted one may still
/// touch its flag once.
const SEATS: usize = 16;

/// Enough to make an eviction, some microseconds, cheap on average.
const STREAK_TO_RESIDE: u32 = 512;

#[derive(Default)]
struct Visitors {
    last: usize,
    streak: u32,
    /// The thread in each seat.
    seated: ArrayVec<usize, SEATS>,
}

pub struct Lock<T> {
    /// The resident thread with its seat in the low bits, or 0. Changed only with `door` held.
    resident: AtomicUsize,
    inside: [Apart<AtomicBool>; SEATS],
    door: Mutex<Visitors>,
    waiting: AtomicUsize,
    may_reside: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: a guard is the only way to `value`, and there is one at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

pub struct Guard<'a, T> {
    lock: &'a Lock<T>,
    entry: Entry<'a>,
}

enum Entry<'a> {
    Resident(&'a AtomicBool),
    /// Not dropped in place, so that a resident's way out is short enough to inline.
    Visitor(ManuallyDrop<MutexGuard<'a, Visitors>>),
}

/// Different for each live thread.
#[inline(always)]
fn this_thread() -> usize {
    // SAFETY: the x86-64 ABI keeps the thread pointer at this place, and the call has no conditions.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        {
            let thread;
            std::arch::asm!("mov {}, fs:0", out(reg) thread, options(nostack, pure, readonly, preserves_flags));
            thread
        }
        #[cfg(not(target_arch = "x86_64"))]
        {
            libc::pthread_self() as usize
        }
    }
}

impl<T> Lock<T> {
    pub fn new(value: T) -> Self {
        Self {
            resident: AtomicUsize::new(0),
            inside: Default::default(),
            door: Mutex::default(),
            waiting: AtomicUsize::new(0),
            may_reside: AtomicBool::new(false),
            value: UnsafeCell::new(value),
        }
    }

    /// Lets threads become resident, if the kernel can evict them. This takes milliseconds once the
    /// process has a second thread.
    pub fn allow_residents(&self) {
        let allowed = membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok();
        self.may_reside.store(allowed, Relaxed);
    }

    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        let resident = self.resident.load(Relaxed);
        if resident & !(SEATS - 1) == this_thread() {
            let inside = &self.inside[resident % SEATS].0;
            if !inside.load(Relaxed) {
                inside.store(true, Relaxed);
                compiler_fence(SeqCst);
                if self.resident.load(Acquire) == resident {
                    return Guard { lock: self, entry: Entry::Resident(inside) };
                }
                inside.store(false, Release);
            }
        }
        self.visit()
    }

    /// Takes the lock the ordinary way, which leaves no resident.
    #[inline(always)]
    pub fn visit(&self) -> Guard<'_, T> {
        Guard { lock: self, entry: Entry::Visitor(ManuallyDrop::new(self.open_door())) }
    }

    #[inline(never)]
    fn open_door(&self) -> MutexGuard<'_, Visitors> {
        let mut visitors = match self.door.try_lock() {
            Ok(visitors) => visitors,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => {
                self.while_waiting(|| self.door.lock().unwrap_or_else(PoisonError::into_inner))
            }
        };
        let resident = self.resident.load(Relaxed);
        if resident != 0 {
            self.while_waiting(|| self.evict(resident));
            visitors.streak = 0;
        }
        visitors
    }

    fn while_waiting<R>(&self, wait: impl FnOnce() -> R) -> R {
        self.waiting.fetch_add(1, Relaxed);
        let result = wait();
        self.waiting.fetch_sub(1, Relaxed);
        result
    }

    #[cold]
    fn evict(&self, resident: usize) {
        self.resident.store(0, SeqCst);
        if membarrier(MembarrierCommand::PrivateExpedited).is_err() {
            // A sandbox was tightened since. No store stays in a core's buffer for this long.
            sleep(Duration::from_millis(10));
        }
        let mut looks = 0;
        while self.inside[resident % SEATS].0.load(Acquire) {
            looks += 1;
            // It may need this very core to finish.
            if looks < 200 { std::hint::spin_loop() } else { sleep(Duration::from_micros(5)) }
        }
    }

    /// Whether a thread is waiting, so that a holder who spins should stop.
    #[inline]
    pub fn is_wanted(&self) -> bool {
        self.waiting.load(Relaxed) != 0
    }

    /// Forgets the threads that a fork left behind.
    pub fn forget_waiters(&self) {
        self.waiting.store(0, Relaxed);
        // An evicted thread may have been touching its flag, and a new one can get its address.
        self.inside.iter().for_each(|inside| inside.0.store(false, Relaxed));
    }

    #[inline(never)]
    fn leave(&self, mut visitors: MutexGuard<'_, Visitors>) {
        let thread = this_thread();
        visitors.streak =
            if visitors.last == thread { visitors.streak.saturating_add(1) } else { 0 };
        visitors.last = thread;
        if visitors.streak < STREAK_TO_RESIDE
            || !self.may_reside.load(Relaxed)
            || !thread.is_multiple_of(SEATS)
        {
            return;
        }
        let seat =
            visitors.seated.iter().position(|seated| *seated == thread).or_else(|| {
                visitors.seated.try_push(thread).ok().map(|()| visitors.seated.len() - 1)
            });
        if let Some(seat) = seat {
            self.resident.store(thread | seat, Release);
        }
    }
}

fn sleep(time: Duration) {
    let time = rustix::thread::Timespec { tv_sec: 0, tv_nsec: time.subsec_nanos().into() };
    let _ = rustix::thread::nanosleep(&time);
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        match &mut self.entry {
            Entry::Resident(inside) => inside.store(false, Release),
            // SAFETY: this is the guard's last use.
            Entry::Visitor(visitors) => self.lock.leave(unsafe { ManuallyDrop::take(visitors) }),
        }
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: this is the only guard.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only guard.
        unsafe { &mut *self.lock.value.get() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_left_set_at_a_fork_does_not_shut_out_the_seats_next_thread() {
        let lock = Lock::new(());
        lock.allow_residents();
        lock.inside[0].0.store(true, Relaxed);
        lock.forget_waiters();
        assert!(!lock.inside[0].0.load(Relaxed));
        (0..=STREAK_TO_RESIDE).for_each(|_| drop(lock.lock()));
        assert!(matches!(lock.lock().entry, Entry::Resident(_)));
    }

    #[test]
    fn no_increment_is_lost_while_residents_come_and_go() {
        let lock = Lock::new(0u64);
        lock.allow_residents();
        let residencies = AtomicUsize::new(0);
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    for round in 0..300_000 {
                        let mut guard = lock.lock();
                        *guard = std::hint::black_box(*guard) + 1;
                        let resident = matches!(guard.entry, Entry::Resident(_));
                        drop(guard);
                        if round % 3000 == 0 {
                            residencies.fetch_add(resident.into(), Relaxed);
                            sleep(Duration::from_micros(50));
                        }
                    }
                });
            }
        });
        assert_eq!(*lock.lock(), 900_000);
        assert!(residencies.into_inner() > 0);
    }
}
