//! `ibv_comp_channel`, and the completion events that arrive on it.

use std::ffi::{c_int, c_uint, c_void};

use verbatim_device::{CompletionChannel, Refusal, faults};
use verbatim_sys::*;

use crate::boundary::{Attempt, Null, Out, blocking, call, required};
use crate::context::ContextHandle;
use crate::object::{self, Handle, Public};

impl Public for ibv_comp_channel {
    type Inner = CompletionChannel;
    const NAME: &'static str = "channel";

    fn check_unused(channel: &CompletionChannel) -> Result<(), Refusal> {
        channel.check_unused()
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_create_comp_channel(context: ContextHandle) -> *mut ibv_comp_channel {
    call::<Null<_>>("ibv_create_comp_channel", || {
        object::create(context.pointer(), |_| {
            let channel = context.get()?.create_channel()?;
            let (context, fd) = (context.pointer(), channel.fd());
            Ok((ibv_comp_channel { context, fd, refcnt: 0 }, channel))
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_destroy_comp_channel(channel: Handle<ibv_comp_channel>) -> c_int {
    channel.destroy("ibv_destroy_comp_channel")
}

#[unsafe(no_mangle)]
extern "C-unwind" fn ibv_get_cq_event(
    channel: Handle<ibv_comp_channel>,
    mut cq: Out<'_, *mut ibv_cq>,
    mut cq_context: Out<'_, *mut c_void>,
) -> c_int {
    blocking("ibv_get_cq_event", &mut |woken| {
        let channel = channel.get()?;
        let cq = required(cq.as_deref_mut(), "cq")?;
        let cq_context = required(cq_context.as_deref_mut(), "cq_context")?;
        // SAFETY: a channel's tags are those of completion queues. Each stays alive while it is
        // handed over, and then until the event is acknowledged.
        let taken = channel.next_event(woken, |tag| unsafe {
            let queue = Handle::<ibv_cq>::from_tag(tag).deliver();
            cq.write(queue);
            cq_context.write((*queue).cq_context);
        });
        if taken.is_none() && faults::is_removed() {
            channel.wake();
            return Err(faults::removed(libc::EIO));
        }
        Ok(taken.map_or(Attempt::WaitOn(channel.fd()), |()| Attempt::Done))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_ack_cq_events(cq: Handle<ibv_cq>, events: c_uint) {
    cq.acknowledge(events);
}
