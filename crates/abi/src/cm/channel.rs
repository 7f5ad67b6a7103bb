//! `rdma_event_channel`.
//!
//! Programs destroy a channel while another thread is still asking it for events, and get away
//! with it on Linux. So a channel's pointer is looked up, and never followed.

use std::ffi::c_int;

use rustc_hash::FxHashMap;
use verbatim_device::{CmChannel, Refusal};
use verbatim_sys::*;

use super::{devices, event};
use crate::boundary::{Attempt, Null, Out, Void, blocking, call, required};
use crate::credentials::Credentials;
use crate::process::state;

#[derive(Default)]
pub struct Channels(FxHashMap<usize, (CmChannel, Credentials)>);

pub fn create() -> Result<*mut rdma_event_channel, Refusal> {
    let channel = devices::context(0)?.device()?.create_cm_channel()?;
    let public = Box::into_raw(Box::new(rdma_event_channel { fd: channel.fd() }));
    state().cm_channels.0.insert(public.addr(), (channel, Credentials::current()));
    Ok(public)
}

pub fn find(public: *mut rdma_event_channel) -> Result<CmChannel, Refusal> {
    required(std::ptr::NonNull::new(public), "channel")?;
    let found = state().cm_channels.0.get(&public.addr()).cloned();
    let (channel, credentials) = found.ok_or(Refusal::Destroyed { field: "channel" })?;
    credentials.check("event channel").map(|()| channel)
}

pub fn destroy(public: *mut rdma_event_channel) -> Result<(), Refusal> {
    let channel = state().cm_channels.0.remove(&public.addr());
    channel.ok_or(Refusal::Destroyed { field: "channel" })?;
    // SAFETY: it was in the table, so `create` made it and this call alone frees it.
    drop(unsafe { Box::from_raw(public) });
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn rdma_create_event_channel() -> *mut rdma_event_channel {
    call::<Null<_>>("rdma_create_event_channel", create)
}

#[unsafe(no_mangle)]
extern "C" fn rdma_destroy_event_channel(channel: *mut rdma_event_channel) {
    call::<Void>("rdma_destroy_event_channel", || destroy(channel));
}

#[unsafe(no_mangle)]
pub extern "C-unwind" fn rdma_get_cm_event(
    public: *mut rdma_event_channel,
    mut place: Out<'_, *mut rdma_cm_event>,
) -> c_int {
    blocking("rdma_get_cm_event", &mut |woken| {
        let (channel, place) = (find(public)?, required(place.as_deref_mut(), "event")?);
        if let Some(event) = event::next(&channel, public, woken) {
            place.write(event);
            return Ok(Attempt::Done);
        }
        let fd = channel.fd();
        if !state().cm_channels.0.contains_key(&public.addr()) {
            // It was destroyed during this call, which on Linux keeps it open and sleeps on.
            std::mem::forget(channel);
        }
        Ok(Attempt::WaitOn(fd))
    })
}
