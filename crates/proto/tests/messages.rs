//! Every reason for a refusal or an error completion has a message with its cause and a remedy.

use std::collections::HashSet;
use std::fmt::{Debug, Display};
use std::mem::discriminant;
use std::net::{IpAddr, SocketAddr};

use strum::EnumCount;
use verbatim_proto::cm::{Error, State};
use verbatim_proto::{
    Access, AttributeMask, Cause, CompletionKind, KeyFault, QpState, Refusal, Service,
};
use verbatim_wire::Gid;

/// `reasons` has one of each kind. Those that are `bare` only count packets, or pass on another text.
fn check<R: Debug + Display + EnumCount>(reasons: &[R], bare: &[R]) {
    let kinds: HashSet<_> = reasons.iter().chain(bare).map(discriminant).collect();
    assert_eq!(kinds.len(), R::COUNT, "give each new reason an example here");
    let messages: HashSet<_> = reasons.iter().map(R::to_string).collect();
    assert_eq!(messages.len(), reasons.len(), "two reasons read alike");
    let is_useful = |reason: &&R| {
        let (message, fields) = (reason.to_string(), format!("{reason:?}"));
        let (cause, remedy) = message.rsplit_once("; ").unwrap_or_default();
        let shows_values =
            !fields.contains("77") || message.contains("77") || message.contains("0x4d");
        let is_one_line = message.len() < 240 && !message.contains(['\n', '{']);
        cause.contains(' ') && remedy.contains(' ') && shows_values && is_one_line
    };
    let poor: Vec<_> = reasons.iter().filter(|it| !is_useful(it)).map(R::to_string).collect();
    assert_eq!(poor, [""; 0]);
}

const ADDRESS: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(192, 0, 2, 77));

#[test]
fn every_refusal_of_a_verb_has_a_cause_and_a_remedy() {
    use Refusal::*;
    let (field, object, remedy, gid) =
        ("cap.field", "queue pair", "do otherwise", Gid::from(ADDRESS));
    let (from, to, service) = (QpState::Reset, QpState::Init, Service::Rc);
    let (mask, kind) = (AttributeMask::PORT, CompletionKind::Read);
    let reasons = [
        OverLimit { field, asked: 77, limit: 1 },
        OutOfRange { field, value: 77, least: 1, most: 2 },
        Unknown { field, value: 77 },
        Missing { field },
        Destroyed { field },
        Foreign { field, owner: "context" },
        Unsupported { feature: "this call" },
        TooMany { objects: "regions", limit: 77 },
        OutOfMemory { entries: 77 },
        InUse { object, count: 77, users: "groups" },
        System { action: "start", errno: 1, remedy },
        ParentsObject { object },
        RemoteWriteWithoutLocal,
        RangeWraps { address: 77, length: 1 },
        NotMapped { address: 77, length: 1, needed: "for reading" },
        BelowContents { field, asked: 1, held: 77 },
        CqOverran,
        Transition { from, to },
        MaskLacks { missing: mask, service, from, to },
        MaskForbids { extra: mask, service, from, to },
        WrongCurrentState { claimed: from, actual: to },
        StillDraining,
        NeedsGid,
        OtherPort { path: 77, qp: 1 },
        ZeroGid,
        NoSuchLid { lid: 77 },
        BeyondSubnet { to: gid },
        NoGrh,
        EmptyGid { index: 77, used: 1 },
        MixedFamilies { index: 1, from: gid, to: gid },
        NoRoute { from: gid, to: gid },
        PortHeld { address: ADDRESS },
        NoInterface { name: "eth77".into(), known: "lo".into() },
        NotMulticast { gid },
        NotAttached { gid },
        MulticastNeedsUd { service },
        NotReady { state: from, needed: to },
        SendQueueFull { depth: 77 },
        ReceiveQueueFull { depth: 77 },
        UsesSrq,
        TooManySges { count: 77, limit: 1 },
        InlineTooLong { length: 77, limit: 1 },
        InlineFetch,
        WrongOpcode { kind, service },
        AtomicLength { length: 77 },
        Connection(Error::InUse),
        NeedlessData { kind, length: 77 },
        Inapplicable { what: "this call", object, remedy },
        OutOfOrder { call: "ibv_wr_send", remedy },
        Unaligned { field, value: 77, unit: 4 },
        Prefetch { key: 77, fault: KeyFault::Unknown },
        NoDeviceMemory { asked: 77, left: 1 },
        NoSuchTarget { number: 77 },
    ];
    check(&reasons, &[Quiet { errno: 1 }]);
}

#[test]
fn every_refusal_of_the_connection_manager_has_a_cause_and_a_remedy() {
    use Error::*;
    let socket = SocketAddr::new(ADDRESS, 1);
    let reasons = [
        PrivateDataTooLong { length: 77, limit: 56 },
        InUse,
        NotConnected,
        WrongState(State::ReqSent),
        OutOfOrder { is: "is bound", needs: "a new id" },
        WrongTransport { needs: "datagram" },
        AddressInUse(socket),
        NotOurAddress(ADDRESS),
        MixedFamilies { local: socket, remote: socket },
        NoRoute(ADDRESS),
        NotJoined(ADDRESS),
        NoPortLeft,
        Exhausted,
    ];
    check(&reasons, &[]);
}

#[test]
fn every_fault_of_a_key_has_a_cause_and_a_remedy() {
    use KeyFault::*;
    let reasons = [
        Unknown,
        OtherDomain,
        Lacks(Access::REMOTE_READ),
        Outside { start: 1, end: 2, address: 77, length: 1 },
        NotMapped { address: 77, length: 1 },
        Unmapped { address: 77, length: 1 },
        Window,
        Unbound,
        OtherQp,
        StillBound,
        NotInvalidatable,
        ZeroBased,
    ];
    check(&reasons, &[]);
}

#[test]
fn every_cause_of_an_error_completion_has_a_remedy() {
    use Cause::*;
    let (gid, fault) = (Gid::from(ADDRESS), KeyFault::Unknown);
    let reasons = [
        NoSuchQp { number: 77 },
        NotReady { number: 77, state: QpState::Init },
        UnknownOpcode { opcode: 77 },
        WrongService { packet: Service::Rc, qp: Service::Uc },
        WrongPkey { pkey: 0x4d00 },
        WrongQkey { qkey: 77 },
        WrongSource { actual: gid, expected: gid },
        WrongDestination { actual: gid, expected: gid },
        WrongPeer { actual: 77, expected: 1 },
        WrongPsn { actual: 77, expected: 1 },
        OutOfPlace,
        WrongLength { length: 77, mtu: 256 },
        WrongMtu { sender: 256, receiver: 512 },
        NoReceive,
        ReceiveTooSmall { length: 77, room: 1 },
        MessageTooLong { length: 77, limit: 1 },
        LocalKey { key: 77, fault },
        RemoteKey { key: 77, fault },
        NoSuchSrq { number: 77 },
        NoSuchTarget { number: 77, srq: 1 },
        NotXrcTarget { number: 77 },
        UnknownFlush { feth: 77 },
        QpLacks(Access::REMOTE_READ),
        NoReadResources,
        TooManyReads,
        Misaligned { address: 77 },
        ForeignAddressHandle,
        BadResponse,
        Refused,
        Injected { fault: "drop" },
        Doomed,
    ];
    // The device goes on to say why there was no answer.
    check(&reasons, &[Duplicate, NoAnswer { tries: 1 }]);
}
