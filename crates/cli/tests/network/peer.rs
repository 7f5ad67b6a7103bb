//! Another host, played by hand within a test's own network namespace.

use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::process::Command;

use rustix::net::{AddressFamily, SocketType, ipproto, sockopt};
use verbatim_testkit::{Address, PATIENCE, Remote};
use verbatim_wire::{Gid, Header, ICRC_LENGTH, Icrc, Opcode, ROCE_PORT, Route};

pub const HERE: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
pub const AFAR: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);
pub const STRANGER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 3);
pub const PEER_QP: u32 = 0x77;

/// Gives the namespace [`HERE`]. The others can be bound too, but no interface lists them.
pub fn plug_in() {
    let script = format!(
        "PATH=$PATH:/usr/sbin:/sbin; ip link add eth0 up type veth peer name far && ip link set far up && \
         ip address add {HERE}/24 dev eth0 && ip route add local {AFAR}/31 dev lo"
    );
    assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
}

fn gid(address: Ipv4Addr) -> Gid {
    IpAddr::from(address).into()
}

pub fn header(opcode: u8, dest_qp: u32, psn: u32) -> Header {
    let (opcode, flags) = (Opcode(opcode), Header::ACK_REQUEST);
    Header { opcode, flags, pkey: 0xffff, dest_qp, psn, source_qp: PEER_QP, ..Header::default() }
}

/// A packet as it came, with what its IP and UDP headers held.
pub struct Seen {
    pub traffic_class: u8,
    pub hop_limit: u8,
    pub source_port: u16,
    pub header: Header,
    pub payload: Vec<u8>,
}

pub struct Peer {
    socket: UdpSocket,
    /// Shows whole IP packets.
    raw: UdpSocket,
    own: Ipv4Addr,
    pub destination: Ipv4Addr,
}

impl Peer {
    pub fn at(own: Ipv4Addr) -> Self {
        let raw = rustix::net::socket(AddressFamily::INET, SocketType::RAW, Some(ipproto::UDP));
        let raw = UdpSocket::from(raw.unwrap());
        rustix::net::bind(&raw, &std::net::SocketAddrV4::new(own, 0)).unwrap();
        raw.set_read_timeout(Some(PATIENCE)).unwrap();
        Self { socket: UdpSocket::bind((own, ROCE_PORT)).unwrap(), raw, own, destination: HERE }
    }

    pub fn address(&self) -> Address {
        Address { gid: gid(self.own).0, qpn: PEER_QP, memory: Remote { address: 0, key: 0 } }
    }

    pub fn set_traffic_class(&self, class: u8) {
        sockopt::set_ip_tos(&self.socket, class).unwrap();
    }

    /// Sends to a group from now on, by way of the interface that has [`HERE`].
    pub fn reach_group(&mut self, group: Ipv4Addr) {
        sockopt::set_ip_multicast_if(&self.socket, &HERE).unwrap();
        self.destination = group;
    }

    /// Appends the ICRC.
    pub fn seal(&self, body: &[u8]) -> Vec<u8> {
        let route =
            Route { source: gid(self.own), destination: gid(self.destination), ..Route::default() };
        let mut packet = [body, &[0; ICRC_LENGTH]].concat();
        Icrc::new(&route, ROCE_PORT, packet.len()).seal(0, &mut packet);
        packet
    }

    /// `payload` is whole words.
    pub fn packet(&self, header: Header, payload: &[u8]) -> Vec<u8> {
        let mut front = vec![0; header.wire_length()];
        header.emit(payload.len(), &mut front);
        self.seal(&[&front, payload].concat())
    }

    pub fn send_bytes(&self, packet: &[u8]) {
        self.socket.send_to(packet, (self.destination, ROCE_PORT)).unwrap();
    }

    pub fn send(&self, header: Header, payload: &[u8]) {
        self.send_bytes(&self.packet(header, payload));
    }

    /// The next packet, whose ICRC must fit the identification that the kernel gave it.
    pub fn receive(&self) -> Seen {
        let mut buffer = [0; 8192];
        let length = self.raw.recv(&mut buffer).expect("no packet came");
        let (front, packet) = buffer[..length].split_at_mut(28);
        let half = |at: usize| u16::from_be_bytes([front[at], front[at + 1]]);
        let route = Route { source: gid(HERE), destination: gid(self.own), ..Route::default() };
        assert_eq!(Icrc::new(&route, half(20), packet.len()).check(0, packet), Some(half(4)));
        let (header, payload) = Header::parse(&packet[..packet.len() - ICRC_LENGTH]).unwrap();
        let (traffic_class, hop_limit, source_port) = (front[1], front[8], half(20));
        Seen { traffic_class, hop_limit, source_port, header, payload: payload.into() }
    }
}
