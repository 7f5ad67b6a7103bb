//! Forking. The child gets a consistent engine and closes its copies of our sockets and rings,
//! which would otherwise keep the parent's names and hide its death.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};

use crate::engine::Engine;
use crate::faults::{self, Faults};
use crate::local;
use crate::lock::Guard;
use crate::node::Node;
use crate::pin;
use crate::record::{self, Record};

static NODES: Mutex<Vec<Arc<Node>>> = Mutex::new(Vec::new());

/// Every lock, from before a fork until after it. The last taken is released first.
struct Held {
    _pinned: pin::Ranges,
    record: MutexGuard<'static, Option<Record>>,
    faults: MutexGuard<'static, Option<Faults>>,
    engines: Vec<Guard<'static, Engine>>,
    nodes: MutexGuard<'static, Vec<Arc<Node>>>,
}

thread_local! {
    static HELD: RefCell<Option<Held>> = const { RefCell::new(None) };
}

fn nodes() -> MutexGuard<'static, Vec<Arc<Node>>> {
    NODES.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn install_handlers() {
    static HANDLERS: Once = Once::new();
    // SAFETY: the handlers are functions of this library, which is never unloaded.
    HANDLERS.call_once(|| unsafe {
        libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child));
    });
}

pub fn enrol(node: &Arc<Node>) {
    install_handlers();
    nodes().push(node.clone());
}

pub fn withdraw(node: &Arc<Node>) {
    nodes().retain(|other| !Arc::ptr_eq(other, node));
}

extern "C" fn before() {
    let nodes = nodes();
    // SAFETY: the list keeps each node alive, and stays locked until the guards have gone.
    let engines = nodes.iter().map(|node| unsafe { &*Arc::as_ptr(node) }.engine.visit()).collect();
    let faults = faults::lock();
    let _ = HELD.try_with(|held| {
        held.replace(Some(Held {
            _pinned: pin::ranges(),
            record: record::lock(),
            faults,
            engines,
            nodes,
        }))
    });
}

extern "C" fn in_parent() {
    let _ = HELD.try_with(RefCell::take);
}

extern "C" fn in_child() {
    local::forget_thread();
    if let Ok(Some(mut held)) = HELD.try_with(RefCell::take) {
        held.faults.iter_mut().for_each(Faults::part_from_parent);
        held.record.iter_mut().for_each(Record::part_from_parent);
        for (node, engine) in held.nodes.iter().zip(&mut held.engines) {
            node.part_from_parent(engine);
        }
    }
}
