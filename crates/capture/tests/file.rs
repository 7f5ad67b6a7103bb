//! The file stays a whole capture, with each packet once.

use std::fs;
use std::net::IpAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use verbatim_capture::{CaptureFile, Packets, Recorder};
use verbatim_wire::{Header, Icrc, Opcode, Route};

const WRITE_ONLY_WITH_IMMEDIATE: Opcode = Opcode(0x0b);

fn route(destination: [u8; 4]) -> Route {
    let (source, destination) = (IpAddr::from([192, 0, 2, 1]), IpAddr::from(destination));
    Route { source: source.into(), destination: destination.into(), mtu: 256, ..Route::default() }
}

fn recorder(path: &Path) -> Recorder {
    Recorder::new(CaptureFile::open(path).unwrap().into())
}

fn write_of(length: usize, psn: u32, to: [u8; 4], record: impl FnOnce(&Packets)) {
    let header = Header { opcode: WRITE_ONLY_WITH_IMMEDIATE, psn, ..Header::default() };
    Packets::of_record(&route(to), &header, &vec![7; length], record);
}

const PEER: [u8; 4] = [192, 0, 2, 2];

/// The opcode, PSN and payload length of each packet, all checked for framing and ICRC.
fn read(path: &Path) -> Vec<(u8, u32, usize)> {
    let (bytes, mut packets) = (fs::read(path).unwrap(), Vec::new());
    let word = |at: usize| u32::from_le_bytes(bytes[at..at + 4].try_into().unwrap()) as usize;
    assert_eq!(word(0), 0x0a0d_0d0a);
    let mut at = 0;
    while at < bytes.len() {
        assert_eq!(word(at + 4), word(at + word(at + 4) - 4));
        if word(at) == 6 {
            let ip = &bytes[at + 28..][..word(at + 20)];
            let (port, mut packet) = (u16::from_be_bytes([ip[20], ip[21]]), ip[28..].to_vec());
            let icrc = Icrc::new(&route(ip[16..20].try_into().unwrap()), port, packet.len());
            assert_eq!(icrc.check(0, &mut packet), Some(0));
            let (header, payload) = Header::parse(&packet[..packet.len() - 4]).unwrap();
            packets.push((header.opcode.0, header.psn, payload.len()));
        }
        at += word(at + 4);
    }
    packets
}

#[test]
fn a_long_record_becomes_packets_of_the_path_mtu() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("new");
    write_of(513, 0xff_ffff, PEER, |it| recorder(&path).sending(it));
    assert_eq!(read(&path), [(0x06, 0xff_ffff, 256), (0x07, 0, 256), (0x09, 1, 1)]);
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_receiver_records_only_what_its_file_lacks() {
    let [shared, own] = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
    for (to, sender) in [(PEER, Some(1)), (PEER, None), ([239, 1, 1, 1], Some(1))] {
        let mut recorders = [&shared, &shared, &own].map(|file| recorder(file.path()));
        for psn in [1, 2] {
            write_of(usize::from(sender.is_some()), psn + u32::from(to[0]), to, |it| {
                recorders[0].sending(it);
                recorders[1..].iter_mut().for_each(|recorder| recorder.received(it, sender));
            });
        }
    }
    assert_eq!(read(shared.path()).len(), 6);
    assert_eq!(read(shared.path()), read(own.path()));
}

#[test]
fn a_packet_that_comes_twice_is_there_twice() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut recorder = recorder(file.path());
    (0..2).for_each(|_| write_of(8, 1, PEER, |it| recorder.received(it, None)));
    assert_eq!(read(file.path()).len(), 2);
}

#[test]
fn whatever_a_killed_writer_left_the_next_one_mends() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let (path, mut survivor) = (file.path(), recorder(file.path()));
    write_of(8, 1, PEER, |it| survivor.sending(it));
    let whole = file.as_file().metadata().unwrap().len();
    for kept in 0..100 {
        write_of(100, 2, PEER, |it| recorder(path).sending(it));
        file.as_file().set_len(whole + kept).unwrap();
        let mut newcomer = (kept % 2 == 0).then(|| recorder(path));
        write_of(8, 3, PEER, |it| newcomer.as_mut().unwrap_or(&mut survivor).sending(it));
        assert_eq!(read(path), [(0x0b, 1, 8), (0x0b, 3, 8)]);
        file.as_file().set_len(whole).unwrap();
    }
    file.as_file().set_len(0).unwrap();
    write_of(8, 4, PEER, |it| survivor.sending(it));
    assert_eq!(read(path), [(0x0b, 4, 8)]);
}

#[test]
fn another_file_is_refused_and_left_alone() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(file.path(), "my notes").unwrap();
    let refusal = |path: &Path| CaptureFile::open(path).unwrap_err().to_string();
    assert!(refusal(file.path()).contains("something other than a capture"));
    assert_eq!(fs::read(file.path()).unwrap(), b"my notes");
    assert!(refusal("/dev/null".as_ref()).contains("not a regular file"));
}
