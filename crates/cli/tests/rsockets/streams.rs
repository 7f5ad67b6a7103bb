//! Connections and their data.

use std::io::{IoSlice, IoSliceMut};

use libc::*;
use verbatim_testkit::{Child, rdmacm, under_verbatim_only};

use crate::fixture::{Rsocket, checked, noise};

const SOL_RDMA: c_int = 0x10000;

#[test]
fn four_threads_fill_both_directions_at_once() {
    under_verbatim_only(|| {
        let data = &noise(4 << 20);
        std::thread::scope(|scope| {
            for (socket, piece) in Rsocket::pair().into_iter().zip([data.len(), 1000]) {
                let send = move |piece: &[u8]| assert_eq!(socket.send(piece, 0), Ok(piece.len()));
                scope.spawn(move || data.chunks(piece).for_each(send));
                scope.spawn(move || {
                    assert!(socket.receive(data.len(), MSG_WAITALL).unwrap() == *data)
                });
            }
        });
    });
}

#[test]
fn each_end_knows_the_others_address_and_closing_frees_descriptors() {
    under_verbatim_only(|| {
        let [client, server] = Rsocket::pair();
        assert_eq!((client.local(), client.peer()), (server.peer(), server.local()));
        assert_eq!(client.connect(server.local()), Err(EISCONN));
        client.close();
        assert_eq!(client.send(b"x", 0), Err(EBADF));
        // SAFETY: it takes no pointer.
        assert_eq!(checked(unsafe { fcntl(client.0, F_GETFD) }), Err(EBADF));
    });
}

#[test]
fn vectors_are_filled_in_order_and_a_peek_takes_nothing() {
    under_verbatim_only(|| {
        let [client, server] = Rsocket::pair();
        let from = [&b"ab"[..], b"", b"cde"].map(IoSlice::new);
        // SAFETY: an `IoSlice` is an `iovec`.
        assert_eq!(unsafe { rdmacm().rwritev(client.0, from.as_ptr().cast(), 3) }, 5);
        client.close();
        assert_eq!(server.receive(9, MSG_PEEK).unwrap(), b"abcde");
        let (mut first, mut second) = ([0; 1], [0; 6]);
        let to = [IoSliceMut::new(&mut first), IoSliceMut::new(&mut second)];
        // SAFETY: as above.
        assert_eq!(unsafe { rdmacm().rreadv(server.0, to.as_ptr().cast(), 2) }, 5);
        assert_eq!((&first, &second), (b"a", b"bcde\0\0"));
        assert_eq!(server.receive(9, 0).unwrap(), b"");
        assert_eq!(server.send(b"x", 0), Err(ECONNRESET));
    });
}

#[test]
fn a_half_closed_connection_still_carries_the_answer() {
    under_verbatim_only(|| {
        let ([client, server], answer) = (Rsocket::pair(), noise(1 << 20));
        client.send(b"question", 0).unwrap();
        client.shut_down(SHUT_WR);
        assert_eq!(client.send(b"more", 0), Err(EPIPE));
        assert_eq!(server.receive(99, MSG_WAITALL).unwrap(), b"question");
        let reader = std::thread::spawn(move || client.receive(2 << 20, MSG_WAITALL));
        server.send(&answer, 0).unwrap();
        server.close();
        assert!(reader.join().unwrap().unwrap() == answer);
        assert_eq!(client.poll(0, -1), Ok(POLLHUP));
    });
}

#[test]
fn a_sender_stops_at_the_receivers_buffer() {
    under_verbatim_only(|| {
        let (listener, client, data) = (Rsocket::listener(), Rsocket::new(0), noise(1 << 16));
        listener.set((SOL_SOCKET, SO_RCVBUF), 4096).unwrap();
        client.connect(listener.local()).unwrap();
        let server = listener.accept().unwrap();
        assert_eq!(server.get((SOL_SOCKET, SO_RCVBUF)), Ok(8192));
        assert_eq!(server.receive(1, MSG_DONTWAIT), Err(EAGAIN));
        assert_eq!(client.send(&data[..8192], 0), Ok(8192));
        assert_eq!(client.send(&data, MSG_DONTWAIT), Err(EAGAIN));
        assert_eq!(client.poll(POLLOUT, 20), Ok(0));
        assert_eq!(server.receive(4096, MSG_WAITALL).unwrap(), data[..4096]);
        assert_eq!(client.poll(POLLOUT, -1), Ok(POLLOUT));
        assert_eq!(client.send(&data, MSG_DONTWAIT), Ok(4096));
    });
}

#[test]
fn a_connection_to_nobody_is_refused() {
    under_verbatim_only(|| {
        let listener = Rsocket::listener();
        let address = listener.local();
        listener.close();
        assert_eq!(Rsocket::new(0).connect(address), Err(ECONNREFUSED));
        let hurried = Rsocket::new(SOCK_NONBLOCK);
        assert_eq!(hurried.connect(address), Err(EINPROGRESS));
        assert_eq!(hurried.poll(POLLOUT, -1), Ok(POLLOUT | POLLERR | POLLHUP));
        assert_eq!(
            [(); 2].map(|()| hurried.get((SOL_SOCKET, SO_ERROR))),
            [Ok(ECONNREFUSED), Ok(0)]
        );
    });
}

#[test]
fn a_forked_child_connects_and_its_death_ends_the_stream() {
    under_verbatim_only(|| {
        let listener = Rsocket::listener();
        let address = listener.local();
        let child = Child::fork(|line| {
            assert_eq!(listener.accept(), Err(EBADF));
            let client = Rsocket::new(0);
            client.connect(address).unwrap();
            client.send(b"last", 0).unwrap();
            line.hear();
        });
        let server = listener.accept().unwrap();
        assert_eq!(server.receive(4, MSG_WAITALL).unwrap(), b"last");
        child.kill();
        // It is a reset only if the death cut a write short.
        assert!(matches!(server.receive(1, 0).as_deref(), Ok([]) | Err(&ECONNRESET)));
    });
}

#[test]
fn writes_land_in_mapped_memory_and_nowhere_else() {
    under_verbatim_only(|| {
        let [client, server] = Rsocket::pair();
        let (memory, data) = (vec![0u8; 3000].leak().as_mut_ptr(), noise(3000));
        let tell = |from: Rsocket, to: Rsocket| {
            from.send(b"!", 0).unwrap();
            to.receive(1, 0).unwrap();
        };
        // SAFETY: the lengths are within the buffers, and the memory is never freed.
        unsafe {
            let write = |length, offset| {
                checked(rdmacm().riowrite(client.0, data.as_ptr().cast(), length, offset, 0))
            };
            assert_eq!(rdmacm().riomap(server.0, memory.cast(), 2000, PROT_WRITE, 0, 500), 500);
            tell(server, client);
            assert_eq!([write(1, 499), write(1, 2500)], [Err(EINVAL); 2]);
            assert_eq!(write(3000, 600), Ok(1900));
            tell(client, server);
            let expected = [&[0; 100], &data[..1900], &[0; 1000]].concat();
            assert!(std::slice::from_raw_parts(memory, 3000) == expected);
            assert_eq!(rdmacm().riounmap(server.0, memory.cast(), 2000), 0);
            assert_eq!(write(100, 500), Ok(100));
            assert_eq!(client.receive(1, 0), Err(ECONNRESET));
            assert!(std::slice::from_raw_parts(memory, 3000) == expected);
        }
    });
}

#[test]
fn what_is_not_offered_says_so() {
    under_verbatim_only(|| {
        let [client, _] = Rsocket::pair();
        // SAFETY: it takes no pointer.
        assert_eq!(checked(unsafe { rdmacm().rsocket(AF_INET, SOCK_DGRAM, 0) }), Err(EOPNOTSUPP));
        assert_eq!(client.set((SOL_SOCKET, SO_KEEPALIVE), 1), Err(EOPNOTSUPP));
        assert_eq!(client.send(b"x", MSG_OOB), Err(EOPNOTSUPP));
        assert_eq!(client.set((SOL_RDMA, 0), 64), Err(EINVAL));
        assert_eq!(Rsocket::new(0).receive(1, 0), Err(ENOTCONN));
    });
}
