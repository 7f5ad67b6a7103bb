//! A key opens exactly its region's bytes, for exactly its rights.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use verbatim_proto::{Access, Action, Region, Remote, Service, Span, Status};
use verbatim_sim::pair::{self, NUMBER};
use verbatim_sim::{Dice, setup};

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_request_succeeds_just_when_it_lies_in_the_region_and_has_the_right(
        size in 1..3000_u64,
        placement in 0..3_usize,
        start in prop_oneof![-2..3_i128, 0..3000_i128],
        // Past the region's end.
        overhang in prop_oneof![-2..3_i128, -3000..0_i128],
        (writes, may_write, may_read) in (any::<bool>(), prop::bool::weighted(0.8), prop::bool::weighted(0.8)),
    ) {
        let attributes = setup::usual_attributes(NUMBER);
        let [mut a, mut b] = pair::connect(Service::Rc, attributes, &mut Dice::new(0)).unwrap();
        let span = b.link.memory.allocate(&vec![0; size as usize]);
        let iova = [0, span.address, u64::MAX - size][placement];
        let mut access = Access::LOCAL_WRITE;
        access.set(Access::REMOTE_WRITE, may_write);
        access.set(Access::REMOTE_READ, may_read);
        let key = b.adapter.register(Region { pd: b.pd, access, span, iova }).unwrap();

        let length = (i128::from(size) + overhang - start).max(1);
        let remote = Remote { address: iova.wrapping_add(start as u64), key };
        let action = if writes { Action::Write { remote, immediate: None } } else { Action::Read { remote } };
        a.post(action, length as usize).unwrap();
        let request = a.output();
        a.answer(&b.answer(&request));

        let inside = start >= 0 && start + length <= size.into();
        let allowed = inside && if writes { may_write } else { may_read };
        let status = a.completions().unwrap()[0].status;
        prop_assert_eq!(status, if allowed { Status::Success } else { Status::RemoteAccess });
        let journal = b.link.memory.written.iter().chain(&b.link.memory.read);
        let bytes = |span: &Span| span.address..span.address + span.length as u64;
        let touched: Vec<_> = journal.flat_map(bytes).map(|at| i128::from(at) - i128::from(span.address)).collect();
        let expected: Vec<_> = (start..start + length).filter(|_| allowed).collect();
        prop_assert_eq!(touched, expected);
    }
}
