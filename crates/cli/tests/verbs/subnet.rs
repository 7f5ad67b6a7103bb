//! InfiniBand ports.

use libc::EINVAL;
use verbatim_testkit::*;

/// `None` when the suite runs on the wire, which InfiniBand does not have.
fn on_infiniband(body: impl FnOnce()) -> Option<Vec<String>> {
    (!on_the_wire()).then(|| Run::new().options(["--transport", "ib"]).explanations(body))
}

#[test]
fn a_datagram_tells_its_senders_lid_and_has_a_grh_only_if_sent_with_one() {
    let lines = on_infiniband(|| {
        let Pair { a, b } = Pair::ud();
        let lid = a.device.port(PORT).unwrap().lid;
        let local = ibv_ah_attr { dlid: lid, port_num: PORT, ..Default::default() };
        let global = ibv_ah_attr { dlid: lid, ..path_to(b.device.gid()) };
        for (path, flag) in [(local, 0), (global, IBV_WC_GRH)] {
            let mut ah = a.pd.ah(path).unwrap();
            // There, and back by the address that the completion gives.
            for (from, to) in [(&a, &b), (&b, &a)] {
                to.receive(1);
                from.complete(Work::send(1, &[from.memory.sge(0..9)]).to(
                    &ah,
                    to.qp.number(),
                    QKEY,
                ));
                let wc = to.receives.wait();
                assert_eq!((wc.slid, wc.wc_flags & IBV_WC_GRH, wc.byte_len), (lid, flag, 49));
                ah = to.pd.ah_from_wc(wc, &to.memory.read(0..GRH)).unwrap();
            }
        }
    });
    let Some(lines) = lines else { return };
    assert_eq!(lines, [""; 0]);
}

#[test]
fn an_address_that_leads_off_the_subnet_is_refused_and_explained() {
    let lines = on_infiniband(|| {
        let pd = Device::open().pd();
        let no_lid = ibv_ah_attr { port_num: PORT, ..Default::default() };
        assert_eq!(pd.ah(no_lid).err(), Some(EINVAL));
        let elsewhere = "2001:db8::9".parse::<std::net::Ipv6Addr>().unwrap().octets();
        assert_eq!(pd.ah(path_to(elsewhere)).err(), Some(libc::ENETUNREACH));
    });
    let Some(lines) = lines else { return };
    assert!(lines[0].contains("dlid") && lines[1].contains("one host"), "{lines:?}");
}
