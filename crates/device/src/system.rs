//! Small things asked of the operating system.
//!
//! Calls go through rustix, which does not use libc: a program's `errno` stays as it was, and no
//! call here is a point at which a thread that holds our lock could be cancelled.

use rustix::io::Errno;
use rustix::rand::{GetRandomFlags, getrandom};
use verbatim_proto::{Refusal, Time};

#[inline]
pub fn now() -> Time {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is a valid place for the result. libc's call also works under valgrind, which
    // hides the vDSO, and is no cancellation point.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    Time(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

pub fn random_seed() -> Result<[u8; 32], Refusal> {
    let mut seed = [0; 32];
    rustix::io::retry_on_intr(|| getrandom(&mut seed, GetRandomFlags::empty()))
        .map_err(refusal("get random numbers"))?;
    Ok(seed)
}

/// Makes a refusal of the error with which `action` failed.
pub fn refusal(action: &'static str) -> impl Fn(Errno) -> Refusal {
    move |errno| {
        let remedy = match errno {
            Errno::MFILE | Errno::NFILE => "close some descriptors or raise `ulimit -n`",
            Errno::NOMEM | Errno::NOBUFS => "free some memory",
            Errno::AGAIN => "raise `ulimit -u` or free some memory",
            Errno::USERS => "at most 256 peers may be other users', so run them as one user",
            _ => "check what the sandbox or security policy allows",
        };
        Refusal::System { action, errno: errno.raw_os_error(), remedy }
    }
}

/// Runs `action` with `signals` blocked in this thread; `None` means all of them.
pub fn with_signal_blocked<T>(signal: Option<i32>, action: impl FnOnce(&libc::sigset_t) -> T) -> T {
    // SAFETY: the sets are plain data that these calls fill in, and the old mask is put back.
    unsafe {
        let (mut blocked, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        match signal {
            Some(signal) => libc::sigaddset(&mut blocked, signal),
            None => libc::sigfillset(&mut blocked),
        };
        libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut before);
        let result = action(&blocked);
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        result
    }
}

/// Writes to standard error without waiting for room, and without raising `SIGPIPE`.
pub fn write_to_stderr(text: &str) {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    let stderr = rustix::stdio::stderr();
    let mut watched = [PollFd::new(&stderr, PollFlags::OUT)];
    if poll(&mut watched, Some(&Timespec::default())) != Ok(1) {
        return;
    }
    with_signal_blocked(Some(libc::SIGPIPE), |pipe| {
        if rustix::io::write(stderr, text.as_bytes()) == Err(Errno::PIPE) {
            let at_once = libc::timespec { tv_sec: 0, tv_nsec: 0 };
            // SAFETY: takes the signal that the write raised. The kernel's set has 8 bytes.
            unsafe { libc::syscall(libc::SYS_rt_sigtimedwait, pipe, 0usize, &at_once, 8usize) };
        }
    });
}

/// Runs `action`, which may call into libc, with thread cancellation put off.
pub fn without_cancellation<T>(action: impl FnOnce() -> T) -> T {
    unsafe extern "C" {
        fn pthread_setcancelstate(state: i32, old: *mut i32) -> i32;
    }
    const DISABLE: i32 = 1;
    let mut before = 0;
    // SAFETY: changes only this thread's cancellation state, which is put back below.
    unsafe { pthread_setcancelstate(DISABLE, &mut before) };
    let result = action();
    // SAFETY: as above.
    unsafe { pthread_setcancelstate(before, &mut before) };
    result
}

/// Asks for short turns on a core, which lets a waking thread displace a program that spins.
/// Linux honours this from 6.12 on; before that, and if it is refused, nothing changes.
pub fn prefer_short_turns() {
    const KEEP_POLICY: u64 = 0x08;
    let Ok(nice) = rustix::process::getpriority_process(None) else { return };
    let attributes = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: 0,
        sched_flags: KEEP_POLICY,
        sched_nice: nice,
        sched_priority: 0,
        sched_runtime: 100_000,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: the kernel only reads `attributes`, and the call affects this thread alone.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &attributes, 0) };
}

pub fn interface_index_and_mtu(name: &str) -> Option<(u32, u32)> {
    use rustix::net::{AddressFamily, SocketFlags, SocketType, netdevice, socket_with};
    use std::os::fd::AsRawFd;
    let socket =
        socket_with(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::CLOEXEC, None).ok()?;
    let index = netdevice::name_to_index(&socket, name).ok()?;
    // SAFETY: all zeros is a valid request; the kernel reads the name, which has been found and so
    // fits with its terminator, and fills in the MTU.
    unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name.iter_mut().zip(name.bytes()).for_each(|(to, byte)| *to = byte as _);
        let found = libc::ioctl(socket.as_raw_fd(), libc::SIOCGIFMTU as _, &mut request) == 0;
        found.then_some((index, request.ifr_ifru.ifru_mtu as u32))
    }
}

/// A system call that rustix lacks. Like those, it leaves `errno` alone and cannot be cancelled.
///
/// # Safety
/// The arguments are right for the call.
pub unsafe fn call(number: libc::c_long, [a, b, c, d, e, f]: [usize; 6]) -> Result<usize, Errno> {
    // SAFETY: the caller's promise; `errno` is this thread's own.
    unsafe {
        let errno = libc::__errno_location();
        let before = *errno;
        let result = libc::syscall(number, a, b, c, d, e, f);
        usize::try_from(result).map_err(|_| Errno::from_raw_os_error(errno.replace(before)))
    }
}
