//! What the library keeps for the whole process.

use std::cell::RefCell;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use verbatim_device::{Device, Refusal, Reporter, Settings, faults};

use crate::cm::Channels;
use crate::explain::Withheld;
use crate::object::Registry;

/// The data path never takes this lock, and its holder never calls the device.
#[derive(Default)]
pub struct State {
    pub objects: Registry,
    pub withheld: Withheld,
    pub cm_channels: Channels,
    /// The device, and how many contexts are open on it.
    device: Option<(Device, usize)>,
}

static STATE: LazyLock<Mutex<State>> = LazyLock::new(|| {
    // SAFETY: the handlers are functions of this library, which is never unloaded.
    unsafe { libc::pthread_atfork(Some(before_fork), Some(after_fork), Some(in_child)) };
    Mutex::default()
});

static SETTINGS: LazyLock<Result<Settings, String>> = LazyLock::new(|| {
    crate::exit::watch();
    Settings::from_env()
        .inspect(faults::begin)
        .inspect(crate::trace::begin)
        .map_err(|error| error.to_string())
});

/// It outlives the device, because calls are refused with none open.
pub static REPORTER: LazyLock<Reporter> =
    LazyLock::new(|| Reporter::new(settings().is_ok_and(|settings| settings.quiet)));

pub fn state() -> MutexGuard<'static, State> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The environment is read once, at the first call that needs it.
pub fn settings() -> Result<&'static Settings, Refusal> {
    let refusal = |remedy: &'static String| Refusal::System {
        action: "read the settings",
        errno: libc::EINVAL,
        remedy,
    };
    SETTINGS.as_ref().map_err(refusal)
}

/// A share in the process's devices, held as the first. Their thread and descriptors go with the last share.
pub struct DeviceShare(pub Device);

impl DeviceShare {
    pub fn take() -> Result<Self, Refusal> {
        let running = state().device.as_ref().map(|(device, _)| device.clone());
        let offered = running.map_or_else(|| Device::new(settings()?.clone()), Ok)?;
        let mut state = state();
        let (device, shares) = state.device.get_or_insert_with(|| (offered.clone(), 0));
        *shares += 1;
        Ok(Self(device.clone()))
    }
}

impl Drop for DeviceShare {
    fn drop(&mut self) {
        // This share's own handle is the last to go, after the lock is released.
        state().device.take_if(|(_, shares)| {
            *shares -= 1;
            *shares == 0
        });
    }
}

thread_local! {
    /// Held across a fork, so that the child does not inherit it from a thread that it lacks.
    static FORKING: RefCell<Option<MutexGuard<'static, State>>> = const { RefCell::new(None) };
}

extern "C" fn before_fork() {
    let _ = FORKING.try_with(|held| held.replace(Some(state())));
}

extern "C" fn after_fork() {
    let _ = FORKING.try_with(RefCell::take);
}

extern "C" fn in_child() {
    crate::credentials::note_fork();
    if let Ok(Some(mut state)) = FORKING.try_with(RefCell::take) {
        state.withheld.leave_to_parent();
        state.objects.leave_to_parent();
    }
}
