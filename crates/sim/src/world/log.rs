//! What a run leaves behind: marks, a digest of all that arrived, and a trace if asked for.

use std::fmt;
use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use verbatim_proto::{Cause, Service, Time};
use verbatim_wire::{MASK_24, Nak, Opcode, Operation, Syndrome};

use super::{Packet, Parcel};
use crate::{Mark, Marks};

#[derive(Debug, Default)]
pub struct Log {
    /// Whether to print each step.
    pub trace: bool,
    pub marks: Marks,
    /// Two runs with the same digest delivered the same packets at the same times.
    pub digest: u64,
    pub packets_delivered: u64,
}

impl Log {
    pub fn say(&self, now: Time, what: fmt::Arguments<'_>) {
        if self.trace {
            println!("{:>14.3} us  {what}", now.0 as f64 / 1000.0);
        }
    }

    pub(super) fn note_arrival(
        &mut self,
        now: Time,
        parcel: &Parcel<Packet>,
        fate: Result<(), Cause>,
    ) {
        let Parcel { from, to, packet, .. } = parcel;
        let header = &packet.header;
        match fate {
            Ok(()) => self.say(now, format_args!("host {to} takes from {from}: {packet}")),
            Err(cause) => {
                self.say(now, format_args!("host {to} drops from {from}: {packet}: {cause:?}"))
            }
        }
        self.packets_delivered += 1;
        let fields = (header.opcode.0, header.dest_qp, header.psn, header.key);
        self.digest = FxBuildHasher.hash_one((self.digest, now, to, fields, &packet.payload));

        let is_uc = matches!(header.opcode.meaning(), Some((Service::Uc, ..)));
        self.marks.note(match (fate, packet.operation(), packet.syndrome()) {
            (.., Some(Syndrome::Nak(Nak::Sequence))) => Mark::SequenceNak,
            (.., Some(Syndrome::NotReady { .. })) => Mark::ReceiverNotReady,
            (Err(Cause::Duplicate), Some(Operation::ReadRequest), _) => Mark::RepeatedRead,
            (Err(Cause::Duplicate), Some(Operation::FetchAdd), _) => Mark::RepeatedAtomic,
            (Err(Cause::Duplicate), ..) => Mark::RepeatedRequest,
            (Err(Cause::WrongPsn { .. }), ..) if is_uc => Mark::UnreliableMessageCut,
            (Ok(()), ..) if header.opcode == Opcode::CONGESTION => Mark::CongestionNotified,
            (Ok(()), ..) if header.psn == MASK_24 => Mark::PsnWrapped,
            _ => return,
        });
    }
}
