//! Times batches of requests, and checks what each batch leaves in memory.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::{Duration, Instant};

use super::connection::{Connection, Operation};
use super::verbs::Memory;
use super::{Failure, Side};

pub const WORD: usize = size_of::<u64>();

#[derive(Clone, Copy)]
pub enum Shape {
    /// Single words, each waiting for the one before. Sends and writes go there and back.
    OneByOne,
    /// Messages of this size, as many at once as the window allows.
    Stream(usize),
}

/// The client's measure of one operation. Batches grow until one lasts long enough, so a slow or
/// crowded machine takes no longer than a fast one.
pub fn seconds_each(
    connection: &mut Connection,
    operation: Operation,
    shape: Shape,
) -> Result<f64, Failure> {
    const ENOUGH: Duration = Duration::from_millis(100);
    let channel = connection.channel;
    let (mut count, mut each) = (1, f64::NAN);
    loop {
        let [theirs] = channel.exchange([count])?;
        if channel.side == Side::Server {
            count = theirs;
        }
        if count == 0 {
            let there_and_back = matches!(shape, Shape::OneByOne) && operation.is_outward();
            return Ok(if there_and_back { each / 2.0 } else { each });
        }
        let elapsed = Batch::new(connection, operation, count).run(shape)?;
        each = elapsed.as_secs_f64() / count as f64;
        let growth = (1.5 * ENOUGH.div_duration_f64(elapsed)).clamp(2.0, 16.0);
        count = if elapsed >= ENOUGH { 0 } else { (count as f64 * growth) as u64 };
    }
}

/// A number of operations on data that no earlier batch had.
pub struct Batch<'a, 'b> {
    connection: &'a mut Connection<'b>,
    memory: &'b Memory,
    operation: Operation,
    count: u64,
    is_client: bool,
}

impl<'a, 'b> Batch<'a, 'b> {
    pub fn new(connection: &'a mut Connection<'b>, operation: Operation, count: u64) -> Self {
        connection.batches += 1;
        let (memory, is_client) = (connection.memory(), connection.channel.side == Side::Client);
        Self { connection, memory, operation, count, is_client }
    }

    /// Gives the time that the operations took, without preparation and checking.
    pub fn run(mut self, shape: Shape) -> Result<Duration, Failure> {
        let bytes = if let Shape::Stream(bytes) = shape { bytes } else { WORD };
        for index in 0..bytes / WORD {
            self.memory.outbox[index].store(self.pattern(index as u64), Relaxed);
            self.memory.inbox[index].store(0, Relaxed);
        }
        self.connection.channel.meet()?;
        let start = Instant::now();
        match shape {
            Shape::OneByOne if self.operation.is_outward() => self.ping_pong()?,
            Shape::OneByOne if self.is_client => self.fetch_each()?,
            Shape::Stream(_) if self.is_client => {
                for nth in 1..=self.count {
                    self.connection.request(self.operation, bytes, nth == self.count)?;
                }
            }
            Shape::Stream(_) if self.operation == Operation::Send => {
                self.connection.receive(self.count, bytes)?;
            }
            // The target of a one-sided operation sleeps, and makes no verbs call.
            _ => {}
        }
        let elapsed = start.elapsed();
        self.connection.channel.meet()?;
        if let Shape::Stream(_) = shape {
            self.check_stream(bytes)?;
        }
        Ok(elapsed)
    }

    fn pattern(&self, index: u64) -> u64 {
        (self.connection.batches << 32 | index).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }

    fn ping_pong(&mut self) -> Result<(), Failure> {
        let Memory { outbox: [outbox, ..], inbox: [inbox, ..] } = self.memory;
        for round in 0..self.count {
            // A word may land in pieces. Its last byte lands last, so that one counts the rounds.
            let mut bytes = self.pattern(round).to_ne_bytes();
            bytes[WORD - 1] = (round + 1) as u8;
            let (word, last) = (u64::from_ne_bytes(bytes), round + 1 == self.count);
            outbox.store(word, Relaxed);
            if self.is_client {
                self.connection.request(self.operation, WORD, last)?;
            }
            if self.operation == Operation::Send {
                self.connection.receive(1, WORD)?;
            } else {
                let landed = || Ok(inbox.load(Acquire).to_ne_bytes()[WORD - 1] == bytes[WORD - 1]);
                self.connection.channel.spin_until(landed)?;
            }
            self.expect(inbox, word)?;
            if !self.is_client {
                self.connection.request(self.operation, WORD, last)?;
            }
        }
        Ok(())
    }

    fn fetch_each(&mut self) -> Result<(), Failure> {
        let inbox = &self.memory.inbox[0];
        for round in 0..self.count {
            inbox.store(0, Relaxed);
            self.connection.request(self.operation, WORD, true)?;
            let added = if self.operation == Operation::Atomic { round } else { 0 };
            self.expect(inbox, self.pattern(0).wrapping_add(added))?;
        }
        Ok(())
    }

    fn check_stream(&self, bytes: usize) -> Result<(), Failure> {
        match self.operation {
            Operation::Atomic if self.is_client => Ok(()),
            Operation::Atomic => {
                self.expect(&self.memory.outbox[0], self.pattern(0).wrapping_add(self.count))
            }
            operation if operation.is_outward() == self.is_client => Ok(()),
            _ => (0..)
                .zip(&self.memory.inbox[..bytes / WORD])
                .try_for_each(|(index, word)| self.expect(word, self.pattern(index))),
        }
    }

    fn expect(&self, word: &AtomicU64, expected: u64) -> Result<(), Failure> {
        match word.load(Relaxed) {
            found if found == expected => Ok(()),
            found => Err(Failure::Data { operation: self.operation.name(), found, expected }),
        }
    }
}
