//! Every process of a host has a queue pair 1, so a datagram's content says which one it is for.

use std::ops::RangeInclusive;

use rustix::io::Errno;
use verbatim_proto::cm::Recipient;
use verbatim_proto::{Full, Incoming, Link, Medium, Offer, Outgoing, Path, Payload, Source};
use verbatim_wire::mad::{MAD_SIZE, Mad, Message};

use crate::fabric::Fabric;
use crate::local::{BLOCK_BITS, LocalLink, Name, Scope};
use crate::memory::RawPayload;

/// A communication id starts with the same bits as its owner's queue pair numbers.
const ID_BITS: u32 = BLOCK_BITS + 8;

pub fn comm_ids_of(block: u32) -> RangeInclusive<u32> {
    block << ID_BITS..=block << ID_BITS | ((1 << ID_BITS) - 1)
}

/// The process of this host that a message belongs to. `None` says that there is none, and that
/// any manager may refuse the message.
pub fn owner(link: &mut LocalLink, message: &Message) -> Result<Option<Name>, Errno> {
    match Recipient::of(message) {
        Recipient::Listener { service, address } => {
            let names = Scope::covering(address).map(|scope| Name::Listener(service, scope));
            // Servers count on a client's next request coming after its last confirmation.
            Ok(link.first_held(&names)?.map(|name| link.home_of(name)))
        }
        Recipient::Owner(comm_id) => link.first_held(&[Name::Block(comm_id >> ID_BITS)]),
        Recipient::Nobody => Ok(None),
    }
}

/// The block of the process that opens a connection with this packet.
pub fn sender(packet: &Incoming<'_, RawPayload>) -> Option<u32> {
    let mut bytes = [0; MAD_SIZE];
    (packet.payload.length() == MAD_SIZE).then(|| packet.payload.read(&mut bytes))?;
    let comm_id = match Mad::parse(&bytes).ok()?.message {
        Message::Req(req) => req.local_id,
        Message::Mra(mra) => mra.local_id,
        Message::Rep(rep) => rep.local_id,
        _ => return None,
    };
    Some(comm_id >> ID_BITS)
}

/// The links, as the general services queue pair sees them.
pub struct GsiLink<'a> {
    pub fabric: &'a mut Fabric,
    pub own_block: u32,
}

impl Link for GsiLink<'_> {
    fn offer(&mut self, path: &Path, dest_qp: u32) -> Offer {
        self.fabric.offer(path, dest_qp)
    }

    fn send(&mut self, packet: &Outgoing<'_>) -> Result<(), Full> {
        let (Medium::Local, Source::Bytes(bytes)) = (packet.path.medium, packet.source) else {
            return self.fabric.send(packet);
        };
        let Ok(mad) = Mad::parse(bytes) else { return Ok(()) };
        match owner(&mut self.fabric.local, &mad.message) {
            Ok(name) => self.fabric.send_to(name.unwrap_or(Name::Block(self.own_block)), packet),
            // The link has said why, and the datagram will be sent again.
            Err(_) => Ok(()),
        }
    }
}
