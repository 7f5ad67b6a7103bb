//! What a process's sockets share: the device, and a thread that answers the connection manager.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use rustc_hash::FxHashMap;
use rustix::io::Errno;
use verbatim_device::cm_protocol::Transport;
use verbatim_device::{
    CmChannel, CmId, Context, Device, Refusal, wait_for_event, with_signal_blocked,
};

use crate::{Sizes, Socket, explained, lock};

/// `RDMA_PS_TCP`
const PORT_SPACE: u16 = 0x0106;

/// It lasts as long as the process.
pub struct Stack {
    pub(crate) context: Context,
    channel: CmChannel,
    /// By the tags of their ids.
    sockets: Mutex<FxHashMap<usize, Weak<Socket>>>,
    last_tag: AtomicUsize,
}

impl Stack {
    pub fn start(device: &Device) -> Result<Arc<Self>, Refusal> {
        let (context, channel) = (device.open()?, device.create_cm_channel()?);
        let (sockets, last_tag) = Default::default();
        let stack = Arc::new(Self { context, channel, sockets, last_tag });
        let (thread, its) = (std::thread::Builder::new().name("verbatim-rs".into()), stack.clone());
        with_signal_blocked(None, |_| thread.spawn(move || its.serve())).map_err(|_| {
            explained("start a thread", Errno::AGAIN, "raise `ulimit -u` or free some memory")
        })?;
        Ok(stack)
    }

    fn serve(&self) {
        let mut woken = false;
        loop {
            while let Some(event) = self.channel.next_event(std::mem::take(&mut woken), drop) {
                let socket = lock(&self.sockets).get(&event.tag).and_then(Weak::upgrade);
                socket.into_iter().zip([event]).for_each(|(socket, event)| socket.on_event(event));
            }
            match wait_for_event(self.channel.fd()) {
                Ok(()) => woken = true,
                Err(error) if error.kind() == std::io::ErrorKind::Interrupted => {}
                // The program has closed the descriptor.
                Err(_) => return,
            }
        }
    }

    pub fn socket(self: &Arc<Self>) -> Result<Arc<Socket>, Refusal> {
        self.adopt(self.channel.create_id(PORT_SPACE, Transport::Rc, 0)?, Sizes::default())
    }

    pub(crate) fn adopt(self: &Arc<Self>, id: CmId, sizes: Sizes) -> Result<Arc<Socket>, Refusal> {
        let tag = self.last_tag.fetch_add(1, Relaxed) + 1;
        id.set_tag(tag)?;
        let socket = Arc::new(Socket::new(self.clone(), id, tag, sizes));
        lock(&self.sockets).insert(tag, Arc::downgrade(&socket));
        Ok(socket)
    }

    pub(crate) fn forget(&self, tag: usize) {
        lock(&self.sockets).remove(&tag);
    }
}
