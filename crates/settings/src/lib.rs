//! The options of verbatim, as the environment carries them from the launcher to the library.
#![forbid(unsafe_code)]

/// Everything a user can choose.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// The device's name.
    pub name: String,
    /// Whether explanations stay off standard error.
    pub quiet: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self { name: "vb0".into(), quiet: false }
    }
}
