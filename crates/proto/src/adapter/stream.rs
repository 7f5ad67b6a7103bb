//! Queue pairs of an iWARP device, which its connections take to RTS and out again.

use super::Adapter;
use crate::qp::{Qp, STREAM_PATH};
use crate::{Access, AttributeMask as Mask, QpAttributes, QpChange, QpId, QpState, Refusal};

/// Keys alone say what an iWARP peer may do.
pub const STREAM_ACCESS: Access =
    Access::REMOTE_WRITE.union(Access::REMOTE_READ).union(Access::REMOTE_ATOMIC);

impl Adapter {
    fn numbered(&mut self, number: u32) -> Option<(&mut Qp, &mut super::Shared)> {
        let id = self.find_qp(number)?;
        Some((&mut self.qps[id.0 as usize], &mut self.shared))
    }

    /// As `modify_qp`. Only the state counts: addresses, sequence numbers and timers are TCP's.
    pub fn modify_stream_qp(&mut self, id: QpId, change: &QpChange) -> Result<(), Refusal> {
        use QpState::*;
        let qp = &mut self.qps[id.0 as usize];
        let (from, to) = (qp.context.attributes.state, change.attributes.state);
        let state = match (from, to) {
            _ if !change.mask.contains(Mask::STATE) => return Ok(()),
            (_, Reset | Error) => to,
            // On iWARP this is how a connection is closed.
            (ReadyToSend | Error, SendDrained) => Error,
            (Error, _) | (_, SendDrained | SendError) => {
                return Err(Refusal::Transition { from, to });
            }
            (ReadyToSend, _) => return Ok(()),
            (_, Init) => Init,
            (_, ReadyToReceive | ReadyToSend) => ReadyToReceive,
        };
        let attributes = QpAttributes { state, port: 1, ..qp.context.attributes };
        qp.modify(Mask::STATE, attributes, None, &mut self.shared);
        Ok(())
    }

    /// Refuses a queue pair that cannot be given a connection.
    pub fn check_joinable(&self, number: u32) -> Result<(), Refusal> {
        let (what, object) = ("a connection", "qp_num that names no queue pair of this process");
        let remedy = "call rdma_create_qp first, or set conn_param.qp_num";
        let id = self.find_qp(number).ok_or(Refusal::Inapplicable { what, object, remedy })?;
        match self.query_qp(id).state {
            QpState::Reset | QpState::Init | QpState::ReadyToReceive => Ok(()),
            from => Err(Refusal::Transition { from, to: QpState::ReadyToSend }),
        }
    }

    /// Takes a queue pair to RTS, with its inbound and outbound read depths.
    pub(crate) fn join_stream(&mut self, number: u32, depths: (u8, u8)) -> Result<(), Refusal> {
        self.check_joinable(number)?;
        let attributes = QpAttributes {
            state: QpState::ReadyToSend,
            access: STREAM_ACCESS,
            port: 1,
            path_mtu: STREAM_PATH.route.mtu,
            // The peer's ready message may be a read.
            max_dest_rd_atomic: depths.0.max(1),
            max_rd_atomic: depths.1,
            // The link knows a stream by its queue pair.
            dest_qp: number,
            ..QpAttributes::default()
        };
        if let Some((qp, shared)) = self.numbered(number) {
            qp.modify(Mask::RQ_PSN | Mask::SQ_PSN, attributes, Some(STREAM_PATH), shared);
        }
        Ok(())
    }

    pub(crate) fn is_on_stream(&mut self, number: u32) -> bool {
        self.numbered(number).is_some_and(|(qp, _)| {
            qp.context.is_stream() && qp.context.attributes.state == QpState::ReadyToSend
        })
    }

    /// Flushes a queue pair whose connection has ended, with an event if that was `abrupt`.
    pub(crate) fn leave_stream(&mut self, number: u32, abrupt: bool) {
        let is_on = self.is_on_stream(number);
        if let Some((qp, shared)) = self.numbered(number) {
            qp.responder.abandon_replies();
            match (is_on, abrupt) {
                (true, true) => qp.fail(shared),
                (true, false) => qp.enter_error(shared),
                (false, _) => {}
            }
        }
    }

    /// Has the next packet, an empty last one with immediate data, end a write of `length` bytes.
    pub(crate) fn end_write_with_immediate(&mut self, number: u32, length: u32) {
        if let Some((qp, _)) = self.numbered(number) {
            qp.responder.reopen_write(length);
        }
    }
}
