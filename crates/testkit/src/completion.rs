//! Completion queues and their channels.

use std::ffi::CStr;
use std::ptr::{null_mut, without_provenance_mut};

use crate::*;

/// The `cq_context` of every completion queue made here.
const CQ_CONTEXT: usize = 0xc0_7e87;

pub fn status_name(status: u32) -> &'static str {
    // SAFETY: the call returns a static string for any value.
    unsafe { CStr::from_ptr(verbs().ibv_wc_status_str(status)) }.to_str().unwrap()
}

impl Device {
    pub fn channel(&self) -> Channel {
        // SAFETY: the context is open.
        unsafe { Channel::created(verbs().ibv_create_comp_channel(self.raw())) }.unwrap()
    }

    pub fn cq(&self, depth: i32) -> Cq {
        self.try_cq(depth, None, 0).unwrap()
    }

    pub fn try_cq(&self, depth: i32, channel: Option<&Channel>, vector: i32) -> Result<Cq, Errno> {
        let channel = channel.map_or(null_mut(), Channel::raw);
        let context = without_provenance_mut(CQ_CONTEXT);
        // SAFETY: the context and channel are live.
        unsafe { Cq::created(verbs().ibv_create_cq(self.raw(), depth, context, channel, vector)) }
    }
}

impl Cq {
    /// Polls once, for at most `count` completions.
    pub fn poll(&self, count: usize) -> Vec<ibv_wc> {
        let mut found = vec![ibv_wc::default(); count];
        // SAFETY: the queue is live, and there is room for `count` entries.
        let filled = unsafe { loader::ibv_poll_cq(self.raw(), count as i32, found.as_mut_ptr()) };
        assert!((0..=count as i32).contains(&filled), "ibv_poll_cq returned {filled}");
        found.truncate(filled as usize);
        found
    }

    #[track_caller]
    pub fn wait(&self) -> ibv_wc {
        within(PATIENCE, || self.poll(1).pop()).expect("no completion came")
    }

    /// Waits for the next completion, which must have this id and status.
    #[track_caller]
    pub fn expect(&self, id: u64, status: u32) -> ibv_wc {
        let wc = self.wait();
        assert_eq!((wc.wr_id, status_name(wc.status)), (id, status_name(status)));
        wc
    }

    #[track_caller]
    pub fn expect_success(&self, id: u64) -> ibv_wc {
        self.expect(id, IBV_WC_SUCCESS)
    }

    #[track_caller]
    pub fn expect_nothing(&self) {
        if let Some(wc) = within(GLANCE, || self.poll(1).pop()) {
            panic!("request {} completed: {}", wc.wr_id, status_name(wc.status));
        }
    }

    pub fn arm(&self) {
        self.request_notification(false);
    }

    pub fn arm_for_solicited(&self) {
        self.request_notification(true);
    }

    fn request_notification(&self, solicited_only: bool) {
        // SAFETY: the queue is live.
        assert_eq!(unsafe { loader::ibv_req_notify_cq(self.raw(), solicited_only.into()) }, 0);
    }

    pub fn resize(&self, depth: i32) -> Result<(), Errno> {
        // SAFETY: the queue is live.
        returned_errno(unsafe { verbs().ibv_resize_cq(self.raw(), depth) })
    }

    pub fn acknowledge(&self, events: u32) {
        // SAFETY: the queue is live.
        unsafe { verbs().ibv_ack_cq_events(self.raw(), events) }
    }
}

impl Channel {
    /// Calls `ibv_get_cq_event`, leaving the event unacknowledged.
    pub fn try_event(&self) -> Result<*mut ibv_cq, Errno> {
        let (mut cq, mut context) = (null_mut(), null_mut());
        // SAFETY: the channel is live.
        set_errno(unsafe { verbs().ibv_get_cq_event(self.raw(), &mut cq, &mut context) })?;
        assert_eq!(context.addr(), CQ_CONTEXT);
        Ok(cq)
    }

    /// Waits for the next event, which must be for `cq`, and acknowledges it.
    #[track_caller]
    pub fn expect_event(&self, cq: &Cq) {
        assert!(readable_within(self.fields().fd, PATIENCE), "no completion event came");
        assert_eq!(self.try_event(), Ok(cq.raw()));
        cq.acknowledge(1);
    }

    #[track_caller]
    pub fn expect_no_event(&self) {
        assert!(!readable_within(self.fields().fd, GLANCE), "a completion event came");
    }
}
