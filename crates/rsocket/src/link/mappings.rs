//! Memory that one end opens to the other's direct writes.

use rustix::io::Errno;
use verbatim_device::{Access, Completion, MemoryRegion, Refusal};
use verbatim_wire::rsocket::{Hello, Mapping, Message, Target};

use super::{Link, message_of};
use crate::arena::Arena;
use crate::explained;

/// Memory of the program's, from `riomap`.
pub struct Mapped {
    mapping: Mapping,
    /// Its place in the peer's table, if the peer may write it.
    slot: Option<u32>,
    is_unannounced: bool,
    _region: MemoryRegion,
}

/// The mapping that a completion announces, if the table has such a slot.
pub fn announced(done: &Completion, own: &Hello, table: &Arena) -> Option<Mapping> {
    let Message::Mapping(slot) = message_of(done)? else { return None };
    let read = || Mapping::parse(&table.get(own.mapping_slot(slot) as usize), own.order);
    (slot < own.mappings.get()).then(read)
}

impl Link {
    pub(super) fn announce_mappings(&mut self) {
        while self.has_unannounced && self.is_open() {
            let Some(mapped) = self.mapped.iter_mut().find(|it| it.is_unannounced) else {
                self.has_unannounced = false;
                return;
            };
            let Some((slot, _)) = mapped.slot.zip(self.outflow.reserve_message(0)) else { return };
            mapped.is_unannounced = false;
            let entry = mapped.mapping.emit(self.peer.order);
            self.post_to_table(0, self.peer.mapping_slot(slot), &entry, Message::Mapping(slot));
        }
    }

    /// Writes to the memory that the peer has mapped at `offset`.
    pub fn write(&mut self, data: &[u8], offset: u64) -> Result<Option<usize>, Refusal> {
        self.send_pieces(data, |link, sent| {
            let to = link.peer_mappings.iter().find_map(|(_, mapping)| {
                let within = offset.checked_add(sent as u64)?.checked_sub(mapping.offset)?;
                (within < mapping.target.length.into()).then(|| mapping.target.after(within as u32))
            });
            let remedy = "have the peer call riomap for it, then wait for a message from the peer";
            let to = to.ok_or_else(|| explained("find the offset", Errno::INVAL, remedy))?;
            let reserved = link.outflow.reserve((data.len() - sent).min(to.length as usize));
            Ok(reserved.map(|piece| link.post_piece(piece, &data[sent..], to, false)))
        })
    }

    /// # Safety
    /// As for registering it, until the memory is unmapped or the link dropped.
    pub unsafe fn map(
        &mut self,
        (start, length): (*mut u8, u32),
        offset: u64,
        is_open: bool,
    ) -> Result<(), Refusal> {
        let mut taken = vec![false; self.peer.mappings.get() as usize];
        self.mapped.iter().filter_map(|it| it.slot).for_each(|slot| taken[slot as usize] = true);
        let remedy = "unmap some memory, or raise the peer's RDMA_IOMAPSIZE before it connects";
        let free = taken.iter().position(|taken| !taken).map(|slot| slot as u32);
        let free = free.ok_or(explained("find room for a mapping", Errno::NOMEM, remedy));
        let slot = is_open.then_some(free).transpose()?;
        let access =
            if is_open { Access::LOCAL_WRITE | Access::REMOTE_WRITE } else { Access::empty() };
        // SAFETY: the caller's promise.
        let region = unsafe { self.pd.register(start, length as usize, start as u64, access) }?;
        let target = Target { address: start as u64, key: region.key(), length };
        let mapping = Mapping { offset, target };
        self.mapped.push(Mapped { mapping, slot, is_unannounced: is_open, _region: region });
        self.has_unannounced |= is_open;
        self.pump();
        Ok(())
    }

    pub fn unmap(&mut self, address: u64, length: usize) -> Result<(), Refusal> {
        let is_it = |it: &Target| (it.address, it.length as usize) == (address, length);
        let found = self.mapped.iter().position(|mapped| is_it(&mapped.mapping.target));
        let remedy = "pass the address and length that riomap was given";
        self.mapped.remove(found.ok_or(explained("find the mapping", Errno::INVAL, remedy))?);
        Ok(())
    }
}
