//! The impls that opaque types have in common.

/// Implements `Debug` with only the fields that are listed, so that the others, which may hold a
/// key or a prompt, never reach a log.
#[macro_export]
macro_rules! opaque_debug {
    ($name:ident $(, $field:ident)*) => {
        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name))
                    $(.field(stringify!($field), &self.$field))*
                    .finish_non_exhaustive()
            }
        }
    };
}
