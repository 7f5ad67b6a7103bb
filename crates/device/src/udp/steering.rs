//! The program by which the kernel picks, among the sockets that share port 4791, the one whose
//! process a packet is for. It sees the UDP payload, and returns a socket's place in the group.

use libc::{
    BPF_A, BPF_ABS, BPF_ALU, BPF_AND, BPF_B, BPF_H, BPF_JA, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD,
    BPF_RET, BPF_RSH, BPF_W, sock_filter,
};
use verbatim_wire::MASK_24;

use super::census::{PLACE_OFFSET, PROBE};
use crate::local::BLOCK_BITS;

/// The kernel takes 4,096 instructions. Packets for keys beyond these are forwarded.
pub const KEYS_MOST: usize = 2000;

/// Offsets into a packet.
const DEST_QP: u32 = 4;
const MAD_ATTRIBUTE: u32 = 36;
const MAD_BODY: u32 = 44;

/// The CM's attributes that name a listener, and the one whose first word names a connection.
const REQ: u32 = 0x10;
const SIDR_REQ: u32 = 0x17;
const SIDR_REP: u32 = 0x18;

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

/// Skips `then` instructions if the accumulator is `k`, and `otherwise` if not.
fn branch(k: u32, then: u8, otherwise: u8) -> sock_filter {
    sock_filter { jt: then, jf: otherwise, ..statement(BPF_JMP | BPF_JEQ | BPF_K, k) }
}

/// `places` pairs keys with sockets. A key is a block of queue pair numbers, or the low half of a
/// service id. Packets with any other go to `fallback`.
pub fn program(places: &[(u32, u32)], fallback: u32) -> Vec<sock_filter> {
    let load = |size, offset| statement(BPF_LD | size | BPF_ABS, offset);
    let (shift, skip) = (
        |bits| statement(BPF_ALU | BPF_RSH | BPF_K, bits),
        |count| statement(BPF_JMP | BPF_JA, count),
    );
    let mut program = vec![
        load(BPF_B, 0),
        branch(PROBE.into(), 0, 2),
        load(BPF_W, PLACE_OFFSET),
        statement(BPF_RET | BPF_A, 0),
        load(BPF_W, DEST_QP),
        statement(BPF_ALU | BPF_AND | BPF_K, MASK_24),
        branch(1, 2, 0),
        shift(BLOCK_BITS),
        skip(10),
        // A management datagram: by the service id, or by the block in a communication id.
        load(BPF_H, MAD_ATTRIBUTE),
        branch(REQ, 7, 0),
        branch(SIDR_REQ, 6, 0),
        branch(SIDR_REP, 0, 2),
        load(BPF_W, MAD_BODY),
        skip(1),
        load(BPF_W, MAD_BODY + 4),
        shift(BLOCK_BITS + 8),
        skip(1),
        load(BPF_W, MAD_BODY + 12),
    ];
    for &(key, place) in places.iter().take(KEYS_MOST) {
        program.extend([branch(key, 0, 1), statement(BPF_RET | BPF_K, place)]);
    }
    program.push(statement(BPF_RET | BPF_K, fallback));
    program
}
