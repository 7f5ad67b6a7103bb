//! The formats of rsockets, against known bytes.

use verbatim_wire::rsocket::*;

const HELLO: [u8; 40] = [
    1, 2, 0x01, 0x80, 0, 0, 0, 0x82, // version, flags, credits, mappings
    0, 0, 0, 0, 0, 0, 0x10, 0, 0, 0, 0, 7, 0, 0, 0, 2, // table
    0, 0, 0, 0, 0, 0, 0x20, 0, 0, 0, 0, 9, 0, 1, 0, 0, // buffer
];

#[test]
fn a_hello_is_big_endian_whatever_its_host_is() {
    let hello = Hello::parse(&HELLO).unwrap();
    assert_eq!((hello.order, hello.credits, hello.mappings.get()), (Order::Little, 384, 512));
    assert_eq!(hello.table, Target { address: 0x1000, key: 7, length: 2 });
    assert_eq!(hello.buffer, Target { address: 0x2000, key: 9, length: 0x1_0000 });
    assert_eq!(hello.mapping_slot(1), 56);
    assert_eq!(hello.emit(), HELLO);
}

#[test]
fn a_bad_hello_names_its_fault() {
    let with = |index: usize, value| {
        let mut bytes = HELLO;
        bytes[index] = value;
        Hello::parse(&bytes)
    };
    assert_eq!(Hello::parse(&HELLO[..39]), Err(HelloError::Short(39)));
    assert_eq!(with(0, 2), Err(HelloError::Version(2)));
    assert_eq!(with(23, 0), Err(HelloError::Slots(0)));
}

#[test]
fn a_mapping_is_written_in_its_readers_order() {
    let mapping = Mapping { offset: 1, target: Target { address: 2, key: 3, length: 4 } };
    for (order, places) in [(Order::Little, [0, 8, 16, 20]), (Order::Big, [7, 15, 19, 23])] {
        let bytes = mapping.emit(order);
        assert_eq!(places.map(|place| bytes[place]), [1, 2, 3, 4]);
        assert_eq!(Mapping::parse(&bytes, order), mapping);
    }
}

#[test]
fn messages_have_their_documented_bits() {
    for (message, bits) in [
        (Message::Data(5), 5),
        (Message::Credit(384), 0x8000_0180),
        (Message::Mapping(3), 0xc000_0003),
        (Message::Disconnect, 0xe000_0000),
        (Message::KeepAlive, 0xe000_0001),
        (Message::Shutdown, 0xe000_0002),
    ] {
        assert_eq!((message.emit(), Message::parse(bits)), (bits, Some(message)));
    }
    // librdmacm adds in more than 16 bits.
    assert_eq!(Message::parse(0x8001_0002), Some(Message::Credit(2)));
    assert_eq!(Message::parse(0x2000_0000), None);
}

#[test]
fn a_count_of_mappings_rounds_down() {
    let rounded = [0, 128, 255, 256, 1000, u32::MAX].map(|it| MappingCount::at_most(it).get());
    assert_eq!(rounded, [0, 128, 128, 256, 768, 32512]);
}
