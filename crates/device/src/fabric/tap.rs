//! `--capture`: the links' packets on their way to the file.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use rustix::io::Errno;
use verbatim_capture::{CaptureFile, Envelope, Packets, Recorder};
use verbatim_proto::{Full, Incoming, Outgoing};
use verbatim_wire::mad::GSI_QP;
use verbatim_wire::{Header, Opcode, Route};

use crate::local::BLOCK_BITS;
use crate::memory::{self, RawPayload};
use crate::report::Reporter;

#[derive(Debug)]
pub struct Tap {
    recorder: Recorder,
    reporter: Arc<Reporter>,
    /// What was recorded and then found its ring full, for each requester and responder.
    refused: FxHashMap<(u32, bool), Header>,
    /// How much of the next batch was recorded before its socket proved full.
    refused_bytes: usize,
}

impl Tap {
    pub fn new(file: &Arc<CaptureFile>, reporter: &Arc<Reporter>) -> Box<Self> {
        let (recorder, reporter) = (Recorder::new(file.clone()), reporter.clone());
        Box::new(Self { recorder, reporter, refused: FxHashMap::default(), refused_bytes: 0 })
    }

    /// Records a packet for shared memory, and has `send` send it.
    #[cold]
    pub fn send_local(
        &mut self,
        packet: &Outgoing<'_>,
        send: impl FnOnce() -> Result<(), Full>,
    ) -> Result<(), Full> {
        let header = packet.header;
        let is_reply = header.opcode.meaning().is_some_and(|(_, it, _)| it.is_reply());
        if self.refused.remove(&(header.source_qp, is_reply)) != Some(header) {
            let payload = memory::to_vec(packet);
            Packets::of_record(&packet.path.route, &header, &payload, |it| {
                self.recorder.sending(it)
            });
            self.report();
        }
        send().inspect_err(|Full| self.refused.extend([((header.source_qp, is_reply), header)]))
    }

    /// Records a batch for the wire, and has `send` send it.
    #[cold]
    pub fn send_batch(
        &mut self,
        (route, source_port): (&Route, u16),
        (bytes, segment): (&[u8], usize),
        send: impl FnOnce() -> Result<(), Errno>,
    ) -> Result<(), Errno> {
        let known = std::mem::take(&mut self.refused_bytes).min(bytes.len());
        let envelope = Envelope { route, source_port, identification: (known / segment) as u16 };
        self.recorder.sending(&Packets::batch(envelope, &bytes[known..], segment));
        self.report();
        send().inspect_err(|it| self.refused_bytes = bytes.len() * usize::from(*it == Errno::AGAIN))
    }

    #[cold]
    pub fn received_local(&mut self, packet: &Incoming<'_, RawPayload>) {
        let header = packet.header;
        if header.opcode != Opcode::EXPLANATION {
            let is_anonymous = header.dest_qp == GSI_QP || header.has(Header::FORWARDED);
            // Above the UDP ports, which tell apart the senders on the wire.
            let sender = (!is_anonymous).then_some(1 << 31 | header.source_qp >> BLOCK_BITS);
            Packets::of_record(packet.route, header, &packet.payload.to_vec(), |it| {
                self.recorder.received(it, sender)
            });
            self.report();
        }
    }

    #[cold]
    pub fn received_from_wire(&mut self, envelope: Envelope<'_>, packet: &[u8]) {
        let sender = Some(envelope.source_port.into());
        self.recorder.received(&Packets::batch(envelope, packet, packet.len()), sender);
        self.report();
    }

    fn report(&mut self) {
        if let Some(error) = self.recorder.take_failure() {
            self.reporter.say("capture", format_args!("{error}; packets are missing from it"));
        }
    }
}
