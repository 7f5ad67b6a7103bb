//! Macros that declare C items and, in tests, record them for comparison with the headers.

/// Declares structs and unions. `in parent(member)` marks a type that has no tag in C.
macro_rules! c_types {
    ($(
        $kind:ident $name:ident $(in $parent:ident($($member:ident).+))? {
            $($field:ident: $type:ty,)*
        }
    )*) => {
        $(
            #[repr(C)]
            #[derive(Clone, Copy)]
            pub $kind $name {
                $(pub $field: $type,)*
            }

            impl $name {
                /// Each field's name and offset.
                pub const FIELDS: &[(&str, usize)] =
                    &[$((stringify!($field), std::mem::offset_of!($name, $field))),*];
            }

            impl Default for $name {
                fn default() -> Self {
                    // SAFETY: every field is an integer, a raw pointer, an optional function or
                    // an aggregate of those, so zero is a valid value.
                    unsafe { std::mem::zeroed() }
                }
            }
        )*

        #[cfg(test)]
        pub(crate) mod types {
            use crate::header_check::{Field, Type, size_of_field};

            pub(crate) const ALL: &[Type] = &[$(Type {
                tag: stringify!($kind $name),
                place: &[$(stringify!($parent), $(stringify!($member)),+)?],
                size: size_of::<super::$name>(),
                align: align_of::<super::$name>(),
                fields: &[$(Field {
                    name: stringify!($field),
                    offset: std::mem::offset_of!(super::$name, $field),
                    size: size_of_field(|value: &super::$name| &raw const value.$field),
                }),*],
            }),*];
        }
    };
}

/// Declares constants in groups of one type.
macro_rules! c_constants {
    ($($type:ty { $($name:ident = $value:expr,)* })*) => {
        $($(pub const $name: $type = $value;)*)*

        #[cfg(test)]
        pub(crate) mod constants {
            pub(crate) const ALL: &[(&str, i128)] =
                &[$($((stringify!($name), super::$name as i128),)*)*];
        }
    };
}
