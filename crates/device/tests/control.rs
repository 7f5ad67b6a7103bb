//! The control channel, against a device in this process.

use std::io::{Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

use verbatim_control::{AskError, Endpoint, Request, Response, socket_name};
use verbatim_device::{Device, Settings};

fn own_endpoints() -> Vec<Endpoint> {
    Endpoint::all().unwrap().into_iter().filter(|it| it.pid == std::process::id()).collect()
}

#[test]
fn a_device_answers_despite_idle_and_garbled_callers_and_silence_times_out() {
    let device = Device::new(Settings::default()).unwrap();
    device.start().unwrap();
    let [endpoint] = &own_endpoints()[..] else { panic!("one device, one endpoint") };
    let address = SocketAddr::from_abstract_name(&endpoint.name).unwrap();
    let _idle: Vec<_> = (0..40).map(|_| UnixStream::connect_addr(&address).unwrap()).collect();
    let (mut garbled, mut answer) = (UnixStream::connect_addr(&address).unwrap(), String::new());
    garbled.write_all(b"what\n").unwrap();
    garbled.read_to_string(&mut answer).unwrap();
    assert!(answer.contains("does not know this request"), "{answer}");
    let patience = Duration::from_secs(30);
    assert_eq!(endpoint.ask(&Request::ListFaults, patience).unwrap(), Response::Faults(vec![]));

    drop(device);
    assert!(matches!(endpoint.ask(&Request::ListFaults, patience), Err(AskError::Gone)));
    let name = socket_name(1);
    let _silent = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    let silent = own_endpoints().into_iter().find(|it| it.name == name).unwrap();
    let outcome = silent.ask(&Request::ListFaults, Duration::from_millis(20));
    assert!(matches!(outcome, Err(AskError::TimedOut)));
}
