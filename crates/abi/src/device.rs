//! The device list, and the calls that need no open device.

use std::ffi::{CStr, c_char, c_int};
use std::ptr;
use std::sync::OnceLock;

use rustix::fs::{Mode, OFlags};
use verbatim_device::Refusal;
use verbatim_sys::*;

use crate::boundary::{Convention, Count, Null, Out, c_text, call, set_errno};
use crate::process::{DeviceShare, settings};

#[repr(C)]
struct Listed {
    public: ibv_device,
    /// Vendor libraries look just past the struct to see whether a device is theirs.
    zeros: [usize; 32],
    guid: u64,
}

/// It outlives every list, because programs go on using a device after they free its list.
static LISTED: OnceLock<Listed> = OnceLock::new();

/// The process's one device.
pub fn listed() -> Result<*mut ibv_device, Refusal> {
    let listed = match LISTED.get() {
        Some(listed) => listed,
        None => {
            let name = &settings()?.name;
            let public = ibv_device {
                node_type: IBV_NODE_CA,
                transport_type: IBV_TRANSPORT_IB,
                name: c_text(name),
                dev_name: c_text("uverbs0"),
                dev_path: c_text("/sys/class/infiniband_verbs/uverbs0"),
                ibdev_path: c_text(&format!("/sys/class/infiniband/{name}")),
                ..Default::default()
            };
            let guid = DeviceShare::take()?.0.guid();
            LISTED.get_or_init(|| Listed { public, zeros: [0; 32], guid })
        }
    };
    Ok(ptr::from_ref(listed).cast_mut().cast())
}

type List = [*mut ibv_device; 2];

#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_list(mut count: Out<'_, c_int>) -> *mut List {
    let list = call::<Null<_>>("ibv_get_device_list", || {
        Ok(Box::into_raw(Box::new([listed()?, ptr::null_mut()])))
    });
    count.as_mut().map(|count| count.write((!list.is_null()).into()));
    list
}

#[unsafe(no_mangle)]
extern "C" fn ibv_free_device_list(_list: Option<Box<List>>) {}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_name(device: Option<&ibv_device>) -> *const c_char {
    device.map_or(ptr::null(), |device| device.name.as_ptr())
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_get_device_guid(_: *mut ibv_device) -> u64 {
    LISTED.get().map_or(0, |listed| listed.guid.to_be())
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
        let file = rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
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
