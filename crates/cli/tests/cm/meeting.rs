//! A listener and a client's channel in one process.

pub use libc::{EADDRINUSE, EADDRNOTAVAIL, EAGAIN, EINVAL};
pub use verbatim_testkit::*;

pub struct Meeting {
    pub client: CmChannel,
    pub server: CmChannel,
    pub listener: CmId,
}

impl Meeting {
    pub fn new(space: u32) -> Self {
        let server = CmChannel::open();
        Self { client: CmChannel::open(), listener: server.listener(space), server }
    }

    pub fn tcp() -> Self {
        Self::new(RDMA_PS_TCP)
    }

    /// A client's id with a queue pair, ready to connect.
    pub fn routed(&self) -> CmId {
        self.client.routed(self.listener.fields().ps, self.listener.local()).with_qp()
    }

    /// The client's id, and the server's view of its request.
    pub fn request(&self, param: rdma_conn_param) -> (CmId, CmEvent) {
        let active = self.routed();
        active.connect(param).unwrap();
        (active, self.server.expect(RDMA_CM_EVENT_CONNECT_REQUEST))
    }

    /// The client's id and the server's.
    pub fn establish(&self) -> (CmId, CmId) {
        let (active, request) = self.request(offer(&[]));
        let passive = request.id.with_qp();
        passive.accept(offer(&[])).unwrap();
        self.client.expect(RDMA_CM_EVENT_ESTABLISHED);
        self.server.expect(RDMA_CM_EVENT_ESTABLISHED);
        (active, passive)
    }
}

pub fn padded(data: &[u8], length: usize) -> Vec<u8> {
    let mut padded = data.to_vec();
    padded.resize(length, 0);
    padded
}

/// Sends a message over a connection, and checks what arrives.
pub fn deliver(from: &CmId, to: &CmId) {
    let (source, sink) = (from.pd().region(64), to.pd().region(64));
    let message = source.fill(1);
    to.qp().receive(1, &[sink.sge(0..64)]);
    from.qp().post(Work::send(2, &[source.sge(0..64)]));
    from.sends().expect_success(2);
    to.receives().expect_success(1);
    sink.expect(0, &message);
}
