//! A connected queue pair that keeps its receives posted and never overfills its send queue.

use verbatim_sys::ibv_wc;

use super::Failure;
use super::channel::Channel;
use super::verbs::{Adapter, Address, Memory, Queue, QueuePair};

#[derive(Clone, Copy, PartialEq)]
pub enum Operation {
    Send,
    Write,
    Read,
    Atomic,
}

impl Operation {
    pub const ALL: [Self; 4] = [Self::Send, Self::Write, Self::Read, Self::Atomic];

    pub fn name(self) -> &'static str {
        match self {
            Self::Send => "send",
            Self::Write => "write",
            Self::Read => "read",
            Self::Atomic => "atomic",
        }
    }

    /// Whether the data leaves the side that asks.
    pub fn is_outward(self) -> bool {
        matches!(self, Self::Send | Self::Write)
    }
}

/// Connections share their adapter's completion queues, so only one may be busy at a time.
pub struct Connection<'a> {
    pub channel: Channel<'a>,
    queue_pair: QueuePair<'a>,
    peer: Address,
    window: u64,
    posted: u64,
    completed: u64,
    /// Batches of requests so far; each has its own data.
    pub batches: u64,
}

impl<'a> Connection<'a> {
    pub fn open(adapter: &'a Adapter, channel: Channel<'a>, depth: u32) -> Result<Self, Failure> {
        let queue_pair = QueuePair::create(adapter, depth)?;
        let own = queue_pair.address()?;
        let peer = exchange(channel, own)?;
        queue_pair.connect(&peer, own.mtu.min(peer.mtu))?;
        (0..depth).try_for_each(|_| queue_pair.post_receive())?;
        channel.meet()?;
        // Half the peer's receives leaves it time to post them again.
        let window = u64::from(depth / 2);
        Ok(Self { channel, queue_pair, peer, window, posted: 0, completed: 0, batches: 0 })
    }

    pub fn memory(&self) -> &'a Memory {
        &self.queue_pair.adapter.memory
    }

    /// Posts a request once there is room. If it is the `last`, also waits until all are complete.
    pub fn request(
        &mut self,
        operation: Operation,
        bytes: usize,
        last: bool,
    ) -> Result<(), Failure> {
        const SIGNALS_PER_WINDOW: u64 = 4;
        self.complete_all_but(self.window - 1)?;
        self.posted += 1;
        let signalled = last || self.posted.is_multiple_of(self.window / SIGNALS_PER_WINDOW);
        self.queue_pair.post(operation, bytes, &self.peer, signalled.then_some(self.posted))?;
        if last { self.complete_all_but(0) } else { Ok(()) }
    }

    fn complete_all_but(&mut self, outstanding: u64) -> Result<(), Failure> {
        if self.posted - self.completed <= outstanding {
            return Ok(());
        }
        let mut room = [ibv_wc::default(); 4];
        self.channel.spin_until(|| {
            let completions = self.queue_pair.adapter.poll(Queue::Send, &mut room)?;
            self.completed = completions.last().map_or(self.completed, |last| last.wr_id);
            Ok(self.posted - self.completed <= outstanding)
        })
    }

    /// Waits for `count` messages of this size.
    pub fn receive(&self, mut count: u64, bytes: usize) -> Result<(), Failure> {
        let mut room = [ibv_wc::default(); 16];
        while count > 0 {
            let before = count;
            self.channel.spin_until(|| {
                let wanted = count.min(room.len() as u64) as usize;
                for message in self.queue_pair.adapter.poll(Queue::Receive, &mut room[..wanted])? {
                    if message.byte_len as usize != bytes {
                        return Err(Failure::Length { found: message.byte_len, expected: bytes });
                    }
                    self.queue_pair.post_receive()?;
                    count -= 1;
                }
                Ok(count < before)
            })?;
        }
        Ok(())
    }
}

fn exchange(channel: Channel, own: Address) -> Result<Address, Failure> {
    let [gid_high, gid_low, lid, mtu, number, memory, key] = channel.exchange([
        (own.gid >> 64) as u64,
        own.gid as u64,
        own.lid.into(),
        own.mtu.into(),
        own.number.into(),
        own.memory,
        own.key.into(),
    ])?;
    let gid = u128::from(gid_high) << 64 | u128::from(gid_low);
    Ok(Address {
        gid,
        lid: lid as u16,
        mtu: mtu as u32,
        number: number as u32,
        memory,
        key: key as u32,
    })
}
