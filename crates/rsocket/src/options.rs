//! The sizes of a connection's buffers and queues.

use verbatim_wire::rsocket::MappingCount;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    pub send_buffer: u32,
    pub receive_buffer: u32,
    pub send_queue: u32,
    pub receive_queue: u32,
    /// Sends up to this long go into the request, and not through the buffer.
    pub inline: u32,
    /// How many of its mappings the peer may announce.
    pub mappings: u32,
}

impl Default for Sizes {
    fn default() -> Self {
        Self {
            send_buffer: 1 << 17,
            receive_buffer: 1 << 17,
            send_queue: 384,
            receive_queue: 384,
            inline: 64,
            mappings: 16,
        }
    }
}

impl Sizes {
    /// The nearest sizes that work. As with any socket, asking for others is no error.
    pub fn workable(self) -> Self {
        let buffer = |size: u32| size.clamp(1 << 12, 1 << 28).next_multiple_of(2);
        let queue = |size: u32| size.clamp(16, 1 << 14);
        Self {
            send_buffer: buffer(self.send_buffer),
            receive_buffer: buffer(self.receive_buffer),
            send_queue: queue(self.send_queue),
            receive_queue: queue(self.receive_queue),
            inline: self.inline.min(1024),
            mappings: MappingCount::at_most(self.mappings).get(),
        }
    }
}
