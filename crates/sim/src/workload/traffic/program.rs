//! One host's objects, and the memory that it has opened to its adapter.

use verbatim_proto::{Access, CqId, PdId, Sge};

use crate::check::{Bounds, Verdict};
use crate::world::World;
use crate::{Dice, setup};

#[derive(Debug)]
pub(super) struct Program {
    pub host: usize,
    pub pd: PdId,
    pub cq: CqId,
    pub keys: Vec<u32>,
    pub writable: Bounds,
    pub readable: Bounds,
}

impl Program {
    pub fn new(world: &mut World, host: usize) -> Verdict<Self> {
        let adapter = world.adapter(host);
        let (pd, cq) = (adapter.create_pd()?, adapter.create_cq(2000)?);
        let (writable, readable) = Default::default();
        Ok(Self { host, pd, cq, keys: Vec::new(), writable, readable })
    }

    /// Spreads `contents` over some new regions, of which some may be empty.
    pub fn scatter(
        &mut self,
        world: &mut World,
        mut contents: &[u8],
        access: Access,
        dice: &mut Dice,
    ) -> Verdict<Vec<Sge>> {
        let mut sges = Vec::new();
        for left in (0..dice.pick(&[1, 1, 2, setup::SGES])).rev() {
            let length = if left == 0 { contents.len() } else { dice.within(0..=contents.len()) };
            let piece;
            (piece, contents) = contents.split_at(length);
            let span = world.memories[self.host].allocate(piece);
            let sge = setup::register(world.adapter(self.host), self.pd, span, access)?;
            self.keys.push(sge.key);
            sges.push(sge);
        }
        Ok(sges)
    }

    pub fn check_bounds(&self, world: &mut World) -> Verdict {
        let memory = &mut world.memories[self.host];
        self.writable.check("wrote", &mut memory.written)?;
        self.readable.check("read", &mut memory.read)
    }
}
