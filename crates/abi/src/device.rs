//! The device list, and the calls that need no open device.

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr;
use std::sync::OnceLock;

use verbatim_device::{DEVICES_MOST, Device, Refusal, Transport};
use verbatim_sys::*;

use crate::boundary::{Convention, Count, Null, Out, c_text, call, set_errno};
use crate::process::DeviceShare;
use crate::view;

#[repr(C)]
struct Listed {
    public: ibv_device,
    /// Vendor libraries look just past the struct to see whether a device is theirs.
    zeros: [usize; 32],
    guid: u64,
}

/// They outlive every list, because programs go on using a device after they free its list.
static LISTED: OnceLock<Vec<Listed>> = OnceLock::new();

/// The node type, and the transport type.
pub fn kind(device: &Device) -> (c_int, c_int) {
    match device.description().transport {
        Transport::Roce | Transport::InfiniBand => (IBV_NODE_CA, IBV_TRANSPORT_IB),
        Transport::Iwarp => (IBV_NODE_RNIC, IBV_TRANSPORT_IWARP),
    }
}

fn describe(device: Device) -> Listed {
    let (name, node) = (&device.description().name, view::verbs_node(device.index()));
    let (node_type, transport_type) = kind(&device);
    let public = ibv_device {
        node_type,
        transport_type,
        name: c_text(name),
        dev_name: c_text(&node),
        dev_path: c_text(&format!("{}/{node}", view::VERBS_CLASS)),
        ibdev_path: c_text(&format!("{}/{name}", view::CLASS)),
        ..Default::default()
    };
    Listed { public, zeros: [0; 32], guid: device.guid() }
}

/// The process's devices, in the order of the settings.
pub fn listed() -> Result<Vec<*mut ibv_device>, Refusal> {
    let listed = match LISTED.get() {
        Some(listed) => listed,
        None => {
            let share = DeviceShare::take()?;
            let all = (0..).map_while(|index| share.0.sibling(index)).map(describe).collect();
            LISTED.get_or_init(|| all)
        }
    };
    Ok(listed.iter().map(|it| ptr::from_ref(it).cast_mut().cast()).collect())
}

/// The place of a device in the list.
pub fn index_of(device: *mut ibv_device) -> Option<usize> {
    LISTED.get()?.iter().position(|it| ptr::addr_eq(it, device))
}

/// Pointers, and then NULL.
pub type List<T> = [*mut T; DEVICES_MOST + 1];

/// The whole of a call that returns a list and stores its length.
pub fn list<T>(
    name: &'static str,
    count: Out<'_, c_int>,
    members: impl FnOnce() -> Result<Vec<*mut T>, Refusal>,
) -> *mut List<T> {
    let mut count = count.map(|count| count.write(0));
    call::<Null<_>>(name, || {
        let (members, mut list) = (members()?, Box::new([ptr::null_mut(); DEVICES_MOST + 1]));
        list[..members.len()].copy_from_slice(&members);
        count.iter_mut().for_each(|count| **count = members.len() as c_int);
        Ok(Box::into_raw(list))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_list(count: Out<'_, c_int>) -> *mut List<ibv_device> {
    let present = || if verbatim_device::faults::is_removed() { Ok(Vec::new()) } else { listed() };
    list("ibv_get_device_list", count, present)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_free_device_list(_list: Option<Box<List<ibv_device>>>) {}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_name(device: Option<&ibv_device>) -> *const c_char {
    device.map_or(ptr::null(), |device| device.name.as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_guid(device: *mut ibv_device) -> u64 {
    LISTED.get().zip(index_of(device)).map_or(0, |(all, index)| all[index].guid.to_be())
}

/// The kernel does not know the device, so it has no index for netlink.
#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_index(_: *mut ibv_device) -> c_int {
    -1
}

/// Regions are not pinned, so a fork needs no preparation.
#[unsafe(no_mangle)]
extern "C" fn ibv_is_fork_initialized() -> u32 {
    IBV_FORK_UNNEEDED
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_sysfs_path() -> *const c_char {
    c"/sys".as_ptr()
}

/// Reads a file as a C string with no final newline. Callers expect some files to be missing.
#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_read_sysfs_file(
    folder: *const c_char,
    file: *const c_char,
    buffer: *mut u8,
    size: usize,
) -> c_int {
    let read = || {
        if folder.is_null() || file.is_null() || buffer.is_null() {
            return Err(rustix::io::Errno::INVAL);
        }
        // SAFETY: the caller passes two C strings and a buffer of `size` bytes.
        let (folder, file, buffer) = unsafe {
            buffer.write_bytes(0, size);
            let buffer = std::slice::from_raw_parts_mut(buffer, size);
            (CStr::from_ptr(folder), CStr::from_ptr(file), buffer)
        };
        let path = [folder.to_bytes(), file.to_bytes()].join(&b'/');
        let file = view::open(&CString::new(path).map_err(|_| rustix::io::Errno::INVAL)?)?;
        let read = rustix::io::read(file, &mut *buffer)?;
        let length = read - usize::from(buffer[..read].ends_with(b"\n"));
        *buffer.get_mut(length).ok_or(rustix::io::Errno::OVERFLOW)? = 0;
        Ok(length)
    };
    match read() {
        Ok(length) => Count::success(length),
        Err(errno) => Count::failure(set_errno(errno.raw_os_error())),
    }
}
