//! Peers that do not keep to the protocol.

use libc::EPROTO;
use verbatim_testkit::*;

use crate::fixture::Rsocket;

fn request(listener: Rsocket, version: u8, answer: u32) -> CmId {
    let channel = CmChannel::open();
    let id = channel.routed(RDMA_PS_TCP, listener.local()).with_qp();
    let table = vec![0u8; 32].leak().as_mut_ptr();
    let access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
    // SAFETY: the memory is never freed.
    let key = unsafe { (*verbs().ibv_reg_mr(id.pd().raw(), table.cast(), 32, access as _)).rkey };
    let (address, slots) = ((table as u64).to_be_bytes(), 2u32.to_be_bytes());
    let hello =
        [&[version, 0, 0, 0, 0, 0, 0, 0][..], &address, &key.to_be_bytes(), &slots].concat();
    id.qp().receive(0, &[]);
    id.connect(offer(&hello)).unwrap();
    channel.expect(answer);
    id
}

#[test]
fn a_bad_request_is_rejected_and_a_bad_message_ends_only_its_connection() {
    under_verbatim_only(|| {
        let listener = Rsocket::listener();
        request(listener, 9, RDMA_CM_EVENT_REJECTED);
        // More data than was offered, a mapping beyond the table, and a reserved type.
        for message in [0x1fff_ffff_u32, 0xc000_0010, 0x2000_0000] {
            let stranger = request(listener, 1, RDMA_CM_EVENT_ESTABLISHED);
            let server = listener.accept().unwrap();
            let nowhere = Remote { address: 0, key: 0 };
            stranger.qp().post(Work::write(0, &[], nowhere).immediate(message.to_be()));
            assert_eq!(server.receive(1, 0), Err(EPROTO));
        }
    });
}
