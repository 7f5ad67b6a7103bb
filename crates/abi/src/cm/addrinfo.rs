//! `rdma_addrinfo`. Its parts come from `malloc`, since programs free and replace them.

use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;
use std::ptr::{null, null_mut};

use libc::{addrinfo, sockaddr, socklen_t};
use verbatim_device::Refusal;
use verbatim_device::cancellable::getaddrinfo;
use verbatim_sys::*;

use super::event::RDMA_CM_EVENT_ADDRINFO_RESOLVED;
use super::id::{IdHandle, synchronous};
use crate::boundary::{MinusOne, Out, call, required, set_errno};

/// Asks a subnet administrator. Newer than the oldest header that is supported.
const RAI_SA: c_int = 1 << 4;

/// A result that has not been handed to the program.
pub struct Found(*mut rdma_addrinfo);

impl Found {
    fn hand_over(self) -> *mut rdma_addrinfo {
        std::mem::ManuallyDrop::new(self).0
    }
}

impl Drop for Found {
    fn drop(&mut self) {
        // SAFETY: it is ours, and all from `malloc`.
        unsafe { rdma_freeaddrinfo(self.0) }
    }
}

/// # Safety
/// `from` has `length` readable bytes.
unsafe fn duplicate<T>(from: *const T, length: usize) -> Result<*mut T, Refusal> {
    // SAFETY: the copy is made only into a block of that length.
    unsafe {
        let to = libc::malloc(length);
        if to.is_null() {
            return Err(Refusal::OutOfMemory { entries: 1 });
        }
        Ok(libc::memcpy(to, from.cast(), length).cast())
    }
}

fn socket_hints(hints: &rdma_addrinfo) -> addrinfo {
    // SAFETY: all zeros asks for anything.
    let mut wanted: addrinfo = unsafe { std::mem::zeroed() };
    let flag = |from, to| if hints.ai_flags & from != 0 { to } else { 0 };
    wanted.ai_flags =
        flag(RAI_PASSIVE, libc::AI_PASSIVE) | flag(RAI_NUMERICHOST, libc::AI_NUMERICHOST);
    wanted.ai_family = hints.ai_family;
    wanted.ai_socktype = match (hints.ai_port_space as u32, hints.ai_qp_type as u32) {
        (RDMA_PS_UDP | RDMA_PS_IPOIB, _) | (_, IBV_QPT_UD) => libc::SOCK_DGRAM,
        _ => libc::SOCK_STREAM,
    };
    wanted
}

/// Fills in what `hints` leave open from the first of the resolver's answers, if there are any.
///
/// # Safety
/// The addresses in both are as long as they say.
unsafe fn combine(hints: &rdma_addrinfo, answer: Option<&addrinfo>) -> Result<Found, Refusal> {
    let &rdma_addrinfo { ai_flags, ai_family, ai_qp_type, ai_port_space, .. } = hints;
    let mut info =
        rdma_addrinfo { ai_flags, ai_family, ai_qp_type, ai_port_space, ..Default::default() };
    let mut source = (hints.ai_src_addr, hints.ai_src_len);
    let mut destination = (hints.ai_dst_addr, hints.ai_dst_len);
    if let Some(answer) = answer {
        let is_stream = answer.ai_socktype == libc::SOCK_STREAM;
        let (qp_type, space) =
            if is_stream { (IBV_QPT_RC, RDMA_PS_TCP) } else { (IBV_QPT_UD, RDMA_PS_UDP) };
        let or = |given, found| if given == 0 { found as c_int } else { given };
        (info.ai_qp_type, info.ai_port_space) = (or(ai_qp_type, qp_type), or(ai_port_space, space));
        (info.ai_family, info.ai_flags) = (answer.ai_family, ai_flags & RAI_PASSIVE);
        destination = (answer.ai_addr, answer.ai_addrlen);
        if info.ai_flags == RAI_PASSIVE {
            source = std::mem::replace(&mut destination, (null_mut(), 0));
        }
    }
    let copy = |(address, length): (*mut sockaddr, socklen_t)| match length {
        _ if address.is_null() => Ok((null_mut(), 0)),
        0 => Ok((null_mut(), 0)),
        // SAFETY: the caller says so.
        _ => unsafe { duplicate(address, length as usize) }.map(|copy| (copy, length)),
    };
    // SAFETY: the copy is of a whole struct, and is ours to fill in.
    unsafe {
        let found = Found(duplicate(&info, size_of_val(&info))?);
        ((*found.0).ai_src_addr, (*found.0).ai_src_len) = copy(source)?;
        ((*found.0).ai_dst_addr, (*found.0).ai_dst_len) = copy(destination)?;
        Ok(found)
    }
}

/// A failure to look the name up gives `getaddrinfo`'s code, as librdmacm does.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn rdma_getaddrinfo(
    node: *const c_char,
    service: *const c_char,
    hints: Option<&rdma_addrinfo>,
    place: Out<'_, *mut rdma_addrinfo>,
) -> c_int {
    let (has_name, given) =
        (!node.is_null() || !service.is_null(), hints.copied().unwrap_or_default());
    let is_for_infiniband = given.ai_family == libc::AF_IB || given.ai_flags & RAI_SA != 0;
    let mut answer = null_mut();
    if has_name && !is_for_infiniband {
        let wanted = socket_hints(&given);
        // SAFETY: the caller passes C strings.
        let code =
            unsafe { getaddrinfo(node, service, hints.map_or(null(), |_| &wanted), &mut answer) };
        if code != 0 {
            return code;
        }
    }
    let status = call::<MinusOne>("rdma_getaddrinfo", || {
        required(hints.map(drop).or(has_name.then_some(())), "each of node, service and hints")?;
        if is_for_infiniband {
            return Err(Refusal::Unsupported { feature: "AF_IB addresses" });
        }
        // SAFETY: the caller gives its addresses' lengths, and the resolver does too.
        required(place, "res")?.write(unsafe { combine(&given, answer.as_ref()) }?.hand_over());
        Ok(())
    });
    if !answer.is_null() {
        // SAFETY: the resolver made it, and nothing refers to it now.
        unsafe { libc::freeaddrinfo(answer) };
    }
    status
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_freeaddrinfo(mut list: *mut rdma_addrinfo) {
    // SAFETY: each entry, and each part that is not NULL, came from `malloc`.
    unsafe {
        while let Some(&info) = list.as_ref() {
            let addresses = [info.ai_src_addr, info.ai_dst_addr].map(|part| part.cast());
            let names = [info.ai_src_canonname, info.ai_dst_canonname].map(|part| part.cast());
            let rest = [info.ai_route, info.ai_connect, list.cast()];
            addresses.into_iter().chain(names).chain(rest).for_each(|part| libc::free(part));
            list = info.ai_next;
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn rdma_resolve_addrinfo(
    id: IdHandle,
    node: *const c_char,
    service: *const c_char,
    hints: Option<&rdma_addrinfo>,
) -> c_int {
    let mut found = MaybeUninit::new(null_mut());
    // SAFETY: the contract is the same.
    match unsafe { rdma_getaddrinfo(node, service, hints, Some(&mut found)) } {
        0 => {}
        -1 => return -1,
        code => return (set_errno(code), -1).1,
    }
    synchronous("rdma_resolve_addrinfo", id, |id| {
        // SAFETY: it was given a value above.
        let found = Found(unsafe { found.assume_init() });
        let mut private = id.private();
        if private.found.is_some() {
            let users = "result that rdma_query_addrinfo has not taken";
            return Err(Refusal::InUse { object: "id", count: 1, users });
        }
        private.found = Some(found);
        drop(private);
        id.id.post(RDMA_CM_EVENT_ADDRINFO_RESOLVED, 0, 0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_query_addrinfo(id: IdHandle, place: Out<'_, *mut rdma_addrinfo>) -> c_int {
    call::<MinusOne>("rdma_query_addrinfo", || {
        let (place, found) = (required(place, "info")?, id.get()?.private().found.take());
        let (action, remedy) = ("find a result", "call rdma_resolve_addrinfo first");
        place.write(
            found.ok_or(Refusal::System { action, errno: libc::ENOENT, remedy })?.hand_over(),
        );
        Ok(())
    })
}
