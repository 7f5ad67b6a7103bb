//! Objects that C holds by pointer: the public struct, with the device's object behind it.

use std::any::TypeId;
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use rustix::thread::{Timespec, nanosleep};
use verbatim_device::{Refusal, record};
use verbatim_sys::ibv_context;

use crate::boundary::{Errno, call, required};
use crate::context::ContextHandle;
use crate::process::{REPORTER, state};

/// A public C struct that stands for one of the device's objects.
pub trait Public: Sized + 'static {
    type Inner;
    /// What the man pages call an argument of this type.
    const NAME: &'static str;
    /// The call that acknowledges its events, if it has any.
    const ACKNOWLEDGED_BY: &'static str = "ibv_ack_async_event";
    /// Whether it moves data, and so must stop before the memory and queues that it uses go.
    const IS_ACTIVE: bool = false;

    /// Refuses to be destroyed while other objects use it.
    fn check_unused(_: &Self::Inner) -> Result<(), Refusal> {
        Ok(())
    }

    /// What the destroy call `call` must do while the device's object still exists.
    fn before_drop(_: Handle<Self>, _call: &'static str) {}
}

#[repr(C)]
struct Object<C: Public> {
    public: C,
    inner: ManuallyDrop<C::Inner>,
    /// Events that the program has taken, less those it has acknowledged.
    unacknowledged: AtomicI32,
}

/// Whether an inner object starts right where its public struct ends.
pub const fn is_contiguous<C: Public>() -> bool {
    std::mem::offset_of!(Object<C>, inner) == size_of::<C>()
}

/// Every live object by address, so that closing a context frees what it owns.
#[derive(Default)]
pub struct Registry(FxHashMap<usize, Entry>);

struct Entry {
    kind: TypeId,
    /// The address of the owning context, or 0 for a context.
    owner: usize,
    is_active: bool,
    /// What to call it if it is never destroyed, unless that is not this program's doing.
    leak: Option<&'static str>,
    free: unsafe fn(usize),
}

/// A pointer from C: NULL, or an object that no thread destroys while this one uses it.
#[repr(transparent)]
pub struct Handle<C>(*mut C);

impl<C> Clone for Handle<C> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<C> Copy for Handle<C> {}

impl<C: Public> Handle<C> {
    /// # Safety
    /// `pointer` is NULL, or came from [`create`] and stays alive while the handle is used.
    #[inline(always)]
    pub unsafe fn new(pointer: *mut C) -> Self {
        Self(pointer)
    }

    /// # Safety
    /// `tag` is the one that [`create`] gave an object of this type, which is alive.
    pub unsafe fn from_tag(tag: usize) -> Self {
        Self(ptr::with_exposed_provenance_mut(tag))
    }

    pub fn pointer(self) -> *mut C {
        self.0
    }

    #[inline(always)]
    fn object(self) -> Option<*mut Object<C>> {
        NonNull::new(self.0).map(|pointer| pointer.as_ptr().cast())
    }

    /// The device's object, unless the pointer is NULL.
    #[inline(always)]
    pub fn optional(&self) -> Option<&C::Inner> {
        // SAFETY: the object is alive. The program may write to `public`, but that is not borrowed.
        self.object().map(|object| unsafe { &*(*object).inner })
    }

    #[inline(always)]
    pub fn get(&self) -> Result<&C::Inner, Refusal> {
        required(self.optional(), C::NAME)
    }

    /// The device's object, for calls that C can reach only through the object itself.
    ///
    /// # Safety
    /// The pointer is not NULL, and the object stays alive for `'a`.
    #[inline(always)]
    pub unsafe fn inner_unchecked<'a>(self) -> &'a C::Inner {
        // SAFETY: the caller says so.
        unsafe { &(*self.0.cast::<Object<C>>()).inner }
    }

    /// Reads fields of the public struct.
    pub fn read<T>(self, read: impl FnOnce(&C) -> T) -> Result<T, Refusal> {
        // SAFETY: the object is alive, and the borrow ends at once.
        required(unsafe { self.0.as_ref() }, C::NAME).map(read)
    }

    /// Changes fields of the public struct. As in libibverbs, no lock guards them.
    pub fn update<T>(self, update: impl FnOnce(&mut C) -> T) -> Result<T, Refusal> {
        // SAFETY: as for `read`.
        required(unsafe { self.0.as_mut() }, C::NAME).map(update)
    }

    fn unacknowledged(&self) -> Option<&AtomicI32> {
        // SAFETY: the memory of an object stays until its events are acknowledged.
        self.object().map(|object| unsafe { &(*object).unacknowledged })
    }

    /// The library keeps this object for itself, so it is no leak of the program's.
    pub fn keep(self) {
        state().objects.0.entry(self.0.addr()).and_modify(|entry| entry.leak = None);
    }

    /// Counts an event as taken by the program.
    pub fn deliver(self) -> *mut C {
        self.unacknowledged().map(|count| count.fetch_add(1, Relaxed));
        self.0
    }

    pub fn acknowledge(self, events: u32) {
        self.unacknowledged().map(|count| count.fetch_sub(events as i32, Release));
    }

    /// Waits until every event that the program has taken is acknowledged.
    pub fn await_acknowledgements(self, name: &'static str) {
        self.unacknowledged()
            .into_iter()
            .for_each(|count| await_acknowledgements::<C>(name, count));
    }

    /// The whole of a destroy call that returns an errno value.
    pub fn destroy(self, name: &'static str) -> i32 {
        call::<Errno>(name, || self.try_destroy(name))
    }

    /// This alone takes a stale pointer too, and refuses it.
    pub fn try_destroy(self, name: &'static str) -> Result<(), Refusal> {
        let object = required(self.object(), C::NAME)?;
        let address = object.addr();
        let entry = state().objects.remove::<C>(address);
        let entry = entry.ok_or(Refusal::Destroyed { field: C::NAME })?;
        let owner = ptr::with_exposed_provenance_mut(entry.owner);
        if let Err(refusal) = check_command(owner).and_then(|()| C::check_unused(self.get()?)) {
            state().objects.0.insert(address, entry);
            return Err(refusal);
        }
        C::before_drop(self, name);
        // SAFETY: taking the entry made this call the only owner. Once `inner` has gone no more
        // events are delivered, and after the wait none refers to the memory.
        unsafe {
            ManuallyDrop::drop(&mut (*object).inner);
            await_acknowledgements::<C>(name, &(*object).unacknowledged);
            drop(Box::from_raw(object));
        }
        Ok(())
    }
}

impl Registry {
    pub fn leave_to_parent(&mut self) {
        if record::is_kept() {
            self.0.values_mut().for_each(|entry| entry.leak = None);
        }
    }

    fn remove<C: Public>(&mut self, address: usize) -> Option<Entry> {
        self.0.get(&address).filter(|entry| entry.kind == TypeId::of::<C>())?;
        self.0.remove(&address)
    }
}

/// Checks a command on an object of `owner`'s, which is NULL or the open context that the object names.
pub fn check_command(owner: *mut ibv_context) -> Result<(), Refusal> {
    // SAFETY: a context frees its objects as it closes, so none names a closed one.
    if owner.is_null() { Ok(()) } else { unsafe { ContextHandle::new(owner) }.command().map(drop) }
}

/// Makes an object that `owner` frees when it closes. `build` gets the tag for its events.
pub fn create<C: Public>(
    owner: *mut ibv_context,
    build: impl FnOnce(usize) -> Result<(C, C::Inner), Refusal>,
) -> Result<*mut C, Refusal> {
    /// # Safety
    /// The caller has taken the entry of the object at `address`.
    unsafe fn free<C: Public>(address: usize) {
        let object = ptr::with_exposed_provenance_mut::<Object<C>>(address);
        // SAFETY: `create` made it from a box, and `inner` is dropped only with the entry in hand.
        unsafe { ManuallyDrop::drop(&mut Box::from_raw(object).inner) };
    }

    check_command(owner)?;
    let place = Box::<Object<C>>::new_uninit();
    let (public, inner) = build(place.as_ptr().addr())?;
    let object = Object { public, inner: ManuallyDrop::new(inner), unacknowledged: 0.into() };
    let object = Box::into_raw(Box::write(place, object));
    let (kind, owner) = (TypeId::of::<C>(), owner.expose_provenance());
    let entry =
        Entry { kind, owner, is_active: C::IS_ACTIVE, leak: Some(C::NAME), free: free::<C> };
    state().objects.0.insert(object.expose_provenance(), entry);
    Ok(object.cast())
}

/// Frees what a closing context still owns, as the kernel does. Nothing waits for acknowledgements.
pub fn free_all(owner: *mut ibv_context) {
    let is_owned = |_: &usize, entry: &mut Entry| entry.owner == owner.addr();
    let mut owned: Vec<_> = state().objects.0.extract_if(is_owned).collect();
    record::leaked(owned.iter().filter_map(|(_, entry)| entry.leak));
    owned.sort_by_key(|(_, entry)| !entry.is_active);
    for (address, entry) in owned {
        // SAFETY: the entry was just taken.
        unsafe { (entry.free)(address) };
    }
}

/// Records the objects that exist as leaked.
pub fn record_leaks() {
    let kinds: Vec<_> = state().objects.0.values().filter_map(|entry| entry.leak).collect();
    record::leaked(kinds);
}

/// Waiting is rare, so it polls, and an acknowledgement costs one atomic operation.
fn await_acknowledgements<C: Public>(name: &'static str, unacknowledged: &AtomicI32) {
    const EXPLAIN_AFTER: Duration = Duration::from_secs(1);
    const PAUSE_MAX: Duration = Duration::from_millis(20);
    let (object, acknowledge) = (C::NAME, C::ACKNOWLEDGED_BY);
    let (start, mut explained) = (Instant::now(), false);
    loop {
        let count = unacknowledged.load(Acquire);
        if count < 0 {
            let excess = count.unsigned_abs();
            let message = format_args!(
                "{name}: {object} had {excess} more events acknowledged than taken, which makes \
                 libibverbs wait here for ever; give {acknowledge} each event once"
            );
            REPORTER.say((name, "excess"), message);
        }
        if count <= 0 {
            return;
        }
        if start.elapsed() >= EXPLAIN_AFTER && !std::mem::replace(&mut explained, true) {
            let message = format_args!(
                "{name}: waiting, because {object} has {count} unacknowledged events; call \
                 {acknowledge} for every event taken"
            );
            REPORTER.say((name, "waiting"), message);
        }
        // Unlike libc's, this sleep is no cancellation point.
        let pause = (start.elapsed() / 4).min(PAUSE_MAX);
        let _ = nanosleep(&Timespec { tv_sec: 0, tv_nsec: pause.subsec_nanos().into() });
    }
}
