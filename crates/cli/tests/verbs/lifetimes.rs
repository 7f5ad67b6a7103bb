//! Creating and destroying objects: limits, and what must go first.

use libc::{EBUSY, EINVAL};
use verbatim_testkit::*;

#[test]
fn a_protection_domain_is_busy_while_anything_is_in_it() {
    under_verbatim(|| {
        let end = End::new(Setup::RC);
        type Destroy = Box<dyn Fn() -> Result<(), Errno>>;
        let busy_until = |create: &dyn Fn(&Pd) -> Destroy| {
            let pd = end.device.pd();
            let destroy = create(&pd);
            assert_eq!(pd.destroy(), Err(EBUSY));
            assert_eq!((destroy(), pd.destroy()), (Ok(()), Ok(())));
        };
        busy_until(&|pd| {
            let mr = pd.region(64).mr;
            Box::new(move || mr.destroy())
        });
        busy_until(&|pd| {
            let qp = pd.qp(&mut end.init_attr()).unwrap();
            Box::new(move || qp.destroy())
        });
        busy_until(&|pd| {
            let srq = pd.srq(4, 1).unwrap();
            Box::new(move || srq.destroy())
        });
        busy_until(&|pd| {
            let ah = pd.ah(path_to(end.device.gid())).unwrap();
            Box::new(move || ah.destroy())
        });
    });
}

#[test]
fn queues_and_channels_in_use_are_busy_and_keep_working() {
    under_verbatim(|| {
        let pair = Pair::new(Setup { shared: true, ..Setup::RC });
        assert_eq!(pair.b.sends.destroy(), Err(EBUSY));
        assert_eq!(pair.b.receives.destroy(), Err(EBUSY));
        assert_eq!(pair.b.channel.destroy(), Err(EBUSY));
        assert_eq!(pair.b.srq.as_ref().unwrap().destroy(), Err(EBUSY));
        pair.deliver(1, 100);
        pair.b.close();
    });
}

#[test]
fn objects_point_back_at_what_they_were_made_from() {
    under_verbatim(|| {
        let end = End::new(Setup { shared: true, ..Setup::RC });
        let cookie = std::ptr::without_provenance_mut(0x1234);
        let made =
            end.pd.qp(&mut ibv_qp_init_attr { qp_context: cookie, ..end.init_attr() }).unwrap();
        let (qp, init) = (made.fields(), made.query().1);
        let srq = end.srq.as_ref().unwrap();
        let given = (cookie, end.sends.raw(), end.receives.raw(), srq.raw(), IBV_QPT_RC);
        assert_eq!((qp.qp_context, qp.send_cq, qp.recv_cq, qp.srq, qp.qp_type), given);
        assert_eq!((init.qp_context, init.send_cq, init.recv_cq, init.srq, init.qp_type), given);
        assert!((2..1 << 24).contains(&qp.qp_num) && qp.qp_num != end.qp.number());

        let (mr, srq, cq) = (end.memory.mr.fields(), srq.fields(), end.sends.fields());
        assert_eq!([qp.pd, mr.pd, srq.pd], [end.pd.raw(); 3]);
        let contexts = [qp.context, mr.context, srq.context, cq.context, end.pd.fields().context];
        assert_eq!(contexts, [end.device.raw(); 5]);
        assert_eq!(
            (cq.channel, end.channel.fields().context),
            (end.channel.raw(), end.device.raw())
        );
        assert_eq!((mr.addr as u64, mr.length), (end.memory.address(), end.memory.length()));
    });
}

fn capabilities(cap: ibv_qp_cap) -> [u32; 5] {
    [cap.max_send_wr, cap.max_recv_wr, cap.max_send_sge, cap.max_recv_sge, cap.max_inline_data]
}

#[test]
fn a_queue_pair_gets_at_least_what_it_asks_for_and_reports_the_same_later() {
    under_verbatim(|| {
        let end = End::new(Setup::RC);
        let mut init = end.init_attr();
        let qp = end.pd.qp(&mut init).unwrap();
        let (asked, granted) = (capabilities(end.setup.cap), capabilities(init.cap));
        assert!(asked.iter().zip(granted).all(|(&asked, granted)| granted >= asked));
        assert_eq!(capabilities(qp.query().0.cap), granted);
        assert_eq!(capabilities(qp.query().1.cap), granted);
    });
}

#[test]
fn the_advertised_queue_pair_limits_are_the_true_ones() {
    under_verbatim(|| {
        let end = End::new(Setup::RC);
        let limits = end.device.attributes();
        type Field = fn(&mut ibv_qp_cap) -> &mut u32;
        let fields: [(Field, i32); 4] = [
            (|cap| &mut cap.max_send_wr, limits.max_qp_wr),
            (|cap| &mut cap.max_recv_wr, limits.max_qp_wr),
            (|cap| &mut cap.max_send_sge, limits.max_sge),
            (|cap| &mut cap.max_recv_sge, limits.max_sge),
        ];
        for (field, limit) in fields {
            let create = |value| {
                let mut init = end.init_attr();
                *field(&mut init.cap) = value;
                end.pd.qp(&mut init).and_then(|qp| qp.destroy())
            };
            assert_eq!([create(limit as u32 + 1), create(u32::MAX)], [Err(EINVAL); 2]);
            // A queue as deep as rxe allows would take much of a small machine's memory.
            if !on_system() {
                assert_eq!(create(limit as u32), Ok(()));
            }
        }
    });
}

#[test]
fn a_queue_pair_needs_a_known_type_and_both_completion_queues() {
    // rdma-core follows the null pointers.
    under_verbatim_only(|| {
        let end = End::new(Setup::RC);
        let (good, none) = (end.init_attr(), std::ptr::null_mut());
        for mut init in [
            ibv_qp_init_attr { qp_type: 77, ..good },
            ibv_qp_init_attr { send_cq: none, ..good },
            ibv_qp_init_attr { recv_cq: none, ..good },
        ] {
            assert!(matches!(end.pd.qp(&mut init), Err(EINVAL | libc::EOPNOTSUPP)));
        }
    });
}

#[test]
fn opening_using_and_closing_again_and_again_leaks_no_descriptor() {
    under_verbatim(|| {
        let cycle = || {
            let pair = Pair::rc();
            pair.deliver(1, 100);
            pair.a.close();
            pair.b.close();
        };
        cycle();
        let before = open_descriptors();
        (0..50).for_each(|_| cycle());
        eventually("descriptors are closed", || open_descriptors() <= before);
    });
}

#[test]
fn queue_pairs_can_be_destroyed_with_work_in_flight() {
    under_verbatim(|| {
        let first = Pair::rc();
        for _ in 0..20 {
            let Pair { a, b } = Pair::join(first.a.sibling(), first.b.sibling());
            for id in 0..8 {
                a.qp.post(Work::write(id, &[a.memory.sge(0..30_000)], b.memory.remote()));
                b.qp.post(Work::send(id, &[b.memory.sge(0..100)]));
            }
            assert_eq!((b.qp.destroy(), a.qp.destroy()), (Ok(()), Ok(())));
            while a.sends.poll(64).len() + b.sends.poll(64).len() > 0 {}
        }
        first.deliver(100, 100);
    });
}

#[test]
fn a_context_of_the_connection_managers_outlives_being_closed() {
    under_verbatim_only(|| {
        for _ in 0..2 {
            // SAFETY: the list starts with an open context, which this library keeps open.
            unsafe {
                let context = *rdmacm().rdma_get_devices(std::ptr::null_mut());
                let attributes = queried(|attr| verbs().ibv_query_device(context, attr));
                assert_eq!(attributes.unwrap().phys_port_cnt, 1);
                assert_eq!(verbs().ibv_close_device(context), 0);
            }
        }
    });
}

#[test]
fn a_destroyed_queue_pair_takes_its_unpolled_completions_with_it() {
    // rxe leaves them; cards do not.
    under_verbatim_only(|| {
        let kept = Pair::rc();
        let gone = Pair::join(kept.a.sibling(), kept.b.sibling());
        for (id, pair) in (0..6).zip([&gone, &kept].into_iter().cycle()) {
            pair.b.receive(id);
            pair.a.complete(pair.message(id, 8));
        }
        assert_eq!(gone.b.qp.destroy(), Ok(()));
        let left: Vec<_> = kept.b.receives.poll(64).iter().map(|wc| wc.wr_id).collect();
        assert_eq!(left, [1, 3, 5]);
    });
}
