//! Sending and receiving, and writing to mapped memory.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::slice;

use libc::{MSG_PEEK, MSG_WAITALL, iovec, msghdr, off_t, socklen_t};
use verbatim_device::Refusal;
use verbatim_rsocket::Socket;

use super::connection::Place;
use super::{routine, table, wait_for};
use crate::boundary::{MinusOne, call, only_flags, required};

const IOV_MAX: i64 = 1024;

/// A caller's buffers, or why they cannot be used. Unlike a refusal, it has nothing to drop.
#[derive(Clone, Copy)]
enum Buffers {
    One(iovec),
    /// A list with so many entries.
    Many(*const iovec, i64),
    NoMessage,
    WithControl,
    WithAddress,
}

impl Buffers {
    fn one(start: *const c_void, length: usize) -> Self {
        Self::One(iovec { iov_base: start.cast_mut(), iov_len: length })
    }

    fn list(&self) -> Result<&[iovec], Refusal> {
        match *self {
            Self::One(ref buffer) => Ok(slice::from_ref(buffer)),
            Self::Many(_, 0) => Ok(&[]),
            Self::Many(list, count) => {
                Refusal::unless_within("iovcnt", count, 0..=IOV_MAX)?;
                required((!list.is_null()).then_some(()), "iov")?;
                // SAFETY: as the variant says.
                Ok(unsafe { slice::from_raw_parts(list, count as usize) })
            }
            Self::NoMessage => Err(Refusal::Missing { field: "msg" }),
            Self::WithControl => Err(Refusal::Unsupported { feature: "control messages" }),
            Self::WithAddress => Err(routine(libc::EISCONN)),
        }
    }
}

/// Moves data until the buffers are done, or unless `wants_all` until some has moved. `step` gets
/// what is left of a buffer, and the count so far. A failure after some data is left for the next call.
#[inline]
fn transfer(
    name: &'static str,
    (fd, flags): (c_int, c_int),
    buffers: Buffers,
    wants_all: bool,
    step: impl Copy + Fn(&Socket, *mut u8, usize, usize) -> Result<Option<usize>, Refusal>,
) -> isize {
    let (mut index, mut offset, mut total) = (0, 0, 0);
    let status = wait_for(name, (fd, flags), libc::EAGAIN, &mut |descriptor| {
        if flags & libc::MSG_OOB != 0 {
            return Err(Refusal::Unsupported { feature: "MSG_OOB" });
        }
        let list = buffers.list()?;
        while let Some(&iovec { iov_base, iov_len }) = list.get(index) {
            if offset == iov_len {
                (index, offset) = (index + 1, 0);
                continue;
            }
            if iov_base.is_null() || iov_len > isize::MAX as usize {
                return Err(routine(libc::EFAULT));
            }
            let start = iov_base.cast::<u8>().wrapping_add(offset);
            match step(&descriptor.socket, start, iov_len - offset, total) {
                Ok(Some(0)) => break,
                Ok(Some(count)) => (offset, total) = (offset + count, total + count),
                Ok(None) if wants_all || total == 0 => return Ok(None),
                Err(refusal) if total == 0 => return Err(refusal),
                _ => break,
            }
        }
        Ok(Some(()))
    });
    if status == 0 || total > 0 { total as isize } else { -1 }
}

/// # Safety
/// The buffers are readable.
unsafe fn send(name: &'static str, fd: c_int, buffers: Buffers, flags: c_int) -> isize {
    transfer(name, (fd, flags), buffers, true, |socket, start, length, _| {
        // SAFETY: the caller says so.
        socket.send(unsafe { slice::from_raw_parts(start, length) })
    })
}

/// # Safety
/// The buffers are writable.
unsafe fn receive(name: &'static str, fd: c_int, buffers: Buffers, flags: c_int) -> isize {
    let (peeks, wants_all) =
        (flags & MSG_PEEK != 0, flags & (MSG_WAITALL | MSG_PEEK) == MSG_WAITALL);
    transfer(name, (fd, flags), buffers, wants_all, |socket, start, length, total| {
        // SAFETY: the caller says so.
        let into = unsafe { slice::from_raw_parts_mut(start.cast::<MaybeUninit<u8>>(), length) };
        socket.receive(into, peeks.then_some(total))
    })
}

/// Defines exports that differ only in how they are given their buffers and flags.
macro_rules! forms {
    ($($name:ident($($argument:ident: $type:ty),*) => $call:ident($buffers:expr, $flags:expr);)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name(fd: c_int, $($argument: $type),*) -> isize {
            let buffers = $buffers;
            // SAFETY: the caller gives its buffers' lengths.
            unsafe { $call(stringify!($name), fd, buffers, $flags) }
        }
    )*};
}

forms! {
    rsend(data: *const c_void, length: usize, flags: c_int) => send(Buffers::one(data, length), flags);
    rwrite(data: *const c_void, length: usize) => send(Buffers::one(data, length), 0);
    rwritev(list: *const iovec, count: c_int) => send(Buffers::Many(list, count.into()), 0);
    rsendto(data: *const c_void, length: usize, flags: c_int, to: *const c_void, size: socklen_t) =>
        send(if to.is_null() && size == 0 { Buffers::one(data, length) } else { Buffers::WithAddress }, flags);
    rsendmsg(message: Option<&msghdr>, flags: c_int) => send(
        match message {
            Some(it) if !it.msg_control.is_null() && it.msg_controllen > 0 => Buffers::WithControl,
            _ => buffers_of(message),
        },
        flags
    );
    rrecv(into: *mut c_void, length: usize, flags: c_int) => receive(Buffers::one(into, length), flags);
    rread(into: *mut c_void, length: usize) => receive(Buffers::one(into, length), 0);
    rreadv(list: *const iovec, count: c_int) => receive(Buffers::Many(list, count.into()), 0);
}

fn buffers_of(message: Option<&msghdr>) -> Buffers {
    message.map_or(Buffers::NoMessage, |it| Buffers::Many(it.msg_iov, it.msg_iovlen as i64))
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn rrecvmsg(
    fd: c_int,
    message: Option<&mut msghdr>,
    flags: c_int,
) -> isize {
    // SAFETY: the caller gives its buffers' lengths.
    let count = unsafe { receive("rrecvmsg", fd, buffers_of(message.as_deref()), flags) };
    if let (Some(message), 0..) = (message, count) {
        (message.msg_namelen, message.msg_controllen, message.msg_flags) = (0, 0, 0);
    }
    count
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn rrecvfrom(
    fd: c_int,
    into: *mut c_void,
    length: usize,
    flags: c_int,
    from: *mut c_void,
    size: Option<&mut socklen_t>,
) -> isize {
    // SAFETY: the caller gives its buffer's length.
    let count = unsafe { receive("rrecvfrom", fd, Buffers::one(into, length), flags) };
    if count > 0 {
        let name_peer = || Place(from, size).store_peer_if_wanted(&table::find(fd)?.socket);
        // The data has been taken, so it is returned whatever becomes of the address.
        call::<MinusOne>("rrecvfrom", name_peer);
    }
    count
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn riowrite(
    fd: c_int,
    data: *const c_void,
    length: usize,
    offset: off_t,
    flags: c_int,
) -> isize {
    let buffers = Buffers::one(data, length);
    transfer("riowrite", (fd, flags), buffers, true, |socket, start, length, total| {
        // SAFETY: the caller gives its buffer's length.
        let data = unsafe { slice::from_raw_parts(start, length) };
        socket.write(data, (offset as u64).wrapping_add(total as u64))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn riomap(
    fd: c_int,
    start: *mut u8,
    length: usize,
    protection: c_int,
    _flags: c_int,
    offset: off_t,
) -> off_t {
    let offset = if offset == -1 { start as off_t } else { offset };
    let status = call::<MinusOne>("riomap", || {
        only_flags("prot", protection as u32, libc::PROT_WRITE as u32)?;
        Refusal::unless_within("len", length as i64, 1..=u32::MAX.into())?;
        let socket = &table::find(fd)?.socket;
        // SAFETY: the caller keeps the memory until it unmaps it.
        unsafe { socket.map((start, length as u32), offset as u64, protection != 0) }
    });
    if status == 0 { offset } else { -1 }
}

#[unsafe(no_mangle)]
extern "C" fn riounmap(fd: c_int, start: *mut u8, length: usize) -> c_int {
    call::<MinusOne>("riounmap", || table::find(fd)?.socket.unmap(start as u64, length))
}
