//! A bad key, range or right fails the request and changes no byte.

use verbatim_testkit::*;

const LENGTHS: [usize; 2] = [8, 30_000];

#[derive(Clone, Copy, Debug)]
enum Flaw {
    WrongKey,
    Deregistered,
    OtherDomain,
    StartsEarly,
    EndsLate,
    WrapsAround,
    LacksRight,
}

const FLAWS: [Flaw; 7] = [
    Flaw::WrongKey,
    Flaw::Deregistered,
    Flaw::OtherDomain,
    Flaw::StartsEarly,
    Flaw::EndsLate,
    Flaw::WrapsAround,
    Flaw::LacksRight,
];

/// A place of `length` bytes in `end`'s memory that `flaw` forbids to one who needs `right`.
fn forbidden(end: &End, length: usize, right: u32, flaw: Flaw) -> Remote {
    let pd = if let Flaw::OtherDomain = flaw { end.device.pd() } else { end.pd.clone() };
    let access = match flaw {
        Flaw::LacksRight if right == IBV_ACCESS_LOCAL_WRITE => IBV_ACCESS_REMOTE_READ,
        Flaw::LacksRight => FULL_ACCESS & !right,
        _ => FULL_ACCESS,
    };
    let region = pd.register(end.memory.part(64..64 + length), access).unwrap();
    let Remote { mut address, mut key } = region.remote();
    if right & !IBV_ACCESS_LOCAL_WRITE == 0 {
        key = region.mr.fields().lkey;
    }
    match flaw {
        Flaw::WrongKey => key ^= 1,
        Flaw::Deregistered => region.mr.destroy().unwrap(),
        Flaw::StartsEarly => address -= 8,
        Flaw::EndsLate => address += 8,
        Flaw::WrapsAround => address = u64::MAX - 7,
        Flaw::OtherDomain | Flaw::LacksRight => {}
    }
    Remote { address, key }
}

fn forbidden_sge(end: &End, length: usize, right: u32, flaw: Flaw) -> ibv_sge {
    let place = forbidden(end, length, right, flaw);
    ibv_sge { addr: place.address, length: length as u32, lkey: place.key }
}

/// Runs `attempt` on a new pair for each flaw and length, and checks both memories afterwards.
fn for_each_flaw(flaws: &[Flaw], lengths: &[usize], attempt: impl Fn(&Pair, usize, Flaw)) {
    for (&flaw, &length) in flaws.iter().flat_map(|flaw| lengths.iter().map(move |n| (flaw, n))) {
        eprintln!("{flaw:?}, {length} bytes");
        let pair = Pair::rc();
        let (near, far) = (pair.a.memory.fill(1), pair.b.memory.fill(2));
        attempt(&pair, length, flaw);
        pair.a.memory.expect(0, &near);
        pair.b.memory.expect(0, &far);
    }
}

#[test]
fn a_write_to_a_forbidden_place() {
    under_verbatim(|| {
        for_each_flaw(&FLAWS, &LENGTHS, |Pair { a, b }, length, flaw| {
            let place = forbidden(b, length, IBV_ACCESS_REMOTE_WRITE, flaw);
            a.expect(Work::write(1, &[a.memory.sge(0..length)], place), IBV_WC_REM_ACCESS_ERR);
        });
    });
}

#[test]
fn a_read_of_a_forbidden_place() {
    under_verbatim(|| {
        for_each_flaw(&FLAWS, &LENGTHS, |Pair { a, b }, length, flaw| {
            let place = forbidden(b, length, IBV_ACCESS_REMOTE_READ, flaw);
            a.expect(Work::read(1, &[a.memory.sge(0..length)], place), IBV_WC_REM_ACCESS_ERR);
        });
    });
}

#[test]
fn an_atomic_on_a_forbidden_place() {
    under_verbatim(|| {
        for_each_flaw(&FLAWS, &[8], |Pair { a, b }, length, flaw| {
            let place = forbidden(b, length, IBV_ACCESS_REMOTE_ATOMIC, flaw);
            a.expect(Work::fetch_add(1, a.memory.sge(0..8), place, 1), IBV_WC_REM_ACCESS_ERR);
        });
    });
}

#[test]
fn a_write_from_a_forbidden_place() {
    // rxe reports the failed request as flushed.
    under_verbatim_only(|| {
        // Any region may be read locally, so there is no right to lack.
        for_each_flaw(&FLAWS[..6], &LENGTHS, |Pair { a, b }, length, flaw| {
            let sge = forbidden_sge(a, length, 0, flaw);
            a.expect(Work::write(1, &[sge], b.memory.remote()), IBV_WC_LOC_PROT_ERR);
        });
    });
}

#[test]
fn a_read_into_a_forbidden_place() {
    under_verbatim(|| {
        // rxe checks a local range packet by packet, so it stores the start of a long message.
        let lengths = if on_system() { &LENGTHS[..1] } else { &LENGTHS };
        for_each_flaw(&FLAWS, lengths, |Pair { a, b }, length, flaw| {
            let sge = forbidden_sge(a, length, IBV_ACCESS_LOCAL_WRITE, flaw);
            a.expect(Work::read(1, &[sge], b.memory.remote()), IBV_WC_LOC_PROT_ERR);
        });
    });
}

#[test]
fn a_receive_into_a_forbidden_place() {
    // rxe reports a local queue pair operation error.
    under_verbatim_only(|| {
        for_each_flaw(&FLAWS, &LENGTHS, |pair, length, flaw| {
            pair.b.qp.receive(1, &[forbidden_sge(&pair.b, length, IBV_ACCESS_LOCAL_WRITE, flaw)]);
            pair.a.expect(pair.message(2, length), IBV_WC_REM_OP_ERR);
            pair.b.receives.expect(1, IBV_WC_LOC_PROT_ERR);
        });
    });
}

#[test]
fn an_operation_that_the_responding_queue_pair_does_not_allow() {
    under_verbatim(|| {
        for right in [IBV_ACCESS_REMOTE_WRITE, IBV_ACCESS_REMOTE_READ, IBV_ACCESS_REMOTE_ATOMIC] {
            let Pair { a, b } = Pair::new(Setup { access: FULL_ACCESS & !right, ..Setup::RC });
            let (near, far) = (a.memory.fill(1), b.memory.fill(2));
            let (sge, remote) = (a.memory.sge(0..8), b.memory.remote());
            let work = match right {
                IBV_ACCESS_REMOTE_WRITE => Work::write(1, &[sge], remote),
                IBV_ACCESS_REMOTE_READ => Work::read(1, &[sge], remote),
                _ => Work::fetch_add(1, sge, remote, 1),
            };
            a.expect(work, IBV_WC_REM_INV_REQ_ERR);
            a.memory.expect(0, &near);
            b.memory.expect(0, &far);
        }
    });
}

#[test]
fn an_unreliable_write_to_a_forbidden_place_is_dropped_and_the_connection_lives() {
    under_verbatim(|| {
        let pair = Pair::uc();
        let Pair { a, b } = &pair;
        a.memory.fill(1);
        let place = forbidden(b, 3000, IBV_ACCESS_REMOTE_WRITE, Flaw::EndsLate);
        a.complete(Work::write(1, &[a.memory.sge(0..3000)], place));
        pair.deliver(2, 0);
        b.memory.expect_zeroes();
    });
}
