//! Which of a host's processes a datagram is for.

use std::net::IpAddr;

use verbatim_wire::mad::{IpHeader, Message, ServiceId};

/// What a message says about its recipient. If no process answers to it, any manager on the host
/// may handle the message: it will refuse it, as the host's kernel would.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recipient {
    /// Whoever listens there.
    Listener { service: ServiceId, address: IpAddr },
    /// Whoever has this communication id. It is 0 in a request withdrawn before any answer.
    Owner(u32),
    /// A request that has no IP address and port.
    Nobody,
}

impl Recipient {
    pub fn of(message: &Message) -> Self {
        let listener = |service, private_data| {
            let found = ServiceId::parse(service).zip(IpHeader::parse(private_data).ok());
            found.map_or(Self::Nobody, |(service, (header, _))| Self::Listener {
                service,
                address: header.destination,
            })
        };
        match message {
            Message::Req(req) => listener(req.service, &req.private_data),
            Message::SidrReq(req) => listener(req.service, &req.private_data),
            Message::Mra(mra) => Self::Owner(mra.remote_id),
            Message::Rej(rej) => Self::Owner(rej.remote_id),
            Message::Rep(rep) => Self::Owner(rep.remote_id),
            Message::Rtu(rtu) => Self::Owner(rtu.remote_id),
            Message::Dreq(dreq) => Self::Owner(dreq.remote_id),
            Message::Drep(drep) => Self::Owner(drep.remote_id),
            Message::SidrRep(rep) => Self::Owner(rep.request_id),
        }
    }
}
