//! Options and flags of rsockets.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;

use libc::*;
use verbatim_device::{CmOption, Refusal};
use verbatim_rsocket::Sizes;

use super::connection::Place;
use super::{routine, table};
use crate::boundary::{Count, MinusOne, call, refuse, required};

const SOL_RDMA: c_int = 0x10000;
const RDMA_SQSIZE: c_int = 0;
const RDMA_RQSIZE: c_int = 1;
const RDMA_INLINE: c_int = 2;
const RDMA_IOMAPSIZE: c_int = 3;

const UNSUPPORTED: Refusal = Refusal::Unsupported { feature: "this option of rsockets" };

fn size_named(sizes: &mut Sizes, option: (c_int, c_int)) -> Option<&mut u32> {
    Some(match option {
        (SOL_SOCKET, SO_SNDBUF) => &mut sizes.send_buffer,
        (SOL_SOCKET, SO_RCVBUF) => &mut sizes.receive_buffer,
        (SOL_RDMA, RDMA_SQSIZE) => &mut sizes.send_queue,
        (SOL_RDMA, RDMA_RQSIZE) => &mut sizes.receive_queue,
        (SOL_RDMA, RDMA_INLINE) => &mut sizes.inline,
        (SOL_RDMA, RDMA_IOMAPSIZE) => &mut sizes.mappings,
        _ => return None,
    })
}

/// Options that read as they were set. Nothing is ever delayed, and there is no urgent data.
const REMEMBERED: [(c_int, c_int); 7] = [
    (SOL_SOCKET, SO_REUSEADDR),
    (SOL_SOCKET, SO_OOBINLINE),
    (SOL_SOCKET, SO_KEEPALIVE),
    (SOL_SOCKET, SO_LINGER),
    (IPPROTO_TCP, TCP_NODELAY),
    (IPPROTO_IP, IP_TOS),
    (IPPROTO_IPV6, IPV6_V6ONLY),
];

#[unsafe(no_mangle)]
unsafe extern "C" fn rsetsockopt(
    fd: c_int,
    level: c_int,
    name: c_int,
    value: *const c_int,
    length: socklen_t,
) -> c_int {
    call::<MinusOne>("rsetsockopt", || {
        let (descriptor, option) = (table::find(fd)?, (level, name));
        let socket = &descriptor.socket;
        let is_size = size_named(&mut Sizes::default(), option).is_some();
        if !is_size && !REMEMBERED.contains(&option) {
            return Err(UNSUPPORTED);
        }
        Refusal::unless_within("optlen", length, size_of::<c_int>() as i64..=i32::MAX.into())?;
        // SAFETY: the caller gives the value's length. A `struct linger` starts with its switch.
        let value = unsafe {
            required(std::ptr::NonNull::new(value.cast_mut()), "optval")?.read_unaligned()
        };
        if is_size {
            // As Linux does, buffers get twice what is asked for.
            let size = (value.max(0) as u32) << u32::from(level == SOL_SOCKET);
            let set =
                |sizes: &mut Sizes| size_named(sizes, option).into_iter().for_each(|it| *it = size);
            // Programs routinely repeat a listener's options on its connections.
            let is_fine = socket.resize(set) || level == SOL_SOCKET;
            return is_fine.then_some(()).ok_or(routine(EINVAL));
        }
        match option {
            (SOL_SOCKET, SO_KEEPALIVE) if value != 0 => return Err(UNSUPPORTED),
            // It matters only to a bind.
            (SOL_SOCKET, SO_REUSEADDR) if socket.addresses()?.local.is_none() => {
                socket.set_option(CmOption::ReuseAddress(value != 0))?;
            }
            (IPPROTO_IP, IP_TOS) => socket.set_option(CmOption::TrafficClass(value as u8))?,
            (IPPROTO_IPV6, IPV6_V6ONLY) => socket.set_option(CmOption::V6Only(value != 0))?,
            _ => {}
        }
        let value = if level == IPPROTO_IP { value & 0xff } else { (value != 0).into() };
        descriptor.remembered().insert(option, value);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn rgetsockopt(
    fd: c_int,
    level: c_int,
    name: c_int,
    place: *mut c_void,
    mut length: Option<&mut socklen_t>,
) -> c_int {
    call::<MinusOne>("rgetsockopt", || {
        let (descriptor, option) = (table::find(fd)?, (level, name));
        let socket = &descriptor.socket;
        let room = **required(length.as_mut(), "optlen")? as usize;
        let value = match option {
            (SOL_SOCKET, SO_TYPE) => SOCK_STREAM,
            (SOL_SOCKET, SO_ERROR) => {
                socket.take_error().map_or(0, |refusal| refuse("rconnect", refusal, false))
            }
            (IPPROTO_TCP, TCP_MAXSEG) => socket
                .addresses()?
                .route
                .filter(|_| socket.is_connected())
                .map_or(2048, |(route, _)| route.mtu as c_int),
            _ if REMEMBERED.contains(&option) => {
                descriptor.remembered().get(&option).copied().unwrap_or(0)
            }
            _ => *size_named(&mut socket.sizes(), option).ok_or(UNSUPPORTED)? as c_int,
        };
        let is_linger = option == (SOL_SOCKET, SO_LINGER);
        let size = if is_linger { size_of::<linger>() } else { size_of::<c_int>() };
        Place(place, length).store(&[value, 0], size.min(room))
    })
}

/// It is variadic in C. On Linux's 64-bit ABIs an integer is passed the same either way.
#[unsafe(no_mangle)]
extern "C" fn rfcntl(fd: c_int, command: c_int, argument: c_int) -> c_int {
    call::<Count>("rfcntl", || {
        let descriptor = table::find(fd)?;
        let flags = match command {
            F_GETFL | F_SETFL => &descriptor.status_flags,
            F_GETFD | F_SETFD => &descriptor.descriptor_flags,
            _ => return Err(Refusal::Unsupported { feature: "this command of rfcntl" }),
        };
        if matches!(command, F_GETFL | F_GETFD) {
            return Ok(flags.load(Relaxed) as usize);
        }
        flags.store(argument & c_int::MAX, Relaxed);
        Ok(0)
    })
}
