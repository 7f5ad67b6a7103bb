//! `ibv_mw`.

use std::ffi::c_int;

use verbatim_device::{
    Access, Action, Binding, MemoryWindow, Refusal, SendFlags, SendRequest, WindowKind,
};
use verbatim_sys::*;

use crate::boundary::{Errno, Null, call, only_flags, required};
use crate::object::{self, Handle, Public};

impl Public for ibv_mw {
    type Inner = (MemoryWindow, WindowKind);
    const NAME: &'static str = "mw";
}

pub unsafe extern "C" fn allocate(pd: *mut ibv_pd, type_: u32) -> *mut ibv_mw {
    // SAFETY: the caller passes a live domain.
    let pd = unsafe { Handle::new(pd) };
    call::<Null<_>>("ibv_alloc_mw", || {
        let kind = match type_ {
            IBV_MW_TYPE_1 => WindowKind::Type1,
            IBV_MW_TYPE_2 => WindowKind::Type2,
            _ => return Err(Refusal::Unknown { field: "type", value: type_.into() }),
        };
        let context = pd.context()?;
        object::create(context, |_| {
            let window = pd.get()?.create_window(kind)?;
            let (pd, rkey) = (pd.pointer(), window.key());
            Ok((ibv_mw { context, pd, rkey, handle: rkey, type_ }, (window, kind)))
        })
    })
}

pub unsafe extern "C" fn deallocate(mw: *mut ibv_mw) -> c_int {
    // SAFETY: destroying takes any pointer.
    unsafe { Handle::new(mw) }.destroy("ibv_dealloc_mw")
}

/// The request that binds `mw`, which must be of this `kind`, with the low byte of `key`.
///
/// # Safety
/// `mw` and `info.mr` are NULL or alive.
#[cold]
pub unsafe fn binding(
    mw: *mut ibv_mw,
    kind: WindowKind,
    key: u32,
    info: &ibv_mw_bind_info,
) -> Result<Action, Refusal> {
    // SAFETY: the caller says so.
    let (mw, mr) = unsafe { (Handle::new(mw), Handle::new(info.mr)) };
    let (window, actual) = mw.get()?;
    let refuse = |what, object, remedy| Err(Refusal::Inapplicable { what, object, remedy });
    let (type_1, type_2) = ("a type 1 window", "a type 2 window");
    let access = Access::from_bits_truncate(info.mw_access_flags);
    only_flags(
        "mw_access_flags",
        info.mw_access_flags,
        (Access::FULL | Access::ZERO_BASED).bits(),
    )?;
    match (actual, kind) {
        (WindowKind::Type1, WindowKind::Type2) => {
            return refuse("IBV_WR_BIND_MW", type_1, "use ibv_bind_mw");
        }
        (WindowKind::Type2, WindowKind::Type1) => {
            return refuse("ibv_bind_mw", type_2, "post IBV_WR_BIND_MW");
        }
        (WindowKind::Type1, _) if access.contains(Access::ZERO_BASED) => {
            return refuse("IBV_ACCESS_ZERO_BASED", type_1, "use type 2");
        }
        (WindowKind::Type2, _) if info.length == 0 => {
            return refuse("a length of 0", type_2, "close it with IBV_WR_LOCAL_INV");
        }
        _ => {}
    }
    let region = if info.length == 0 { 0 } else { mr.read(|mr| mr.lkey)? };
    let key = window.key() & !0xff | key & 0xff;
    Ok(Action::Bind(Binding { key, region, address: info.addr, length: info.length, access }))
}

pub unsafe extern "C" fn bind(qp: *mut ibv_qp, mw: *mut ibv_mw, bind: *mut ibv_mw_bind) -> c_int {
    // SAFETY: the caller names live objects.
    call::<Errno>("ibv_bind_mw", || unsafe {
        let (qp, window, bind) =
            (Handle::new(qp), Handle::new(mw), required(bind.as_ref(), "mw_bind")?);
        let key = window.read(|mw| mw.rkey & !0xff | mw.rkey.wrapping_add(1) & 0xff)?;
        let action = binding(mw, WindowKind::Type1, key, &bind.bind_info)?;
        let flags = SendFlags::from_bits_truncate(bind.send_flags as u8);
        let request = SendRequest { id: bind.wr_id, action, flags, to: None };
        qp.get()?.pair()?.post_sends(|posting| posting.send(&request, &[]))?;
        window.update(|mw| mw.rkey = key)
    })
}
