//! The device, its port, and their tables.

use std::net::Ipv6Addr;

use libc::EINVAL;
use verbatim_testkit::*;

fn gid_entry(device: &Device, index: u32) -> Result<ibv_gid_entry, Errno> {
    let size = size_of::<ibv_gid_entry>();
    // SAFETY: the context is open, and the entry has the size given.
    queried(|entry| unsafe {
        verbs()._ibv_query_gid_ex(device.raw(), PORT.into(), index, entry, 0, size)
    })
}

fn gid_table(device: &Device, room: usize) -> Result<Vec<ibv_gid_entry>, Errno> {
    let mut entries = vec![ibv_gid_entry::default(); room];
    let size = size_of::<ibv_gid_entry>();
    // SAFETY: the context is open, and there is room for as many entries as stated.
    let count =
        unsafe { verbs()._ibv_query_gid_table(device.raw(), entries.as_mut_ptr(), room, 0, size) };
    entries.truncate(count.try_into().map_err(|_| -count as Errno)?);
    Ok(entries)
}

#[test]
fn the_device_is_a_channel_adapter_with_one_active_ethernet_port() {
    under_verbatim(|| {
        let device = Device::open();
        // SAFETY: an open context keeps its device.
        let listed = unsafe { *device.fields().device };
        assert_eq!((listed.node_type, listed.transport_type), (IBV_NODE_CA, IBV_TRANSPORT_IB));
        assert_eq!(device.attributes().phys_port_cnt, 1);
        assert!(device.fields().num_comp_vectors >= 1);

        let port = device.port(PORT).unwrap();
        assert_eq!((port.state, port.link_layer), (IBV_PORT_ACTIVE, IBV_LINK_LAYER_ETHERNET));
        assert!((IBV_MTU_1024..=port.max_mtu).contains(&port.active_mtu));
        assert_eq!(port.lid, 0);
        assert_ne!(port.flags & IBV_QPF_GRH_REQUIRED, 0);
    });
}

#[test]
fn ports_other_than_the_first_do_not_exist() {
    under_verbatim(|| {
        let device = Device::open();
        for port in [0, 2, 255] {
            assert_eq!(device.port(port).err(), Some(EINVAL), "port {port}");
        }
    });
}

#[test]
fn every_way_of_asking_gives_the_same_guid_and_limits() {
    under_verbatim(|| {
        let device = Device::open();
        let plain = device.attributes();
        // SAFETY: the context is open.
        let (guid, extended) = unsafe {
            let guid = verbs().ibv_get_device_guid(device.fields().device);
            (guid, queried(|attr| verbs().ibv_query_device_ex(device.raw(), attr)).unwrap())
        };
        assert_ne!(guid, 0);
        assert_eq!([plain.node_guid, extended.orig_attr.node_guid], [guid; 2]);
        let limits = |attr: ibv_device_attr| [attr.max_qp, attr.max_qp_wr, attr.max_cqe];
        assert_eq!(limits(plain), limits(extended.orig_attr));
        assert_eq!(extended.device_cap_flags_ex as u32, plain.device_cap_flags);
        assert_ne!(plain.atomic_cap, IBV_ATOMIC_NONE);
    });
}

#[test]
fn the_default_partition_key_is_at_index_zero() {
    under_verbatim(|| {
        let device = Device::open();
        let key = |index| {
            // SAFETY: the context is open.
            queried(|key| unsafe { verbs().ibv_query_pkey(device.raw(), PORT, index, key) })
        };
        // SAFETY: the context is open.
        let index_of =
            |key: u16| unsafe { verbs().ibv_get_pkey_index(device.raw(), PORT, key.to_be()) };
        assert_eq!(key(0), Ok(0xffff));
        assert_eq!(key(device.port(PORT).unwrap().pkey_tbl_len.into()), Err(-1));
        assert_eq!([index_of(0xffff), index_of(0x1234)], [0, -1]);
    });
}

#[test]
fn the_three_gid_queries_agree_on_every_index() {
    under_verbatim(|| {
        let device = Device::open();
        let length = device.port(PORT).unwrap().gid_tbl_len;
        let mut listed = Vec::new();
        for index in 0..length {
            let gid = device.gid_at(index).expect("an empty entry reads as zeroes");
            match gid_entry(&device, index as u32) {
                Ok(entry) => {
                    assert_eq!(gid_bytes(entry.gid), gid);
                    assert_eq!((entry.port_num, entry.gid_type), (1, IBV_GID_TYPE_ROCE_V2));
                    assert_ne!(entry.ndev_ifindex, 0);
                    listed.push((entry.gid_index, gid));
                }
                Err(error) => assert_eq!((error, gid), (libc::ENODATA, [0; 16])),
            }
        }
        let table = gid_table(&device, length as usize).unwrap();
        let table: Vec<_> = table.iter().map(|e| (e.gid_index, gid_bytes(e.gid))).collect();
        assert_eq!(table, listed);
        assert_eq!(gid_table(&device, listed.len() - 1).err(), Some(EINVAL));
        assert_eq!(device.gid_at(length), None);
        assert_eq!(gid_entry(&device, length as u32).err(), Some(EINVAL));
    });
}

#[test]
fn with_only_loopback_gid_zero_is_its_address_and_every_listed_gid_carries_traffic() {
    if on_system() {
        return;
    }
    Run::new().isolated().explanations(|| {
        let device = Device::open();
        assert_eq!(Ipv6Addr::from(device.gid_at(0).unwrap()).to_string(), "::ffff:127.0.0.1");
        for entry in gid_table(&device, 256).unwrap() {
            let pair = Pair { a: End::new(Setup::RC), b: End::new(Setup::RC) };
            for (end, peer) in [(&pair.a, &pair.b), (&pair.b, &pair.a)] {
                let mut attr =
                    end.attr_for(Address { gid: gid_bytes(entry.gid), ..peer.address() });
                attr.ah_attr.grh.sgid_index = entry.gid_index as u8;
                end.qp.advance_to(IBV_QPS_RTS, attr);
            }
            pair.deliver(1, 100);
        }
    });
}

#[test]
fn the_device_takes_the_name_it_is_given() {
    if !on_system() {
        let run = Run::new().options(["--name", "mlx5_0"]);
        run.explanations(|| assert_eq!(Device::open().name(), "mlx5_0"));
    }
}
